"""The one estimate of what further halvings of a step would still change."""

from collections.abc import Sequence

_SLOWEST = 1.35  # a little under the root of 2, at which a control that leaps converges
_MARGINS = {1: 1.43, 2: 1.25}  # by the number of gaps: one alone cannot confirm the rate


def remainder(gaps: Sequence[float], order: float) -> float:
    """A bound on the finest result's error, from the last one or two differences between results, coarsest first.

    The rate is measured, since at a kink or a switch it is below the scheme's order. A last gap that is small by luck
    counts for no less than the order predicts.
    """
    fastest, last = 2.0**order, abs(gaps[-1])
    if len(gaps) == 1:
        return _MARGINS[1] * last / (fastest - 1)
    ratio = min(max(gaps[-2] / gaps[-1], _SLOWEST), fastest) if last else fastest
    return _MARGINS[2] * max(last, abs(gaps[-2]) / fastest) / (ratio - 1)

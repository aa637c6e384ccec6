"""Finding where a formula switches branch, and whether it leaps there as a state or control changes."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level, Node
from symsoc.model.reading import brief
from symsoc.system.values import Values

_MAY_LEAP = (sp.Piecewise, sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.frac, sp.Mod, sp.SingularityFunction)
# Functions that stay finite as their argument runs off to one infinity or both, and so turn a pole into a leap.
_LEVEL_OFF = ("atan", "atan2", "tanh", "erf", "erfc", "exp", "sqrt")
_SEGMENTS = 600
_APPROACH = (1e-7, 1e-10, 1e-13)  # distances from a singular point, as shares of a segment
_SETTLED, _ROUNDING = 1e-3, 1e-9


def switches_in(roots: Sequence[Node], level: Level) -> list[Node]:
    """Values that change exactly where a branch does."""
    nodes = g.walk(roots)
    if level == Level.PATH:  # the larger or smaller of two values is continuous
        nodes = [n for n in nodes if not _is_extreme(n)]
    found = [g.where(n.args[0], n.args[1], 1, 0) for n in nodes if n.op == "where"] + [
        n for n in nodes if n.data == "floor"
    ]
    if level == Level.TIME:  # a step too many costs little, so these are not measured
        found += _singular_switches(roots, level)
    return [node for node in dict.fromkeys(found) if node.level == level]


def _is_extreme(node: Node) -> bool:
    return node.op == "where" and set(node.args[:2]) == set(node.args[2:])


def _singular_switches(roots: Sequence[Node], level: Level) -> list[Node]:
    """Values that change where a formula with no branch may leap: at the cut of atan2, or at a pole that is tamed.

    A ratio of smooth functions has none. It takes a corner, as in x / Abs(x), or a limit, as in atan(1 / x).
    """
    nodes = [n for n in g.walk(roots) if n.level >= level]
    poles = [n for n in nodes if n.op == "recip" or n.data == "tan"]
    corners = [n for n in nodes if n.data == "fabs" or _is_extreme(n)]
    if poles and not corners:
        inside = set(g.walk(n for n in nodes if n.op == "math" and n.data in _LEVEL_OFF))
        poles = [n for n in poles if n in inside]
    below = set(g.walk(poles))
    zeros = [n.args[0] for n in nodes if n.data == "atan2"]
    zeros += [n.args[0] if n.op == "recip" else g.apply("cos", n.args[0]) for n in poles]
    zeros += [n.args[0] - n.args[1] if n.op == "where" else n.args[0] for n in corners if n in below]
    return [g.where(zero, 0, 1, 0) for zero in dict.fromkeys(zeros)]


def _bisect(branch: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Narrows intervals, whose ends lie on different branches, to rounding."""
    first = branch(low)
    for _ in range(54):
        middle = (low + high) / 2
        same = np.all(branch(middle) == first, axis=1)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return low, high


def find_discontinuity(values: Values, horizon: float) -> str | None:
    """Continuity is measured: `x * Heaviside(x)` is continuous, and whether branches meet may hang on a parameter."""
    system = values.system
    for argument, term, leaps in system.remember("suspects", lambda: _suspects(values)):
        if leaps(values, system.lower(term), horizon):
            return describe_discontinuity(argument, system.model.shown(term))
    return None


def describe_discontinuity(argument: str, term: object) -> str:
    return (
        f"`{argument}` jumps as a state or control changes, in {brief(term)}. The gradient cannot see a jump, so the "
        "answer would be wrong. Use a smooth form, such as (1 + tanh(x / width)) / 2 for a step or tanh(x / width) for "
        "a sign; or a kink, such as Max(x, 0)."
    )


def _suspects(values: Values) -> list[tuple[str, sp.Expr, Callable[..., bool]]]:
    """Each with its argument, and the test for it."""
    model, lower = values.system.model, values.system.lower
    formulas = [("drift", e) for e in model.drift] + [("diffusion", e) for e in model.diffusion.values()]
    formulas += [("running_cost", model.running_cost), ("terminal_cost", model.terminal_cost)]
    formulas += [("Mean", mean.inner) for mean in model.means]
    terms = [(name, sp.Add(*(a for a in sp.Add.make_args(e) if a.has(*_MAY_LEAP)))) for name, e in formulas]
    branching = [(name, term, _leaps_at_branch) for name, term in terms if switches_in([lower(term)], Level.PATH)]

    def is_singular(*roots: Node) -> bool:
        return bool(_singular_switches(roots, Level.SHARED))

    singular = [
        (name, sp.Add(*(a for a in sp.Add.make_args(e) if a.has(*_MAY_LEAP) or is_singular(lower(a)))), _leaps_at_pole)
        for name, e in (formulas if is_singular(*values.system.formulas) else [])
        if is_singular(lower(e))
    ]
    return branching + singular


def is_discontinuous(values: Values, node: Node, horizon: float, **arrays: Array) -> bool:
    """Whether the value leaps where random segments, of all lengths and near every threshold, cross a switch."""
    return any(leaps(values, node, horizon, **arrays) for leaps in (_leaps_at_branch, _leaps_at_pole))


class _Segments:
    """Random segments among the inputs of a node. `ends` is (2, inputs, segments)."""

    def __init__(
        self, values: Values, node: Node, switches: list[Node], horizon: float, arrays: dict[str, Array]
    ) -> None:
        self.leaves = [n for n in g.walk([node]) if n.op == "input" and n.level > Level.TIME]
        rng, count, inputs = np.random.default_rng(0), _SEGMENTS, len(self.leaves)
        times = rng.uniform(0, horizon, count)
        sizes = 10 ** rng.uniform(-9, 9, count) * 10 ** rng.uniform(-1, 1, (inputs, count))
        sizes[:, : count // 3] = 10 ** rng.uniform(-1, 1, count // 3)
        self.ends = sizes * rng.normal(size=(2, inputs, count))
        self.ends[:, :, ::2] = np.abs(self.ends[:, :, ::2])
        named = dict(zip(self.leaves, g.variables("point", inputs), strict=True))
        self._evaluator = values.system.evaluator(g.substitute([node, *switches], named))
        self._inputs = {"t": [times], "parameter": values.at(times), **arrays}

    def _along(self, share: Array | float) -> Array:
        point = self.ends[0] + share * (self.ends[1] - self.ends[0])
        return self._evaluator.table(_SEGMENTS, point=point, **self._inputs)

    def value(self, share: Array | float) -> Array:
        return self._along(share)[:, 0]

    def crossing(self) -> Array:
        return np.any(self._along(0.0)[:, 1:] != self._along(1.0)[:, 1:], axis=1)

    def narrowed(self) -> tuple[Array, Array]:
        return _bisect(lambda share: self._along(share)[:, 1:], np.zeros(_SEGMENTS), np.ones(_SEGMENTS))


def _leaps_at_branch(values: Values, node: Node, horizon: float, **arrays: Array) -> bool:
    if not (switches := switches_in([node], Level.PATH)):
        return False
    segments = _Segments(values, node, switches, horizon, arrays)
    segments.ends[0, :, ::4] = 0
    at, crossing, (low, high) = segments.value, segments.crossing(), segments.narrowed()
    with np.errstate(all="ignore"):
        # Across a discontinuity, the gap does not shrink with the interval. Across a kink or a root, it does.
        near, far = (at(high + width) - at(low - width) for width in (_APPROACH[-1], _APPROACH[0]))
        size = np.abs(at(low)) + np.abs(at(high))
        return bool(np.any(crossing & (np.abs(near) > 0.5 * np.abs(far)) & (np.abs(near) > _ROUNDING * size)))


def _leaps_at_pole(values: Values, node: Node, horizon: float, **arrays: Array) -> bool:
    """Whether the two sides settle on different limits. A true pole has none, and 0 / 0 has only noise."""
    if not (switches := _singular_switches([node], Level.SHARED)):
        return False
    system, segments = values.system, _Segments(values, node, switches, horizon, arrays)
    model = system.model
    moving = {system.symbols[s]: model.names.backward[s] for s in (*model.states, *model.controls)}
    moving |= {system.symbols[mean.symbol]: mean.inner for mean in model.means}
    for i, leaf in enumerate(segments.leaves):
        if leaf not in moving:  # such as the width in tanh(x / width), if it is random or tuned
            segments.ends[1, i] = segments.ends[0, i]
        elif moving[leaf].is_nonnegative or moving[leaf].is_nonpositive:  # for which SymPy drops a sign() too
            segments.ends[:, i] = np.copysign(segments.ends[:, i], 1 if moving[leaf].is_nonnegative else -1)
    if not (leaps := segments.crossing()).any():
        return False
    low, high = segments.narrowed()
    with np.errstate(all="ignore"):
        sides = [[segments.value(end + way * width) for width in _APPROACH] for end, way in ((low, -1), (high, 1))]
        gap = np.abs(sides[1][-1] - sides[0][-1])
        for far, middle, near in sides:
            size = np.abs(near) + np.median(np.nan_to_num(np.abs(segments.value(0.0))))
            leaps &= (gap > _ROUNDING * size) & (np.abs(near - far) < _SETTLED * gap)
            leaps &= np.abs(near - middle) <= 0.5 * np.abs(middle - far) + _ROUNDING * np.abs(near)
    return bool(leaps.any())

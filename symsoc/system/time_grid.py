"""Where the time steps fall."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.system.instance import Instance


@dataclass(frozen=True, eq=False)
class TimeGrid:
    """The steps of `base`, each halved `halvings` times. Grids of one base share their Brownian paths."""

    base: Array
    breaks: Array  # the indices into `base` where the control may leap, with both ends
    halvings: int = 0

    @classmethod
    def over(cls, horizon: float, steps: int, breaks: Array, exactly: bool = False) -> "TimeGrid":
        """About `steps` steps, that fall on the breaks. A count that must hold `exactly` comes first."""
        limits.require_at_most(steps, limits.STEPS, "time steps", "Use fewer `steps`.")
        slack = 1e-9 * horizon
        inner = np.unique(breaks[(breaks > slack) & (breaks < horizon - slack)])
        edges = np.concatenate([[0], inner[np.diff(inner, prepend=0) > slack], [horizon]])
        if len(edges) == 2 or (exactly and len(edges) - 1 > steps):
            return cls(np.linspace(0, horizon, steps + 1), np.array([0, steps]))
        shares = np.diff(edges) / horizon
        counts = np.ceil(shares * steps - 1e-6).clip(1).astype(int)
        if exactly:
            counts = 1 + np.floor(shares * (steps - len(shares)) + 1e-9).astype(int)
            counts[np.argsort(-shares / counts, kind="stable")[: steps - counts.sum()]] += 1
        ends = np.concatenate([[0], np.cumsum(counts)])
        return cls(np.interp(np.arange(ends[-1] + 1), ends, edges), ends)

    @property
    def steps(self) -> int:
        return (len(self.base) - 1) << self.halvings

    def halved(self, times: int = 1) -> "TimeGrid":
        return self._finer.halved(times - 1) if times else self

    @cached_property
    def _finer(self) -> "TimeGrid":
        return TimeGrid(self.base, self.breaks, self.halvings + 1)

    @cached_property
    def times(self) -> Array:
        return np.interp(np.arange(self.steps + 1) / (1 << self.halvings), np.arange(len(self.base)), self.base)

    @property
    def knots(self) -> Array:
        """The times, with each inner break twice: what is linear between them may then leap there."""
        return np.sort(np.concatenate([self.times, self.times[self.breaks[1:-1] << self.halvings]]))

    @cached_property
    def lengths(self) -> Array:
        return self.times[1:] - self.times[:-1]

    @cached_property
    def midpoints(self) -> Array:
        return self.times[:-1] + self.lengths / 2


def resolving_steps(instance: Instance, least: int) -> int:
    """Enough steps to see every feature of the coefficients. Coarse grids that all miss a pulse agree, wrongly."""
    rows = max([0, *(len(series.values) for series in instance.values.series.values())])
    count = max(1024, 2 * rows)
    times = (np.arange(count) + 0.5) * (instance.horizon / count)
    timed = instance.system.timed
    evaluator = instance.system.evaluator(timed)
    fine = evaluator(t=[times], parameter=instance.values.at(times))
    varying = [i for i, column in enumerate(fine) if np.ndim(column) and np.all(np.isfinite(column))]
    steps = least
    while varying and steps < count // 4:
        grid = TimeGrid.over(instance.horizon, steps, instance.breaks)
        coarse = evaluator(t=[grid.midpoints], parameter=instance.values.at(grid.midpoints))
        step = np.searchsorted(grid.times, times) - 1
        varying = [i for i in varying if _misses(fine[i], coarse[i][step])]
        steps *= 2 if varying else 1
    return steps


def _misses(fine: Array, coarse: Array) -> bool:
    missed, spread = fine - coarse, fine - fine.sum() / len(fine)
    return bool(missed @ missed > 0.4 * (spread @ spread) + 1e-12 * (fine @ fine))

"""The objective when it holds means: the cost, plus an augmented Lagrangian for the constraints.

A Mean couples the paths. So a forward pass measures the means, and each then gets a price, the derivative of the
whole objective with respect to it. Given means and prices, paths are independent again and the adjoint is exact.
"""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Paths, Sums
from symsoc.system.system import System


@dataclass(frozen=True)
class Duals:
    """A multiplier for each constraint at each of `times`, and a penalty for each constraint."""

    times: Array
    multipliers: Array  # (times, constraints)
    penalties: Array

    def on(self, times: Array) -> Array:
        """The multipliers on another grid. The last row is the horizon's; the others belong to steps."""
        middles = (times[1:] + times[:-1]) * (self.times[-1] / times[-1] / 2)
        return self.multipliers[np.append(np.searchsorted(self.times, middles) - 1, -1)]


class Point(NamedTuple):
    value: float
    gradient: Array
    cost: float
    sums: Sums
    excess: Array  # (steps + 1, constraints), and 0 where a constraint does not apply

    @property
    def outside(self) -> float:
        return self.sums.outside

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.value) and np.isfinite(self.gradient).all())


class Lagrangian:
    def __init__(self, paths: Paths, duals: Duals | None = None) -> None:
        self.paths = paths
        system, grid = paths.instance.system, paths.grid
        self.constraints = system.model.constraints
        self.count = len(system.means)
        self.frozen = False  # keep the means and prices as they stand, and run only the gradient's pass
        shape = (grid.steps + 1, len(self.constraints))
        self.multipliers = np.zeros(shape) if duals is None else duals.on(grid.times)
        self.penalties = np.zeros(shape[1]) if duals is None else duals.penalties.copy()
        self.shares = self._no_excess = np.zeros(shape)
        self.equality = np.array([c.equality for c in self.constraints], bool)
        if not self.count:
            return
        self.means, self.prices = paths.means[:, : self.count], paths.means[:, self.count :]
        self._depth, self._cost_has_means, self._slopes, self._where = system.remember("means", lambda: _layout(system))
        terminal = np.array([c.site == "terminal" for c in self.constraints], bool)
        # A path constraint's multiplier is a density over time.
        self.shares = np.vstack([np.outer(grid.lengths / grid.times[-1], ~terminal), terminal])
        self._middle = np.array([c.site == "during" for c in self.constraints], bool)

    @property
    def duals(self) -> Duals:
        return Duals(self.paths.grid.times, self.multipliers.copy(), self.penalties.copy())

    def __call__(self, rows: Array, noise: Noise, backward: bool = True) -> Point:
        if not self.count or self.frozen:
            sums = self.paths.sample(rows, noise, backward)
            cost = float(sums.cost.sum()) / len(sums.cost)
            return Point(cost, _average(sums.gradient), cost, sums, self._no_excess)
        self.paths.means[:] = 0
        for _ in range(self._depth):
            self.means[:] = _average(self.paths.sample(rows, noise, backward=False).means)[:, : self.count]
        excess, penalty, pull = self._constrain()
        self.prices[:] = pull
        for _ in range(self._depth - 1 + self._cost_has_means):
            self.prices[:] = pull + _average(self.paths.sample(rows, noise, backward=False).means)[:, self.count :]
        sums = self.paths.sample(rows, noise, backward)
        cost = float(_average(sums.cost))
        return Point(cost + penalty, _average(sums.gradient), cost, sums, excess)

    def variant(self, **changes: Any) -> "Lagrangian":
        """A copy on the same paths, with other `multipliers`, `penalties` or `frozen`."""
        other = copy.copy(self)
        other.__dict__ |= changes
        return other

    def covered_ranges(self, excess: Array) -> Array:
        """The range that each constrained quantity covers, from the start on."""
        values = np.vstack([np.where(self.shares > 0, excess, np.nan), self.paths.instance.initial_excess])
        return np.nanmax(values, axis=0) - np.nanmin(values, axis=0)

    def violations(self, excess: Array) -> Array:
        """By how much each constraint is broken at each time; negative where an inequality has room."""
        return np.where(self.equality, np.abs(excess), excess)

    def track(self, sums: Sums, pace: float) -> Array:
        """Moves the means part of the way to a batch's, and prices them. Returns the excess."""
        measured = _average(sums.means)
        self.means += pace * (measured[:, : self.count] - self.means)
        excess, _, pull = self._constrain()
        self.prices[:] = pull + measured[:, self.count :]
        return excess

    def updated(self, excess: Array) -> Array:
        """The next multipliers of the method of multipliers."""
        multipliers = self.multipliers + self.penalties * excess
        return np.where(self.equality, multipliers, np.maximum(multipliers, 0))

    def replicate_values(self, point: Point) -> Array:
        """Each replicate's own estimate of the value, to first order in its means."""
        if not self.count:
            return point.sums.cost
        with np.errstate(all="ignore"):
            shifts = ((point.sums.means[..., : self.count] - self.means) * self.prices).sum(axis=(1, 2))
            return point.sums.cost + shifts + (point.value - point.cost)

    def excess_at(self, means: Array) -> Array:
        return self._tables(means)[:, : len(self.constraints)] * (self.shares > 0)

    def _tables(self, means: Array) -> Array:
        """Each constraint's excess and slopes. Where a limit leaps at the end of a step, its tighter side counts."""
        grid, values = self.paths.grid, self.paths.instance.values
        horizon, count = grid.times[-1], len(self.constraints)
        owner = np.concatenate([np.arange(count), self._where[:, 0]])

        def at(times: Array) -> Array:
            return values.table(self._slopes, np.append(times, horizon), means=means.T)

        if not self.paths.instance.system.constraints_vary:
            return np.nan_to_num(at(grid.times[1:]))
        before, after = (
            at(grid.times[1:] - 1e-11 * horizon),
            at(np.minimum(grid.times[1:] + 1e-11 * horizon, horizon * (1 - 1e-11))),
        )
        tighter = (after[:, :count] > before[:, :count]) & ~self.equality
        table = np.where(self._middle[owner], at(grid.midpoints), np.where(tighter[:, owner], after, before))
        return np.nan_to_num(table)

    def _constrain(self) -> tuple[Array, float, Array]:
        """The excess, the penalty, and the penalty's derivative with respect to each mean."""
        pull = np.zeros_like(self.means)
        if not self.constraints:
            return self._no_excess, 0.0, pull
        with np.errstate(all="ignore"):
            table, count = self._tables(self.means), len(self.constraints)
            excess = table[:, :count] * (self.shares > 0)
            force = self.updated(excess)
            slack = (force == 0) & (self.multipliers != 0) & ~self.equality
            terms = np.where(slack, -(self.multipliers**2) / self.penalties, (force + self.multipliers) * excess) / 2
            for column, (constraint, mean) in enumerate(self._where, count):
                pull[:, mean] += self.shares[:, constraint] * force[:, constraint] * table[:, column]
            return excess, float((self.shares * terms).sum()), pull


def _average(by_replicate: Array) -> Array:
    return by_replicate[0] if len(by_replicate) == 1 else np.add.reduce(by_replicate) / len(by_replicate)


def _layout(system: System) -> tuple[int, bool, list[g.Node], Array]:
    """How deeply means nest; whether the cost has any; the excesses with their slopes; and whose slope each is."""
    depths: list[int] = []
    for inner in system.inners:
        depths.append(1 + max((depths[i] for i in g.inputs_of([inner], "means")), default=0))
    slopes = {
        (j, i): slope
        for j, excess in enumerate(system.excesses)
        for i, slope in enumerate(gradient(excess, system.means))
        if slope is not g.ZERO
    }
    in_cost = bool(g.inputs_of([system.running_cost, system.terminal_cost], "means"))
    return max(depths), in_cost, [*system.excesses, *slopes.values()], np.array(list(slopes), int).reshape(-1, 2)

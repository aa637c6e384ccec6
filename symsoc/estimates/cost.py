"""The continuous-time cost of a control, and by how much it breaks each constraint, with bounds on both."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.estimates.excursions import require_assumptions
from symsoc.estimates.extrapolation import REPLICATES, Level, Limit, extrapolate
from symsoc.estimates.running import Driven
from symsoc.estimates.tails import costly_tail
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Lagrangian
from symsoc.runtime.noise import EVALUATION, MOST_LANES, Noise, Tail, stream
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid, resolving_steps

_FEWEST_STEPS = 16
_ROUNDING = 1e-12
_CLEAR = 4  # a constraint that is off, or has room, needs no more than one part in so many of that


class Estimate(NamedTuple):
    cost: float
    cost_error: float  # a 95% bound

    def __str__(self) -> str:
        value, error, digits = *self, 10
        if not math.isfinite(value):
            return "infinite: the paths diverge, or leave where the cost is defined"
        if error > 0 and value:
            digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(min(error, 1e300))) + 2
        return f"{value:.{min(max(digits, 2), 10)}g} ± {error:.2g}"


class Assessment(NamedTuple):
    """The limit's first value is the cost. Each further one is a constraint's excess, where that is at its worst."""

    limit: Limit
    equality: Array

    @property
    def estimate(self) -> Estimate:
        cost, error = np.nan_to_num([self.limit.values[0], self.limit.errors[0]], nan=np.inf, posinf=np.inf)
        return Estimate(float(cost), float(error))

    @property
    def excesses(self) -> Array:
        return np.where(self.equality, np.abs(self.limit.values[1:]), self.limit.values[1:])

    @property
    def violations(self) -> Array:
        """Zero where none shows beyond the error."""
        return np.where(self.excesses <= self.limit.errors[1:], 0.0, self.excesses)


def first_grid(driven: Driven, at_least: int = 0) -> TimeGrid:
    """Of an odd number of steps, so that it shares no inner time with a search's grid, apart from the breaks."""
    instance = driven.instance
    steps = instance.remember("measuring steps", lambda: resolving_steps(instance, _FEWEST_STEPS))
    return TimeGrid.over(instance.horizon, max(steps - steps // 4, at_least) | 1, driven.breaks)


def first_noise(driven: Driven, seed: int, tail: Tail | None) -> Noise:
    paths = MOST_LANES * REPLICATES if driven.instance.model.is_random else 1
    return Noise(stream(seed, EVALUATION), paths, REPLICATES).towards(tail)


def _equalities(driven: Driven) -> Array:
    return np.array([c.equality for c in driven.instance.model.constraints], bool)


def measure_once(driven: Driven, grid: TimeGrid, noise: Noise) -> Level:
    paths, rows = driven.paths(grid)
    objective = Lagrangian(paths)
    point = objective(rows, noise, backward=False)
    values = objective.replicate_values(point)[:, None]
    if objective.constraints:
        broken = np.where(objective.shares > 0, objective.violations(point.excess), -np.inf)
        worst = np.argmax(broken, axis=0), np.arange(len(objective.constraints))
        own = np.array([objective.excess_at(means[:, : objective.count])[worst] for means in point.sums.means])
        values = np.hstack([values, own - own.mean(axis=0) + point.excess[worst]])
    return Level(values, paths.work_done, paths.source.order, point.outside)


def find_tail(driven: Driven, grid: TimeGrid, seed: int) -> Tail | None:
    """A direction of the noise in which strata would serve a search far better than more paths."""
    noise, measure = first_noise(driven, seed, None), functools.partial(measure_once, driven)
    plain = measure(grid, noise)
    better = costly_tail(driven, measure, grid, noise, plain, _ROUNDING * np.abs(plain.values).max(axis=0) + TINY)
    return better.tail if better else None


def assess(
    driven: Driven,
    grid: TimeGrid,
    noise: Noise,
    accuracy: Callable[[float], float],
    slack: Any = np.inf,
    **options: Any,
) -> Assessment:
    """`accuracy` gives the error to aim at for a cost, and `slack` is that for each constraint."""
    measure = functools.partial(measure_once, driven)

    def target(values: Array) -> Array:
        return np.append(accuracy(values[0]), np.maximum(slack, np.abs(values[1:]) / _CLEAR))

    def with_tail(grid: TimeGrid, noise: Noise, plain: Level, wanted: Array) -> Noise | None:
        return costly_tail(driven, measure, grid, noise, plain, wanted)

    return Assessment(extrapolate(measure, target, grid, noise, better_noise=with_tail, **options), _equalities(driven))


def aim(instance: Instance, cost: float, tolerance: float) -> float:
    """The error that a cost is measured to."""
    return max(tolerance / 2 * instance.magnitude(cost), _ROUNDING * abs(cost))


def estimate_cost(
    driven: Driven, seed: int, tolerance: float, steps: int | None = None, tail: Tail | None = None, **options: Any
) -> Estimate:
    instance = driven.instance
    grid = TimeGrid.over(instance.horizon, steps, driven.breaks, exactly=True) if steps else first_grid(driven)
    noise = first_noise(driven, seed, tail)
    found = assess(driven, grid, noise, lambda cost: aim(instance, cost, tolerance), fixed=bool(steps), **options)
    if np.isnan(found.limit.values[0]):
        what, advice = "The cost of this control is not finite", "Use more `steps`." * bool(steps)
        raise divergence(*driven.paths(found.limit.grid), found.limit.noise, what, advice)
    require_assumptions(driven, found.limit.grid.halved(), noise.key, tolerance)
    return found.estimate

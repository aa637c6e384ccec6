"""The continuous-time cost of a control, with a bound that covers the time step as well as sampling."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.estimates.extrapolation import remainder
from symsoc.estimates.running import Driven
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Lagrangian
from symsoc.runtime.noise import EVALUATION, Noise, stream
from symsoc.system.time_grid import TimeGrid, resolving_steps

REPLICATES = 16
STUDENT_95 = 2.131  # two-sided, for 16 replicates
_MOST_WORK = 1.5e11
_MOST_STIFF_STEPS = 1 << 17

# From a grid and noise to one estimate for each replicate, the work that took, and the scheme's order.
Measure = Callable[[TimeGrid, Noise], tuple[Array, float, int]]


class Estimate(NamedTuple):
    cost: float
    cost_error: float  # a 95% bound

    def __str__(self) -> str:
        value, error, digits = *self, 10
        if error > 0 and value:
            digits = math.floor(math.log10(abs(value))) - math.floor(math.log10(min(error, 1e300))) + 2
        return f"{value:.{min(max(digits, 2), 10)}g} ± {error:.2g}"


def estimate_cost(driven: Driven, seed: int, tolerance: float, steps: int | None = None) -> Estimate:
    def measure(grid: TimeGrid, noise: Noise) -> tuple[Array, float, int]:
        paths, rows = driven.paths(grid)
        objective = Lagrangian(paths)
        return objective.replicate_values(objective(rows, noise, backward=False)), paths.work_done, paths.source.order

    return extrapolate(driven, measure, seed, tolerance / 2, steps)


def extrapolate(driven: Driven, measure: Measure, seed: int, accuracy: float, steps: int | None = None) -> Estimate:
    """Measures on three nested grids with the same Brownian paths, and refines whichever error is the larger."""
    instance = driven.instance
    grid = TimeGrid.over(instance.horizon, steps or resolving_steps(instance, 16), driven.breaks, exactly=bool(steps))
    noise = Noise(stream(seed, EVALUATION), 64 * REPLICATES if instance.model.is_random else 1, REPLICATES)
    levels: list[Array] = []
    spent, best, expected = 0.0, None, 0.0
    while True:
        while len(levels) < 3:
            values, work, order = measure(grid.halved(len(levels)), noise)
            levels.append(values)
            spent += work + 1e7
        if np.all(np.isfinite(levels)):
            with np.errstate(all="ignore"):
                value, bias, sampling = _limit(levels, order)
            # Under heavy tails, replicates that happen to miss them agree too well. The smaller sample is a check.
            measured, sampling = sampling, max(sampling, expected)
            if steps:
                value, bias = float(levels[0].mean()), bias + abs(levels[0].mean() - value)
            best = Estimate(value, bias + sampling + 1e-13 * abs(value))
            if best.cost_error <= accuracy * abs(value) or spent > _MOST_WORK:
                return best
            if steps and sampling <= bias / 4:
                return best
            if steps or sampling > bias:
                wanted = (2 * sampling / max(accuracy * abs(value), 1e-300)) ** 1.5 if value else 16
                growth = min(wanted, 16, max((_MOST_WORK - spent) / (2 * work), 2))
                doublings = max(round(math.log2(growth)), 1)
                noise, levels = Noise(noise.key, noise.paths << doublings, REPLICATES), []
                expected = measured * 0.6**doublings
                continue
        if steps or grid.steps > (limits.STEPS // 8 if best else _MOST_STIFF_STEPS) or spent > 4 * _MOST_WORK:
            if best:
                return best
            raise divergence(
                *driven.paths(grid), noise, "The cost of this control is not finite", "Use more `steps`." * bool(steps)
            )
        grid, levels = grid.halved(), levels[1:]


def _limit(levels: list[Array], order: int) -> tuple[float, float, float]:
    """The value at step size zero, a bound on what bias is left, and a bound on the sampling error."""
    limit = levels[2] + (levels[2] - levels[1]) / (2**order - 1)
    bias = remainder([float(np.mean(b - a)) for a, b in itertools.pairwise(levels)], order)  # the whole correction
    sampling = STUDENT_95 * float(limit.std(ddof=1)) / math.sqrt(len(limit)) if len(limit) > 1 else 0.0
    return float(limit.mean()), bias, 1.3 * sampling  # the margin pays for stopping on a lucky estimate

"""From results on nested grids to the result in continuous time, and the one estimate of what is left."""

import itertools
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symsoc import limits
from symsoc.arrays import TINY, Array
from symsoc.runtime.noise import Noise
from symsoc.system.time_grid import TimeGrid

REPLICATES = 16
_STUDENT_95 = 2.131  # two-sided, for 16 replicates
_SAMPLING_MARGIN = 1.3  # for stopping on a lucky estimate
_SLOWEST = 1.35  # a little under the root of 2, at which a control that leaps converges
_MARGINS = {1: 1.43, 2: 1.25}  # by the number of gaps: one alone cannot confirm the rate
_MOST_WORK, _WORK_A_CALL = 1.5e11, 1e7
_MOST_STIFF_STEPS = 1 << 17
_POWER, _MOST_GROWTH = 1.5, 16  # the sample grows by this power of the fall that its error needs
_LEAST_FALL = 0.6  # of the sampling error in a doubling: under heavy tails, replicates that miss them agree too well
_HALVE_FIRST = 4  # unless the sampling error is this many times the bias, which may then be noise
_ROUNDING = 1e-13

STRAYS = 1e-4  # the share of paths that may pass a wall; a Gaussian has some past every wall
_TRUE_CROSSING_STEPS = 1024  # on this many, a share past a wall that does not fall is no overshoot


class Level(NamedTuple):
    """What one grid gave."""

    values: Array  # (replicates, quantities)
    work: float
    order: int
    outside: float = 0.0


class Limit(NamedTuple):
    values: Array  # NaN if the paths diverge, and infinite if they pass a wall
    errors: Array  # 95% bounds, on sampling and the time step together
    grid: TimeGrid  # the coarsest of the three that gave them
    noise: Noise
    outside: float = 0.0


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


def sampling_bound(values: Array) -> Array:
    """On the mean of each column, from its replicates."""
    if len(values) == 1:
        return np.zeros(values.shape[1:])
    values = np.where(np.isfinite(values), values, np.nan)  # an infinite mean has no known error
    return _SAMPLING_MARGIN * _STUDENT_95 * values.std(axis=0, ddof=1) / math.sqrt(len(values))


def extrapolate(
    measure: Callable[[TimeGrid, Noise], Level],
    target: Callable[[Array], Array],
    grid: TimeGrid,
    noise: Noise,
    fixed: bool = False,
    deadline: float = math.inf,
    better_noise: Callable[[TimeGrid, Noise, Level, Array], Noise | None] | None = None,
) -> Limit:
    """Measures on three nested grids with the same Brownian paths, and refines whichever error is the larger.

    `target` gives the errors to aim at, from the values. On a `fixed` grid the values are that grid's own.
    `better_noise` is asked once, with the first sound level and its targets.
    """
    levels: list[Level] = []
    spent, best, expected = 0.0, None, np.zeros(1)
    while True:
        began = time.monotonic()
        while len(levels) < 3:
            levels.append(measure(grid.halved(len(levels)), noise))
            spent += levels[-1].work + _WORK_A_CALL
        now, outside = time.monotonic(), levels[2].outside
        room = min((_MOST_WORK - spent) / (2 * levels[2].work), (deadline - now) / max(now - began, TINY))
        may_halve = not fixed and room > 1 and grid.steps <= (limits.STEPS // 8 if best else _MOST_STIFF_STEPS)
        overshoots = levels[0].outside > _SLOWEST * outside or (outside > STRAYS and grid.steps < _TRUE_CROSSING_STEPS)
        if np.all(np.isfinite([level.values for level in levels])) and not (overshoots and may_halve):
            with np.errstate(all="ignore"):
                values, bias, measured = _limit(levels, fixed)
            if outside > STRAYS:
                values[0] = bias[0] = np.inf
                return Limit(values, bias + measured, grid, noise, outside)
            sampling, wanted = np.maximum(measured, expected), target(values) + TINY
            if better_noise and (other := better_noise(grid, noise, levels[0], wanted)):
                noise, levels, better_noise = other, [], None
                continue
            best, better_noise = Limit(values, bias + sampling + _ROUNDING * np.abs(values), grid, noise, outside), None
            worst = np.argmax(best.errors / wanted)
            if best.errors[worst] <= wanted[worst] or room < 1 or (fixed and sampling[worst] <= bias[worst] / 4):
                return best
            must_halve = bias[worst] > wanted[worst] / 2  # which is cheaper before the sample grows than after
            if fixed or sampling[worst] > bias[worst] * (_HALVE_FIRST if must_halve else 1):
                left = max(wanted[worst] - bias[worst], wanted[worst] / 2)
                growth = min(min(sampling[worst] / left, _MOST_GROWTH) ** _POWER, _MOST_GROWTH, room)
                doublings = max(round(math.log2(growth)), 1)
                noise, levels = replace(noise, paths=noise.paths << doublings), []
                expected = measured * _LEAST_FALL**doublings
                continue
        if not may_halve:
            unknown = np.full(levels[0].values.shape[1], np.nan)
            return best or Limit(unknown, unknown, grid, noise, outside)
        grid, levels = grid.halved(), levels[1:]


def _limit(levels: list[Level], fixed: bool) -> tuple[Array, Array, Array]:
    """The values at step size zero, bounds on what bias is left, and bounds on the sampling error."""
    order, means = levels[0].order, [level.values.mean(axis=0) for level in levels]
    limit = levels[2].values + (levels[2].values - levels[1].values) / (2**order - 1)
    gaps = np.transpose([b - a for a, b in itertools.pairwise(means)]).tolist()
    values, bias = limit.mean(axis=0), np.array([remainder(pair, order) for pair in gaps])  # the whole correction
    if fixed:
        values, bias = means[0], bias + np.abs(means[0] - values)
    return values, bias, sampling_bound(limit)

"""Looking for a better control nearby, on fresh steps and paths.

The control is disturbed, and then descends. From a minimum it comes back. From a slope, a kink or a saddle it goes on
to something better.
"""

import contextlib
import math
import time
from dataclasses import dataclass, replace

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.control.controller import Controller
from symsoc.estimates.extrapolation import REPLICATES
from symsoc.policies.policy import Family, Spread
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.runtime.noise import CHALLENGE, Noise, Tail, stream
from symsoc.runtime.paths import Paths
from symsoc.solvers.curvature import Curvature
from symsoc.solvers.optimiser.breakdown import Breakdown
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.optimiser.landscape import Landscape, search_kernel
from symsoc.solvers.optimiser.quasi_newton import Minimum, Unbounded
from symsoc.solvers.solver import Request
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial
from symsoc.system.time_grid import TimeGrid

_DISTURBANCE, _SHRINK, _TRIES = 0.05, 4, 6  # in units; it shrinks while it ends past a wall
_ITERATIONS = {False: 40, True: 12}  # without noise, and with it
_CLOSE = 0.1  # of the allowed gain: the descent stops when no more than this is left
_PLAIN_GAIN = 1000  # times the allowed gain: it stops there too, since the cost may fall for ever


@dataclass(frozen=True)
class Challenge:
    """What a rival may be, and how finely it must be seen."""

    family: Family
    grid: TimeGrid  # the search's own. The rival's has one step more
    spread: Spread
    paths: int
    knots: Array | None = None
    duals: Duals | None = None
    dither: Array | None = None
    curvature: tuple[Curvature, Trial] | None = None  # if it is known, and the trial that it was measured on
    number: int = 0  # of earlier rivals, whose paths have become the search's own


def find_rival(
    request: Request, challenge: Challenge, deadline: float, own: Controller, allowed: float, tail: Tail | None
) -> Controller | None:
    """A control that costs more than `allowed` less on its own sample. Raises OutOfBudget past the deadline."""
    instance, family, searched = request.instance, challenge.family, challenge.grid
    grid = TimeGrid.over(instance.horizon, len(searched.base), instance.breaks).halved(searched.halvings)
    paths = Paths(search_kernel(instance.system, family.law), instance, grid, family.law, request.resources)
    if paths.source.has_baseline and challenge.spread.baseline is not None:
        paths.use_baseline(challenge.spread.times, challenge.spread.baseline)
    trial = Trial(family, paths, challenge.knots, challenge.duals)
    noise = Noise(
        stream(request.seed, CHALLENGE, challenge.number), challenge.paths, REPLICATES // 2, dither=challenge.dither
    )
    budget = Budget(math.inf, deadline - time.monotonic() if math.isfinite(deadline) else None)
    try:
        with np.errstate(all="ignore"):
            start, noise = trial.carried(own), noise.towards(tail)
            known = challenge.curvature and challenge.curvature[0].between(challenge.curvature[1], trial)
            land = Landscape(trial, start, noise, challenge.spread, budget, curvature=known)
            best = _descend(land, request.seed, allowed)
            if request.guess and not instance.model.constraints:  # a guess may lead to a hollow above the usual start
                usual = first_weights(replace(request, guess=None), trial)
                point = land.around(land.start)(usual)
                best = Minimum(usual, point, 0) if point.is_finite and point.value < best.point.value else best
    except Breakdown:  # the control is no start on these steps; the measured cost has vouched for it
        return None
    return trial.controller(best.weights) if land.start.point.value - best.point.value > allowed else None


class _Enough(Exception):
    pass


def _descend(land: Landscape, seed: int, allowed: float) -> Minimum:
    start, function, best = land.start, land.around(land.start), land.start

    def report(weights: Array, point: Point, _: float) -> None:
        nonlocal best
        best = Minimum(weights, point, 0) if point.value < best.point.value else best
        if start.point.value - point.value > _PLAIN_GAIN * allowed:
            raise _Enough

    moved = best = land.scanned() if land.may_be_flat else start
    for attempt in range(_TRIES * (moved is start)):
        weights = land.project(start.weights + land.disturbance(seed, CHALLENGE) * (_DISTURBANCE / _SHRINK**attempt))
        if (point := function(weights)).is_finite:
            moved = Minimum(weights, point, 0)
            break
    # The optimiser's accuracy is relative to the control, whose own size would cost half its energy.
    accuracy = math.sqrt(_CLOSE * allowed / max(land.energy(moved.weights), allowed, TINY))
    with contextlib.suppress(_Enough, Unbounded):
        most = _ITERATIONS[land.noise.paths > 1]
        land.optimiser.minimise(function, moved, accuracy, most, report, land.hop)
    return best

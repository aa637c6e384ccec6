"""The method of multipliers on a fixed sample: a full descent between updates, and harder penalties where needed."""

import dataclasses
import functools
from collections.abc import Callable

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.runtime.lagrangian import Point
from symsoc.solvers.adaptive.fit import Fit
from symsoc.solvers.multipliers import Multipliers
from symsoc.solvers.optimiser.breakdown import infeasible
from symsoc.solvers.optimiser.landscape import Landscape
from symsoc.solvers.optimiser.quasi_newton import Function, Minimum, Unbounded

_RAISE, _MOST_RAISES = 10, 12  # of a penalty
_MOST_PROBES = 3  # raises that serve only to show how far the control still is from its limit
_MOST_ROUNDS, _ENOUGH_ROUNDS = 60, 50  # for constraints that are not met yet, and that are
_SLOW = 3  # a violation that shrinks by less in a round needs a harder penalty
_SETTLED = 4  # accuracies that the control may move by in the last round
_EXACT = 1e-3  # of the allowed violation
_LEAST_OF_REACH, _LEAST_OF_START = 0.03, 1e-6  # a range is at least this share of each
# In ranges: a descent that strays this far starts again with a harder penalty, and one that leaps this far steps back.
_STRAYED, _WILD, _MOST_RESTARTS = 4, 100, 40
_RAISE_ON_STRAYING, _PENALTY_OVER_FALL = 3, 8


class _Strayed(Exception):
    """`args` are the violations that are far out, and how much the cost fell for them."""


class Rounds:
    def __init__(self, land: Landscape, minimise: Callable[[Function, Minimum], Minimum]) -> None:
        self._land, self._minimise, self._at, self._objective = land, minimise, land.start, land.trial.objective
        self._driver = Multipliers(land.trial, land.start.weights, land.noise, land.newton)
        excess, gradient = land.start.point.excess, land.start.point.gradient
        self._first = np.abs(excess).max(axis=0)
        self._ranges = self._measure_ranges()
        # A start on the boundary has no excess to measure by. This is how far one Newton step may move it.
        self._stride = np.sqrt(self._driver.compliance * abs(np.vdot(gradient, land.newton(gradient))))

    def _measure_ranges(self) -> Array:
        """What each constrained quantity covers, or at least part of what the control moves it by."""
        covered = self._objective.covered_ranges(self._at.point.excess)
        energy = self._land.energy(self._at.weights) / self._land.stringency.max()
        reach = np.sqrt(self._driver.compliance * energy)
        ranges = np.max([covered, _LEAST_OF_REACH * reach, _LEAST_OF_START * self._first + TINY], axis=0)
        return self._objective.paths.instance.ranges(ranges)

    def _harden(self, which: Array, penalties: Array) -> None:
        self._driver.set_penalties(which, penalties)
        self._land.optimiser.forget()

    def _descend(self) -> Minimum:
        objective = self._objective
        self._driver.set_natural_penalties()
        for _ in range(_MOST_RESTARTS):
            start = self._land.revalued(self._at.weights)
            try:
                return self._minimise(functools.partial(self._guarded, self._land.around(start), start.point), start)
            except _Strayed as stray:
                excess, fall = stray.args
                squares = (objective.shares * excess**2).sum(axis=0)
                enough = np.maximum(_RAISE_ON_STRAYING * objective.penalties, _PENALTY_OVER_FALL * fall / squares)
                self._harden(squares > 0, enough)
        raise Unbounded(self._at.weights)

    def _guarded(self, function: Function, start: Point, weights: Array) -> Point:
        """The constraints may be all that bounds the cost. A descent that leaves them far behind needs more penalty."""
        point = function(weights)
        violations = self._objective.violations(point.excess)
        scale = np.max([np.abs(start.excess).max(axis=0), self._first, self._ranges, self._stride], axis=0)
        far = np.where(scale > 2 * TINY, violations / scale, 0)
        if not far.max() <= _WILD:
            return point._replace(value=np.inf)
        if far.max() > _STRAYED and point.value < start.value:
            raise _Strayed(violations * (far > _STRAYED), start.value - point.value + max(point.value - point.cost, 0))
        return point

    def sketch(self) -> Fit:
        """Two rounds, towards the constraints."""
        for _ in range(2):
            self._at = self._descend()
            self._driver.update(self._at.point.excess)
        return Fit(self._land, self._at.weights, self._at.point, np.inf, self._objective.duals, self._ranges)

    def run(self, accuracy: float, feasibility: float) -> Fit:
        land, objective = self._land, self._objective
        raises, before, probes = np.zeros((3, len(self._ranges)))
        probed = probes > 0
        for number in range(_MOST_ROUNDS):
            unset, earlier = objective.penalties == 0, self._at.weights
            weights, point, remaining = self._at = self._descend()
            move = land.norm(weights - earlier) / land.size(weights)
            multipliers = objective.updated(point.excess)
            active = (multipliers != 0) | objective.equality
            violation = np.where(active, np.abs(point.excess), np.maximum(point.excess, 0)).max(axis=0)
            if np.any(unset & (violation > 0)):
                self._driver = Multipliers(land.trial, weights, land.noise, land.newton)
            self._ranges = self._measure_ranges()
            unmet = violation > feasibility * self._ranges
            # A limit on a state converges slowly: its updates are small while the control is still off. Only a harder
            # penalty shows by how much.
            slow = (violation > before / _SLOW) & (violation > _EXACT * feasibility * self._ranges) & (number > 0)
            settled = (probed.any() or (number and not slow.any())) and move <= _SETTLED * accuracy
            exhausted = probes.max() == _MOST_PROBES or number >= _ENOUGH_ROUNDS
            if not unmet.any() and (settled or exhausted or not active.any()):
                penalties = objective.penalties / _RAISE**probes  # else they would pile up from rung to rung
                duals = dataclasses.replace(objective.duals, multipliers=multipliers, penalties=penalties)
                return Fit(land, weights, point, remaining + 2 * move * active.any(), duals, self._ranges)
            self._driver.update(point.excess)
            slow &= (objective.penalties > 0) | (self._driver.compliance == 0)
            probed = slow & ~unmet.any()
            probes, raises, before = probes + probed, raises + (slow & unmet), violation
            if raises.max() > _MOST_RAISES:
                break
            if (which := slow & unmet | probed).any():
                fallback = (land.trial.paths.instance.magnitude(point.cost) or 1) / np.where(
                    violation > 0, violation, 1
                ) ** 2
                self._harden(which, np.where(objective.penalties > 0, _RAISE * objective.penalties, fallback))
        worst = int(np.argmax(violation / self._ranges))
        raise infeasible(land.trial, point.excess, worst, violation[worst])

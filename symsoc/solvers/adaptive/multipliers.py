"""The method of multipliers, for the constraints on means of one Fit."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from symsoc.arrays import Array
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.solvers.adaptive.quasi_newton import Minimum, Unbounded
from symsoc.solvers.penalties import compliances, covered_ranges, natural_penalties

if TYPE_CHECKING:
    from symsoc.solvers.adaptive.fit import Fit

_MOST_RAISES = 12  # of a penalty, tenfold each
_MOST_RESTARTS = 40
_MOST_PROBES = 3  # raises that serve only to show how far the control still is from its limit


class Infeasible(Exception):
    """`args` are the number of the worst constraint, and its violation."""


class _Strayed(Exception):
    """`args` are the violations that are far out, and how much the cost fell for them."""


class Multipliers:
    """After `run`, the fit holds the constrained minimum, and this the multipliers and each constraint's range."""

    def __init__(self, fit: "Fit") -> None:
        self.fit, self.objective = fit, fit.trial.objective
        self.duals: Duals = self.objective.duals
        self._first = np.abs(fit.point.excess).max(axis=0)
        self._compliance = self._measure()
        self.ranges = self._ranges()
        # A start on the boundary has no excess to measure by. This is how far one Newton step may move it.
        self._stride = np.sqrt(self._compliance * abs(np.vdot(fit.point.gradient, fit.newton(fit.point.gradient))))

    def _measure(self) -> Array:
        return compliances(self.fit.trial, self.fit.weights, self.fit.noise, self.fit.newton)

    def _ranges(self) -> Array:
        """What each constrained quantity covers, or at least part of what the control moves it by."""
        covered, reach = (
            covered_ranges(self.objective, self.fit.point.excess),
            np.sqrt(self._compliance * self.fit.energy),
        )
        return np.max([covered, 0.03 * reach, 1e-6 * self._first + 1e-300], axis=0)

    def _raise(self, which: Array, excess: Array, factor: float) -> None:
        penalties = self.objective.penalties
        fallback = (abs(self.fit.point.cost) or 1) / np.where(excess > 0, excess, 1) ** 2
        penalties[which] = np.where(penalties > 0, factor * penalties, fallback)[which]
        self.fit.optimiser.forget()

    def _descend(self, minimise: Callable[[], Minimum]) -> Minimum:
        objective = self.objective
        unset = objective.penalties == 0
        objective.penalties[unset] = 5 * natural_penalties(self._compliance)[unset]
        fit = self.fit
        for _ in range(_MOST_RESTARTS):
            fit.revalue()
            fit.guard = functools.partial(self._guard, fit.point)
            try:
                return minimise()
            except _Strayed as stray:
                excess, fall = stray.args
                squares = (objective.shares * excess**2).sum(axis=0)
                out = squares > 0
                objective.penalties[out] = np.maximum(3 * objective.penalties, 8 * fall / squares)[out]
                fit.optimiser.forget()
            finally:
                fit.guard = lambda point: point
        raise Unbounded(fit.weights)

    def _guard(self, start: Point, point: Point) -> Point:
        """The constraints may be all that bounds the cost. A descent that leaves them far behind needs more penalty."""
        violations = self.objective.violations(point.excess)
        scale = np.max([np.abs(start.excess).max(axis=0), self._first, self.ranges, self._stride], axis=0)
        far = np.where(scale > 1e-290, violations / scale, 0)
        if not far.max() <= 100:
            return point._replace(value=np.inf)
        if far.max() > 4 and point.value < start.value:
            raise _Strayed(violations * (far > 4), start.value - point.value + max(point.value - point.cost, 0))
        return point

    def sketch(self, minimise: Callable[[], Minimum]) -> float:
        """Two rounds, towards the constraints."""
        for _ in range(2):
            self.fit.weights, self.fit.point, _ = self._descend(minimise)
            self.objective.multipliers[:] = self.objective.updated(self.fit.point.excess)
        self.duals = self.objective.duals
        return np.inf

    def run(self, minimise: Callable[[], Minimum], accuracy: float, feasibility: float) -> float:
        """Returns the control's remaining relative error."""
        fit, objective = self.fit, self.objective
        raises, before = np.zeros(len(self.ranges)), np.zeros(len(self.ranges))
        probes, probed = np.zeros(len(raises)), np.zeros(len(raises), bool)
        for number in range(60):
            unset = objective.penalties == 0
            found = self._descend(minimise)
            move = fit.norm(found.weights - fit.weights) / fit.size(found.weights)
            fit.weights, fit.point = found.weights, found.point
            excess, multipliers = fit.point.excess, objective.updated(fit.point.excess)
            active = (multipliers != 0) | objective.equality
            violation = np.where(active, np.abs(excess), np.maximum(excess, 0)).max(axis=0)
            if np.any(unset & (violation > 0)):
                self._compliance = self._measure()
            self.ranges = self._ranges()
            unmet = violation > feasibility * self.ranges
            # A limit on a state converges slowly: its updates are small while the control is still off. Only a harder
            # penalty shows by how much.
            slow = (violation > before / 3) & (violation > 1e-3 * feasibility * self.ranges) & (number > 0)
            if not unmet.any():
                self.duals = dataclasses.replace(objective.duals, multipliers=multipliers)
                self.duals.penalties[:] /= 10**probes  # else they would pile up from rung to rung, and stall it
                trusted = probed.any() or (number and not slow.any())
                if not active.any():
                    return found.remaining
                if (trusted and move <= 4 * accuracy) or probes.max() == _MOST_PROBES or number >= 50:
                    return found.remaining + 2 * move
            objective.multipliers[:] = multipliers
            slow &= (objective.penalties > 0) | (self._compliance == 0)
            probed = slow & ~unmet.any()
            probes += probed
            raises += slow & unmet
            if raises.max() > _MOST_RAISES:
                break
            if (slow & unmet | probed).any():
                self._raise(slow & unmet | probed, violation, 10)
            before = violation
        worst = int(np.argmax(violation / self.ranges))
        raise Infeasible(worst, violation[worst])

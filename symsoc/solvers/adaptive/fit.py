"""The best control on one rung, and what its own sample says of its error."""

import copy
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.trials import REPLICATES
from symsoc.solvers.optimiser.landscape import Landscape
from symsoc.solvers.optimiser.quasi_newton import Minimum, Unbounded
from symsoc.solvers.trial import Trial

_STUDENT_95 = 2.365  # two-sided, for 8 replicates
_ROUNDING = 1e-9  # replicates that agree this well are exact, as antithetic paths are for a linear problem
_MOST_RESCALING = 20  # of the preconditioner by one true product; more than this is noise
_REPLICATE_ACCURACY, _REPLICATE_ITERATIONS = 1e-6, 5  # each starts next to its answer


@dataclass(frozen=True, eq=False)
class Fit:
    landscape: Landscape
    weights: Array
    point: Point
    remaining: float  # the optimiser's relative error
    duals: Duals
    ranges: Array  # that each constrained quantity covers

    @property
    def trial(self) -> Trial:
        return self.landscape.trial

    @cached_property
    def controller(self) -> Controller:
        return self.trial.controller(self.weights)

    @cached_property
    def energy(self) -> float:
        return self.landscape.energy(self.weights)

    @cached_property
    def size(self) -> float:
        return self.landscape.size(self.weights)

    @cached_property
    def sampling_error(self) -> float:
        """A 95% bound on the relative error that comes from the sample, from how the replicates disagree."""
        if len(self.point.sums.cost) == 1:
            return 0.0
        with np.errstate(all="ignore"):
            # A replicate's own means change the prices, so each is then solved by itself.
            shifts = self._solved_replicates() if self.trial.objective.count else self._linear_shifts()
            shifts -= shifts.mean(axis=0)
            weighted = np.array([self.landscape.metric.apply(shift) * self.landscape.mass for shift in shifts])
            gram = shifts.reshape(len(shifts), -1) @ weighted.reshape(len(shifts), -1).T
        spread = np.trace(gram)
        if not spread > 0:
            return 0.0 if spread == 0 else np.inf
        # An error that is spread over several directions varies less than Student's t, which is the case of one.
        factor = 1 + (_STUDENT_95 - 1) * np.linalg.norm(gram / spread)
        return float(factor * np.sqrt(spread / (REPLICATES * (REPLICATES - 1)))) / self.size

    def _linear_shifts(self) -> Array:
        """Each replicate's Newton step."""
        land, trial, gradient = self.landscape, self.trial, self.point.gradient
        slopes = self.point.sums.gradient - self.point.sums.gradient.mean(axis=0)
        if land.norm(land.newton(trial.gathered(slopes[0]))) < _ROUNDING * self.size:
            return np.zeros((1, *gradient.shape))
        free = land.optimiser.free_weights(self.weights, gradient)
        shifts = np.array([land.optimiser.inverse(trial.gathered(slope), free, least_scale=1) for slope in slopes])
        if trial.knots is not None:  # the preconditioner is rough on a mesh, so one true product scales it
            there = land.around(Minimum(self.weights, self.point, 0))(self.weights + shifts[0] / REPLICATES)
            bend = REPLICATES * np.vdot(shifts[0], there.gradient - gradient)
            ratio = np.vdot(shifts[0], trial.gathered(slopes[0])) / bend
            shifts *= ratio if 1 / _MOST_RESCALING < ratio < _MOST_RESCALING else 1
        return shifts

    def _solved_replicates(self) -> Array:
        land, found = self.landscape, []
        for number in range(REPLICATES):
            noise = Noise(land.noise.key, land.noise.paths // REPLICATES, 1, number)
            function = land.around(Minimum(self.weights, self.point, 0), noise)
            start, optimiser = Minimum(self.weights, function(self.weights), 0), copy.copy(land.optimiser)
            try:
                found.append(optimiser.minimise(function, start, _REPLICATE_ACCURACY, _REPLICATE_ITERATIONS).weights)
            except Unbounded:
                found.append(2 * self.weights * (-1) ** number)
        return np.array(found)

    @cached_property
    def constraint_error(self) -> float:
        """A 95% bound on how far sampling may leave a binding constraint off, relative to its range."""
        objective, sums = self.trial.objective, self.point.sums
        if not objective.constraints or len(sums.cost) == 1:
            return 0.0
        excesses = np.array([objective.excess_at(means[:, : objective.count]) for means in sums.means])
        doubt = _STUDENT_95 * excesses.std(axis=0, ddof=1) / np.sqrt(REPLICATES)
        binding = (self.point.excess + doubt > 0) | objective.equality
        return float((doubt * binding / self.ranges).max())

    def violation(self, point: Point) -> float:
        """The worst violation of a constraint at a point of any grid, relative to its range."""
        return float(np.max(self.trial.objective.violations(point.excess) / self.ranges, initial=0))

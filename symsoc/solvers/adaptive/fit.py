"""One rung of the ladder: the best control of one family, on one grid and one fixed sample."""

import dataclasses
from collections.abc import Callable
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.errors import SolveError
from symsoc.policies.policy import Spread
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.budget import Budget
from symsoc.solvers.adaptive.quasi_newton import Minimum, QuasiNewton, Unbounded
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.penalties import compliances, natural_penalties
from symsoc.solvers.trial import Trial

REPLICATES = 8
_STUDENT_95 = 2.365  # two-sided, for 8 replicates
_MOST_ITERATIONS = 1500
_MOST_RAISES = 12  # of a penalty, tenfold each


class Breakdown(Exception):
    """This rung has no answer. A finer one may; if none has, `error` is what the user is told."""

    def __init__(self, error: Callable[[], SolveError], diverged: bool = False) -> None:
        self.error, self.diverged = error, diverged


class Fit:
    def __init__(self, trial: Trial, weights: Array, noise: Noise, spread: Spread, budget: Budget) -> None:
        self.trial, self.weights, self.noise, self.spread, self.budget = trial, weights, noise, spread, budget
        self.remaining, self.latest = np.inf, weights  # `latest` follows the iterations, for an early end
        self.duals: Duals = trial.objective.duals
        self.point = trial(weights, noise)
        if not np.isfinite(self.point.value + self.point.gradient.sum()):
            what = f"The paths diverge even on {trial.grid.steps:,} steps"
            raise Breakdown(lambda: divergence(trial.paths, trial.rows(weights), noise, what, ""), diverged=True)
        self.metric = trial.family.metric(trial.times, weights, noise.paths)
        self.curvature = measure_curvature(trial, weights, noise, self.point)
        self._steps = self.curvature.steps(trial)
        self._mass = trial.mass[:, None] / trial.grid.times[-1]
        self.least_size = 1e-9 * self.curvature.units.max() or 1e-300
        self._charged = 0.0
        self.point = self._smoothed(weights, self.point)
        curved = trial.paths.source.projects and bool(trial.paths.instance.model.control_set)
        self.optimiser = QuasiNewton(self._newton, trial.project, self.norm, self._size, curved)

    def _newton(self, gradient: Array) -> Array:
        return self._steps * self.metric.solve(gradient)

    def norm(self, change: Array) -> float:
        """The root mean square of the change in the control, along the paths."""
        return float(np.sqrt(abs(np.vdot(change * self._mass, self.metric.apply(change)))))

    def _size(self, weights: Array) -> float:
        return max(self.norm(weights), self.least_size)

    @property
    def energy(self) -> float:
        """Twice what the cost would rise by if the control were wrong by its own size."""
        return abs(float(np.vdot(self.weights / self._steps, self.metric.apply(self.weights))))

    def _smoothed(self, weights: Array, point: Point) -> Point:
        pull = self.metric.roughness(weights)
        if pull is None:
            return point
        pull = pull / self._steps
        return point._replace(value=point.value + float(np.vdot(weights, pull)) / 2, gradient=point.gradient + pull)

    def evaluate(self, weights: Array, noise: Noise | None = None) -> Point:
        done = self.trial.paths.work_done
        self.budget.spend(done - self._charged + 300 * weights.size)
        self._charged = done
        return self._smoothed(weights, self.trial(weights, noise or self.noise))

    def controller(self) -> Controller:
        return self.trial.controller(self.weights)

    def solve(self, accuracy: float, feasibility: float, report: Callable[[Array, Point, float], None]) -> "Fit":
        def minimise() -> Minimum:
            return self.optimiser.minimise(self.evaluate, self.weights, self.point, accuracy, _MOST_ITERATIONS, report)

        try:
            with np.errstate(all="ignore"):
                if self.trial.objective.constraints:
                    self._method_of_multipliers(minimise, accuracy, feasibility)
                else:
                    self.weights, self.point, self.remaining = minimise()
        except Unbounded as runaway:
            raise self._unbounded(runaway.args[0]) from None
        return self

    def _method_of_multipliers(self, minimise: Callable[[], Minimum], accuracy: float, feasibility: float) -> None:
        objective = self.trial.objective
        compliance = self._compliance()
        raises, before = np.zeros(len(compliance)), np.full(len(compliance), np.inf)
        start = np.abs(self.point.excess).max(axis=0)
        last_move = np.inf
        for round_number in range(60):
            unset = objective.penalties == 0
            objective.penalties[unset] = 5 * natural_penalties(compliance)[unset]
            self.point = self.evaluate(self.weights)
            try:
                found = minimise()
            except Unbounded:  # the constraints may be all that bounds the cost
                if raises.max() >= _MOST_RAISES / 2:
                    raise
                self._raise_penalties(np.ones(len(raises), bool), start, 100)
                raises += 2
                continue
            move = self.norm(found.weights - self.weights) / self._size(found.weights)
            self.weights, self.point = found.weights, found.point
            if unset.any() or round_number % 4 == 0:
                compliance = self._compliance()
            excess, multipliers = self.point.excess, objective.updated(self.point.excess)
            active = (multipliers != 0) | objective.equality
            violation = np.where(active, np.abs(excess), np.maximum(excess, 0)).max(axis=0)
            applies = np.where(objective.shares > 0, excess, np.nan)
            covered = np.nanmax(applies, axis=0) - np.nanmin(applies, axis=0)
            self.ranges = np.max([covered, 0.03 * np.sqrt(compliance * self.energy), 1e-6 * start + 1e-300], axis=0)
            unmet = violation > feasibility * self.ranges
            self.duals = dataclasses.replace(objective.duals, multipliers=multipliers)
            self.remaining = found.remaining + move * bool(active.any())
            if not unmet.any() and (not active.any() or (round_number and (move <= 3 * accuracy or move > last_move / 1.5))):
                self.remaining = found.remaining + move * bool(active.any()) * (1 if move < last_move / 2 else 3)
                return
            objective.multipliers[:] = multipliers
            slow = unmet & (violation > before / 3) & ((objective.penalties > 0) | (compliance == 0))
            raises += slow
            if raises.max() > _MOST_RAISES:
                break
            if slow.any():
                self._raise_penalties(slow, violation, 10)
            before, last_move = violation, move if round_number else np.inf
        raise self._infeasible(int(np.argmax(violation / self.ranges)), violation)

    def _compliance(self) -> Array:
        return compliances(self.trial, self.weights, self.noise, self._newton)

    def _raise_penalties(self, which: Array, excess: Array, factor: float) -> None:
        penalties = self.trial.objective.penalties
        fallback = (abs(self.point.cost) or 1) / np.where(excess > 0, excess, 1) ** 2
        penalties[which] = np.where(penalties > 0, factor * penalties, fallback)[which]
        self.optimiser.pairs.clear()

    def _infeasible(self, j: int, violation: Array) -> Breakdown:
        objective = self.trial.objective
        row = int(np.argmax(np.abs(self.point.excess[:, j]) if objective.equality[j] else self.point.excess[:, j]))
        time = self.trial.grid.times[min(row + 1, self.trial.grid.steps)]
        message = (
            f"The constraints cannot be met: {objective.constraints[j].relation} is still off by {violation[j]:.3g} at "
            f"t = {time:g}, however hard it is enforced. Loosen it, widen the bounds, lengthen the horizon or, if the "
            "problem is not convex, pass a `guess` that meets it."
        )
        return Breakdown(lambda: SolveError(message))

    def _unbounded(self, weights: Array) -> Breakdown:
        trial = self.trial
        model, family = trial.paths.instance.model, trial.family
        row, column = np.unravel_index(np.argmax(np.abs(weights)), weights.shape)
        name = f"the control {model.shown(model.controls[family.groups[column]])}" if family.groups_are_controls else "a coefficient"
        message = (
            f"The cost is unbounded below: it keeps falling as {name} runs away ({weights[row, column]:.3g} at "
            f"t = {trial.times[row]:g}). Check the cost's sign, since it is minimised; or add a running cost or `bounds`."
        )
        return Breakdown(lambda: SolveError(message))

    @cached_property
    def sampling_error(self) -> float:
        """A 95% bound on the relative error that comes from the sample, from how the replicates disagree."""
        sums, trial = self.point.sums, self.trial
        if len(sums.cost) == 1:
            return 0.0
        with np.errstate(all="ignore"):
            if trial.objective.count:  # a replicate's own means change the prices, so each is solved by itself
                shifts = np.array([self._replicate(r) for r in range(REPLICATES)])
            else:
                free = self.optimiser.free_weights(self.weights, self.point.gradient)
                slopes = sums.gradient - sums.gradient.mean(axis=0)
                if self.norm(self._newton(trial.gathered(slopes[0]))) < 1e-9 * self._size(self.weights):
                    return 0.0  # antithetic paths are exact for a linear problem
                shifts = np.array([self.optimiser.inverse(trial.gathered(slope), free, least_scale=1) for slope in slopes])
            variance = sum(self.norm(shift) ** 2 for shift in shifts - shifts.mean(axis=0)) / (REPLICATES - 1)
        return _STUDENT_95 * float(np.sqrt(variance / REPLICATES)) / self._size(self.weights)

    def _replicate(self, number: int) -> Array:
        noise = Noise(self.noise.key, self.noise.paths // REPLICATES, 1, number)
        pairs = self.optimiser.pairs
        self.optimiser.pairs = list(pairs)
        try:
            return self.optimiser.minimise(
                lambda x: self.evaluate(x, noise), self.weights, self.evaluate(self.weights, noise), 1e-6, 5
            ).weights
        except Unbounded:
            return 2 * self.weights * (-1) ** number
        finally:
            self.optimiser.pairs = pairs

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

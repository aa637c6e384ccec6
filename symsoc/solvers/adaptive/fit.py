"""One rung of the ladder: the best control of one family, on one grid and one fixed sample."""

import copy
import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.errors import SolveError
from symsoc.policies.policy import Rigid, Spread
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.budget import Budget
from symsoc.solvers.adaptive.kinks import Kinks
from symsoc.solvers.adaptive.multipliers import Infeasible, Multipliers
from symsoc.solvers.adaptive.quasi_newton import Minimum, QuasiNewton, Unbounded
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.trial import Trial

REPLICATES = 8
_ROUGH = 50  # a solve of at most this many iterations is only a step on the way, and need not meet the constraints
_STUDENT_95 = 2.365  # two-sided, for 8 replicates


class Breakdown(Exception):
    """This rung has no answer. A finer one may; if none has, `error` is what the user is told."""

    def __init__(self, error: Callable[[], SolveError], diverged: bool = False) -> None:
        self.error, self.diverged = error, diverged


class Fit:
    def __init__(
        self, trial: Trial, weights: Array, noise: Noise, spread: Spread, budget: Budget, rigid: bool = False
    ) -> None:
        """`rigid`: only add functions of time to the control."""
        self.trial, self.weights, self.noise, self.spread, self.budget = trial, weights, noise, spread, budget
        self.first_value = np.inf
        self.remaining, self.latest = np.inf, weights  # `latest` follows the iterations, for an early end
        self.duals: Duals = trial.objective.duals
        self._charged = trial.paths.work_done
        self.point = trial(weights, noise)
        if not self.point.is_finite:
            what = f"The paths diverge even on {trial.grid.steps:,} steps"
            raise Breakdown(lambda: divergence(trial.paths, trial.rows(weights), noise, what, ""), diverged=True)
        self.metric = trial.family.metric(trial.times, weights)
        self._rigid = Rigid(trial.family) if rigid else None
        self._scatter = float(np.std(self.point.sums.cost))
        with trial.objective.unpenalised():
            self.curvature = measure_curvature(trial, weights, noise, self.point)
        self.guard: Callable[[Point], Point] = lambda point: point
        self._steps = self.curvature.steps(trial)
        self._mass = trial.mass[:, None] / trial.grid.times[-1]
        self.least_size = 1e-9 * self.curvature.units.max() or 1e-300
        self.point = self._smoothed(weights, self.point)
        curved = trial.paths.source.projects and bool(trial.paths.instance.model.control_set)
        self.optimiser = QuasiNewton(self.newton, trial.project, self.norm, self.size, curved)
        self.optimiser.overrated = None if curved else self.curvature.overrated
        if kinks := Kinks.of(trial, weights, self.curvature.units.max()):
            self.optimiser.project, self.optimiser.hop = kinks.project, kinks.hop
            self.weights = kinks.project(weights)
            self.point = trial(self.weights, noise)

    def newton(self, gradient: Array) -> Array:
        return self._steps * (self._rigid or self.metric).solve(gradient)

    def norm(self, change: Array) -> float:
        """The root mean square of the change in the control, along the paths."""
        return math.sqrt(abs(np.vdot(change * self._mass, self.metric.apply(change))))

    def size(self, weights: Array) -> float:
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

    def _run(self, weights: Array, noise: Noise) -> Point:
        self.budget.spend(300 * weights.size)
        point = self._smoothed(weights, self.trial(weights, noise))
        done = self.trial.paths.work_done
        self.budget.work += done - self._charged  # with all that measuring has taken since the last call
        self._charged = done
        return point

    def revalue(self) -> None:
        """After the multipliers have changed, and with them how much the replicates disagree."""
        self.point = self._run(self.weights, self.noise)
        self._scatter = max(self._scatter, float(np.std(self.trial.objective.replicate_values(self.point))))

    def evaluate(self, weights: Array, noise: Noise | None = None) -> Point:
        point = self._run(weights, noise or self.noise)
        if self.trial.paths.source.has_baseline and len(point.sums.cost) > 1:
            # A wild control can win on the luck of one path of a fixed sample. Such a gain shows in one replicate only.
            values = self.trial.objective.replicate_values(point)
            allowed = 10 * self._scatter + abs(point.value - self.point.value) / 2 + 1e-2 * self.energy
            if not np.std(values) <= allowed:
                return point._replace(value=np.inf)
        return self.guard(point)

    @cached_property
    def controller(self) -> Controller:
        """Once solved."""
        return self.trial.controller(self.weights)

    def solve(
        self, accuracy: float, feasibility: float, most: int, report: Callable[[Array, Point, float], None]
    ) -> "Fit":
        self.first_value = self.point.value

        def minimise() -> Minimum:
            return self.optimiser.minimise(self.evaluate, self.weights, self.point, accuracy, most, report)

        try:
            with np.errstate(all="ignore"):
                if self.trial.objective.constraints:
                    method = Multipliers(self)
                    self.remaining = (
                        method.run(minimise, accuracy, feasibility) if most > _ROUGH else method.sketch(minimise)
                    )
                    self.duals, self.ranges = method.duals, method.ranges
                else:
                    self.weights, self.point, self.remaining = minimise()
        except Unbounded as runaway:
            raise self.unbounded(runaway.args[0]) from None
        except Infeasible as failure:
            raise self._infeasible(*failure.args) from None
        return self

    def _infeasible(self, j: int, violation: float) -> Breakdown:
        objective = self.trial.objective
        row = int(np.argmax(objective.violations(self.point.excess)[:, j]))
        time = self.trial.grid.times[min(row + 1, self.trial.grid.steps)]
        message = (
            f"The constraints cannot be met: {objective.constraints[j].relation} is still off by {violation:.3g} at "
            f"t = {time:g}, however hard it is enforced. Loosen it, widen the bounds, lengthen the horizon or, if the "
            "problem is not convex, pass a `guess` that meets it."
        )
        return Breakdown(lambda: SolveError(message))

    def unbounded(self, weights: Array) -> Breakdown:
        trial = self.trial
        model, family = trial.paths.instance.model, trial.family
        row, column = np.unravel_index(np.argmax(np.abs(weights)), weights.shape)
        name = (
            f"the control {model.shown(model.controls[family.groups[column]])}"
            if family.groups_are_controls
            else "a coefficient"
        )
        message = (
            f"The cost is unbounded below: it keeps falling as {name} runs away ({weights[row, column]:.3g} at "
            f"t = {trial.times[row]:g}). Check the cost's sign, since it is minimised; or add a running cost "
            "or `bounds`."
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
                if self.norm(self.newton(trial.gathered(slopes[0]))) < 1e-9 * self.size(self.weights):
                    return 0.0  # antithetic paths are exact for a linear problem
                shifts = np.array(
                    [self.optimiser.inverse(trial.gathered(slope), free, least_scale=1) for slope in slopes]
                )
                if trial.knots is not None:  # the preconditioner is rough on a mesh, so one true product scales it
                    change = self.evaluate(self.weights + shifts[0] / 8).gradient - self.point.gradient
                    ratio = np.vdot(shifts[0], trial.gathered(slopes[0])) / (8 * np.vdot(shifts[0], change))
                    shifts *= ratio if 0.05 < ratio < 20 else 1
            shifts -= shifts.mean(axis=0)
            weighted = np.array([self.metric.apply(shift) * self._mass for shift in shifts])
            gram = shifts.reshape(REPLICATES, -1) @ weighted.reshape(REPLICATES, -1).T
        spread = np.trace(gram)
        if not spread > 0:
            return 0.0 if spread == 0 else np.inf
        # An error that is spread over several directions varies less than Student's t, which is the case of one.
        factor = 1 + (_STUDENT_95 - 1) * np.linalg.norm(gram / spread)
        return float(factor * np.sqrt(spread / (REPLICATES * (REPLICATES - 1)))) / self.size(self.weights)

    def _replicate(self, number: int) -> Array:
        noise = Noise(self.noise.key, self.noise.paths // REPLICATES, 1, number)
        optimiser = copy.copy(self.optimiser)
        optimiser.hop = None
        try:
            return optimiser.minimise(
                lambda x: self.evaluate(x, noise), self.weights, self.evaluate(self.weights, noise), 1e-6, 5
            ).weights
        except Unbounded:
            return 2 * self.weights * (-1) ** number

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

    @property
    def switching_error(self) -> float:
        """An open-loop control that leaps within a step may be on the wrong side for half of it, on any grid."""
        weights, grid = self.weights, self.trial.grid
        if not self.trial.family.law.plain or grid.steps < 2:
            return 0.0
        leaps = np.abs(weights[1:] - weights[:-1])
        leaps[(grid.breaks[1:-1] << grid.halvings) - 1] = 0
        leaps *= leaps > max(0.3, 8 / grid.steps) * (weights.max(axis=0) - weights.min(axis=0))
        return float(np.sqrt(np.vdot(leaps * self._mass[1:], leaps) / 2)) / self.size(weights)

    def violation(self, point: Point) -> float:
        """The worst violation of a constraint at a point of any grid, relative to its range."""
        return float(np.max(self.trial.objective.violations(point.excess) / self.ranges, initial=0))

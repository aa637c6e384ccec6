"""The paper's stochastic gradient descent."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.law import Law
from symsoc.errors import SolveError
from symsoc.estimates.extrapolation import STRAYS
from symsoc.model import reading
from symsoc.model.features import PATH_GRADIENTS
from symsoc.policies.policy import Metric, Spread
from symsoc.runtime.divergence import divergence
from symsoc.runtime.kernel import Kernel, path_kernel
from symsoc.runtime.noise import CHOICES, PILOT, TRAINING, Noise, stream
from symsoc.runtime.paths import Paths
from symsoc.schemes.euler import EULER
from symsoc.schemes.paper import PAPER
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.multipliers import Multipliers
from symsoc.solvers.optimiser.breakdown import unbounded
from symsoc.solvers.outcome import Outcome
from symsoc.solvers.paper.descent import Descent
from symsoc.solvers.solver import USUAL_STEPS, Request, Solver
from symsoc.solvers.starting import first_weights, scout
from symsoc.solvers.trial import Trial
from symsoc.system.time_grid import TimeGrid

_ROUNDS = 400  # in which means and multipliers are brought up to date
_SHAKE = 0.005  # the variance that noise may give the weights, in squared units
_STILL, _PUSH = 1e-9, 1e-2  # in units
_RETRIES = 4  # at a tenth of the rate, if a rate that we chose diverges


@dataclass(frozen=True)
class SGD(Solver):
    """The scheme (3.33)-(3.35), averaged over `batch` paths, on 50 steps unless `solve` is given `steps`.

    rate: a number, for a constant rate and the last iterate; a function of the iteration, which counts from 0; or
    None, for a rate that is measured from the problem, decays, and averages the second half of the iterates.
    On a Surface, an iteration is `batch` samples from every mesh point.
    """

    iterations: Any
    rate: float | Callable[[Any], Any] | None = None
    batch: Any = 1
    supports = PATH_GRADIENTS

    def __post_init__(self) -> None:
        object.__setattr__(self, "iterations", reading.count(self.iterations, "iterations"))
        object.__setattr__(self, "batch", reading.count(self.batch, "batch"))
        limits.require_at_most(self.iterations * self.batch, 10**14, "paths in all", "Use fewer `iterations`.")
        if self.rate is not None and not callable(self.rate):
            object.__setattr__(self, "rate", reading.positive(self.rate, "rate"))

    @property
    def is_literal(self) -> bool:
        return self.rate is not None

    def kernel(self, request: Request, law: Law) -> Kernel:
        system = request.instance.system
        # The paper's adjoint has no term for the policy's own slope, nor for means.
        scheme = PAPER if law.holds_controls and not system.means else EULER
        on_mesh = law.holds_controls and law.feedback
        return path_kernel(system, scheme, law, single=self.batch == 1 and not on_mesh, descends=True)

    def run(self, request: Request, supplied: Array | None = None) -> Outcome:
        """`supplied`: normals to use in place of the kernel's own, (iterations, batch, steps * noises)."""
        instance = request.instance
        grid = TimeGrid.over(
            instance.horizon, request.steps or USUAL_STEPS, instance.breaks, exactly=bool(request.steps)
        )

        def make_trial(spread: Spread) -> Trial:
            family = request.family(spread)
            return Trial(family, Paths(self.kernel(request, family.law), instance, grid, family.law, request.resources))

        trial = make_trial(scout(request, make_trial))
        weights = first_weights(request, trial)
        noise = Noise(stream(request.seed, TRAINING), self.batch, supplied=supplied, from_mesh=bool(trial.family.mesh))
        if trial.family.mesh:
            trial.paths.use_mesh(trial.family.mesh)
        tuning = _Tuning(request, trial, weights, self.batch) if self.rate is None or instance.system.means else None
        if self.rate is not None:
            scales = 1 / (self.batch * trial.mass[:, None]) if trial.family.scheduled else np.array(1 / self.batch)
            descent = Descent(request, trial, weights, noise, scales, self.iterations, self.iterations)
            return self._descend(descent, tuning, self.rate, 0.0)
        assert tuning
        if not request.guess and (pushed := tuning.off_a_standstill(weights, request.seed)) is not weights:
            weights, tuning = pushed, _Tuning(request, trial, pushed, self.batch)
        for attempt in range(_RETRIES + 1):
            descent = Descent(
                request, trial, weights, noise, tuning.scales / self.batch, self.iterations, self.iterations // 2
            )
            try:
                rate = tuning.rate / 10**attempt
                return self._descend(descent, tuning, rate, rate / 30)
            except SolveError:
                if descent.falls_without_end:
                    raise unbounded(trial, descent.weights).error() from None
                if attempt == _RETRIES:
                    raise
        raise AssertionError

    def _descend(self, descent: Descent, tuning: "_Tuning | None", rate: Any, decay: float) -> Outcome:
        trial = descent.trial
        objective = trial.objective
        rounds = min(_ROUNDS, self.iterations) if objective.count else 1
        if tuning and objective.count:
            tuning.start_means(descent.weights)
        for number in range(1, rounds + 1):
            descent.advance(self.iterations * number // rounds, rate, decay)
            if tuning and number < rounds:
                tuning.follow_means(descent.weights, number, self.iterations * self.batch // rounds)
        descent.require_settled()
        outcome = descent.outcome()
        return tuning.judged(outcome) if tuning else outcome


class _Tuning:
    """Step sizes and penalties, measured on a pilot sample at the starting weights."""

    def __init__(self, request: Request, trial: Trial, weights: Array, batch: int) -> None:
        self.trial, mesh, random = trial, trial.family.mesh, request.instance.model.is_random
        self.noise = noise = Noise(stream(request.seed, PILOT, 1), 512 if random else 1)
        point = trial(weights, noise)
        if not point.is_finite:
            raise divergence(
                trial.paths, weights, noise, "The first iteration diverged", "Use more `steps`, or a `guess`."
            )
        self._outside = 2 * point.outside
        steps, metric = np.ones(1), Metric()
        if trial.objective.constraints:
            steps = measure_curvature(trial, weights, noise, point).steps(trial)
            metric = trial.family.metric(trial.times, weights)
        self.multipliers = Multipliers(trial, weights, noise, lambda slope: steps * metric.solve(slope))
        if mesh:
            noise = dataclasses.replace(noise, paths=16 if random else 1, from_mesh=True)

        trial = trial.variant(frozen=True)  # as the descent sees it
        point = trial(weights, noise)._replace(value=point.value)
        curvature = measure_curvature(trial, weights, noise, point, pointwise=bool(mesh))
        self.scales = curvature.steps(trial) / trial.family.sizes**2
        units = np.where(curvature.units > 0, curvature.units, 1)[trial.family.groups] / trial.family.sizes
        slopes = np.bincount(trial.family.groups, np.abs(point.gradient * self.scales / units).max(axis=0))
        self._standstill = (slopes < _STILL)[trial.family.groups] * trial.family.offsets * units
        self.rate = 0.7 / self._largest_eigenvalue(request, trial, weights, noise, units)
        # Noise should shake the weights by only a small part of a unit.
        few = [
            trial(weights, dataclasses.replace(noise, paths=1, iteration=1000 + i)).gradient for i in range(16 * random)
        ]
        shake = np.var(np.array(few) * self.scales / units, axis=0) / batch if few else np.zeros(1)
        if mesh:  # its points are separate problems, and a few at the edge may be far noisier than the rest
            self.scales /= np.maximum(self.rate * shake.mean(axis=0) / _SHAKE, 1)
        else:
            self.rate /= max(self.rate * shake.mean() / _SHAKE, 1)

    def _largest_eigenvalue(self, request: Request, trial: Trial, weights: Array, noise: Noise, units: Array) -> float:
        """Of the scaled Hessian, by power iteration on differences of gradients."""
        root = np.sqrt(self.scales)
        base = trial(weights, noise).gradient
        vector = 1 + np.random.default_rng(stream(request.seed, CHOICES)).normal(size=weights.shape)
        largest = 1.0
        for _ in range(6):
            size = 1e-4 / np.abs(vector * root / units).max()
            moved = trial.project(weights + size * vector * root)
            vector, change = root * (trial(moved, noise).gradient - base), np.linalg.norm((moved - weights) / root)
            if not (change > 0 and 0 < np.linalg.norm(vector) < np.inf):
                break
            largest = max(largest, float(np.linalg.norm(vector) / change))
        return largest

    def off_a_standstill(self, weights: Array, seed: int) -> Array:
        """A start where a control has no slope may be a saddle or a kink, which noise alone may never leave."""
        push = np.random.default_rng(stream(seed, CHOICES)).normal(size=weights.shape[1]) / 2 + 1
        return self.trial.project(weights + _PUSH * self._standstill * push) if self._standstill.any() else weights

    def judged(self, outcome: Outcome) -> Outcome:
        """SGD has no stopping test, but a control that plainly breaks a constraint must not pass in silence."""
        noise = dataclasses.replace(self.noise, paths=1 if self.noise.paths == 1 else 1 << 14)
        point = self.trial(outcome.controller.rows, noise, backward=False)
        if point.outside > self._outside + STRAYS:
            raise SolveError("The descent left where the cost is defined. Lower the `rate`, or use Adaptive().")
        violation, relation = self.multipliers.worst_violation(point.excess)
        why = f"{relation} is off by {violation:.0%} of its range. Use more iterations, or Adaptive()."
        return dataclasses.replace(outcome, converged=False, shortfall=why) if violation > 0.1 else outcome

    def start_means(self, weights: Array) -> None:
        self.multipliers.restart()
        self.trial(weights, self.noise, backward=False)

    def follow_means(self, weights: Array, number: int, effort: int) -> None:
        """Means come from paths of their own: a batch's own mean would bias its gradient."""
        paths = self.trial.paths
        count = max(effort // 4, 1024) if self.noise.paths > 1 else 1
        sums = paths.sample(weights, Noise(self.noise.key, count, iteration=number), backward=False)
        self.multipliers.follow(sums)

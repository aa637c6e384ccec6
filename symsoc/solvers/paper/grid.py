"""The paper's grid solver."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import Law
from symsoc.control.mesh import Mesh
from symsoc.errors import ProblemError
from symsoc.kernels.grid import grid_spec
from symsoc.model import reading
from symsoc.model.features import Feature
from symsoc.policies.open_loop import OpenLoop
from symsoc.policies.policy import Spread
from symsoc.policies.surface import MeshValues, Surface, choose_mesh, read_points
from symsoc.runtime.kernel import Kernel, make_kernel
from symsoc.runtime.mesh_paths import MeshPaths
from symsoc.runtime.noise import TRAINING, Noise, stream
from symsoc.runtime.progress import Progress
from symsoc.schemes.grid import LANES
from symsoc.solvers.adaptive.solver import Adaptive
from symsoc.solvers.check import Claim, Verdict, check, judged
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.paper import fixed_point
from symsoc.solvers.paper.descent import Descent
from symsoc.solvers.solver import USUAL_STEPS, Request, Solver
from symsoc.solvers.starting import first_weights, scout
from symsoc.solvers.trial import Trial
from symsoc.system.time_grid import TimeGrid

# Points a side on 50 steps, for an open loop or a surface, by the number of states.
# Interpolation errors add up, so more steps get more points.
_USUAL_POINTS = {False: {1: 65, 2: 33, 3: 15}, True: {1: 201, 2: 41, 3: 15}}
_MOST_ITERATIONS, _MOST_ITERATIONS_A_STEP = 2000, 100
_MOST_MESHES = 6
_ROUGH = 3e-2
_TOLERANCE = 0.015  # of the gain: 2%, less what a rival may itself fall short by
_LEAST_OF_GAIN, _LEAST_OF_COST = 0.03, 1e-4
_MOST_HALVINGS = 2  # of the steps, if the check fails
_RIVAL_TOLERANCE, _RIVAL_WORK = 1e-2, 2e11  # of the adaptive search that tells what finer ones reach


@dataclass(frozen=True)
class Grid(Solver):
    """The scheme (3.21) with the iteration (3.24), for 1 to 3 states, on 50 steps, or more if they fail the check.

    points: L, the mesh points along each state.  samples: M, or None for Gauss-Hermite quadrature.  paths: Q.
    iterations, rate: K and r. With None, they are found: the iteration stops when it has converged.
    domain: state → (low, high). States that are left out follow the paths.
    """

    points: Any = None
    samples: Any = None
    paths: Any = 1000
    iterations: Any = None
    rate: Any = None
    domain: Any = None
    # With means or random parameters, Y and Z are no functions of (t, x).
    supports = frozenset({Feature.NOISE, Feature.RANDOM_VARIABLES, Feature.CONTROL_SET, Feature.NONLINEARITY})
    policies = (OpenLoop, Surface)

    def __post_init__(self) -> None:
        object.__setattr__(self, "paths", reading.count(self.paths, "paths"))
        for name, read in (("samples", reading.count), ("iterations", reading.count), ("rate", reading.positive)):
            if getattr(self, name) is not None:
                object.__setattr__(self, name, read(getattr(self, name), name))

    @property
    def is_literal(self) -> bool:
        return self.rate is not None

    def kernel(self, request: Request, law: Law) -> Kernel:
        instance = request.instance
        return make_kernel(instance.system, ("grid", law.raw), lambda: grid_spec(instance.system, law))

    def _setting(self, request: Request, name: str) -> Any:
        own, other = getattr(self, name), getattr(request.policy, name, None)
        if own is not None and other is not None:
            raise ProblemError(
                f"`{name}` is given to both Grid and Surface, which share one mesh. Give it to one of them."
            )
        return other if own is None else own

    def run(self, request: Request, supplied: tuple[Array, Array] | None = None) -> Outcome:
        """`supplied`: normals for the paths (K, Q, N * k) and for the samples (K * N, M, k), in place of our own."""
        if self.rate is not None and self.iterations is not None:
            return self._solve(request, USUAL_STEPS, supplied)[0]
        outcome, gain = self._solve(request, USUAL_STEPS, supplied)
        verdict = _check(request, outcome, gain)
        for halvings in range(1, _MOST_HALVINGS + 1):
            if (
                not (outcome.converged and verdict.failures)
                or verdict.is_final
                or (request.steps and not verdict.rival)
            ):
                break
            request.guess = verdict.rival or request.guess
            finer, gain = self._solve(request, USUAL_STEPS << halvings, supplied)
            later = _check(request, finer, gain)
            saved = verdict.assessment.estimate.cost - later.assessment.estimate.cost
            if not later.failures or saved > 0:
                outcome, verdict = finer, later
            if not saved > _TOLERANCE * gain:
                break
        why = "Grid was not within 2% of the best; Adaptive() may be." * bool(verdict.failures)
        return judged(request, outcome, verdict, outcome.shortfall or why)

    def _solve(self, request: Request, steps: int, supplied: tuple[Array, Array] | None) -> tuple[Outcome, float]:
        """With what it saves over the control that does nothing."""
        meshing = _Meshing(self, request, steps, self._setting(request, "points"), self._setting(request, "domain"))
        outcome = self._on(meshing, supplied)
        if outcome.converged is None:
            return outcome, math.nan
        trial = meshing.trial(None)
        assert isinstance(trial.paths, MeshPaths)
        idle, own = first_weights(dataclasses.replace(request, guess=None), trial), trial.carried(outcome.controller)
        idle_cost, cost = (trial.paths.costs_only(weights, meshing.noise) for weights in (idle, own))
        gain, size = abs(np.nan_to_num(idle_cost - cost, nan=np.inf)), request.instance.magnitude(cost)
        # A start that blows up must not make the test lax, nor one that is optimal make it endless.
        stake = min(gain, max(size, _LEAST_OF_GAIN * gain * (gain < size / _LEAST_OF_COST)))
        return outcome, max(stake, _LEAST_OF_COST * size)

    def _on(self, meshing: "_Meshing", supplied: tuple[Array, Array] | None) -> Outcome:
        request = meshing.request
        if self.rate is None:
            return meshing.settle(self.samples, self.iterations)
        if not meshing.is_fixed:  # the mesh must cover the whole way from the start to the answer
            start = meshing.mesh
            meshing.settle(None, None)
            meshing.mesh = Mesh(
                np.minimum(start.low, meshing.mesh.low), np.maximum(start.high, meshing.mesh.high), start.shape
            )
        return self._iterate(request, meshing.trial(self.samples), supplied)

    def _iterate(self, request: Request, trial: Trial, supplied: tuple[Array, Array] | None) -> Outcome:
        """(3.24) as the paper has it: a constant rate, and fresh samples in every iteration."""
        paths = trial.paths
        assert isinstance(paths, MeshPaths)
        noise = Noise(stream(request.seed, TRAINING), self.paths, supplied=None if supplied is None else supplied[0])
        if supplied is not None:
            paths.supply(supplied[1], np.full(self.samples, 1 / self.samples), each_step=True)
        scales = 1 / (trial.mass[:, None] * (1 if request.policy.feedback else self.paths))
        most = self.iterations or 50 * _MOST_ITERATIONS
        descent = Descent(request, trial, first_weights(request, trial), noise, scales, most, most)
        converged, last = None, np.zeros(1)
        while descent.done < most and not converged:
            before = descent.weights.copy()
            descent.advance(self.iterations or min(max(2 * descent.done, 16), descent.done + 512, most), self.rate)
            if self.iterations is None:  # done when it stands still, or only wanders with the noise
                move = descent.weights - before
                still = np.linalg.norm(move) <= fixed_point.TOLERANCE * np.linalg.norm(descent.weights)
                converged, last = (
                    bool(still or np.sum(move * last) < 0 < np.linalg.norm(last) - np.linalg.norm(move) / 2),
                    move,
                )
        descent.require_settled()
        return descent.outcome(converged=converged, adjoint=paths.adjoint(), shortfall=_shortfall(converged, most))


def _check(request: Request, outcome: Outcome, gain: float) -> Verdict:
    """Grid is first order, so it claims no cost: only that finer steps and meshes gain no more than 2%."""

    def seek(own: Controller, *_: object) -> Controller:
        policy = Surface() if request.policy.feedback else request.policy
        finer = dataclasses.replace(request, policy=policy, steps=None, guess=own, progress=Progress(False, ""))
        return Adaptive(_RIVAL_TOLERANCE).run(finer, _RIVAL_WORK).controller

    claim = Claim(outcome.controller, len(outcome.times) - 1, math.nan, _TOLERANCE * gain, gain, _TOLERANCE)
    return check(request, claim, seek if outcome.converged else None)


def _shortfall(converged: bool | None, most: int) -> str:
    return f"The grid iteration had not converged after {most:,} iterations." if converged is False else ""


class _Meshing:
    """Solves on a mesh that follows the paths, as the control changes them."""

    def __init__(self, solver: Grid, request: Request, steps: int, points: Any, domain: Any) -> None:
        self.solver, self.request, self.domain = solver, request, domain
        instance, states = request.instance, request.instance.system.states
        self.grid = TimeGrid.over(
            instance.horizon, request.steps or steps, instance.breaks, exactly=bool(request.steps)
        )
        usual = (
            int(
                (_USUAL_POINTS[request.policy.feedback][states] - 1)
                * max(self.grid.steps / USUAL_STEPS, 0.25) ** (0.5 / states)
            )
            + 1
        )
        self.shape = (usual,) * states if points is None else read_points(instance, points)
        self.is_fixed = domain is not None and (not hasattr(domain, "items") or len(domain) == states)
        paths = -(-solver.paths // LANES) * LANES if instance.model.is_random else 1
        self.noise = Noise(stream(request.seed, TRAINING), paths, replicates=int(paths > 1))
        self.spread = scout(request, self._trial_for)
        trial = self._trial_for(self.spread)
        if not self.is_fixed and not request.policy.feedback:
            self._trial_for(trial.spread(first_weights(request, trial), self.noise))

    def _trial_for(self, spread: Spread) -> Trial:
        self.spread, self.mesh = spread, choose_mesh(self.request.instance, spread, self.shape, self.domain, wide=True)
        return self.trial(None)

    def trial(self, samples: int | None) -> Trial:
        request, instance = self.request, self.request.instance
        on_surface = request.policy.feedback
        family = (
            MeshValues(self.mesh, instance.system.controls, self.spread) if on_surface else request.family(self.spread)
        )
        kernel = self.solver.kernel(request, family.law)
        return Trial(
            family, MeshPaths(kernel, instance, self.grid, family.law, request.resources.threads, self.mesh, samples)
        )

    def settle(self, samples: int | None, iterations: int | None) -> Outcome:
        request = self.request
        entries: list[tuple[int, float, float]] = []

        def report(weights: Array, cost: float, change: float) -> None:
            request.best = lambda: Outcome(
                trial.controller(weights.copy()), self.grid.times, History.thinned(entries), False
            )
            request.progress.show(change if request.policy.feedback else len(entries) / (len(entries) + 20))
            if not request.policy.feedback:
                entries.append((len(entries) + 1, cost, change))

        controller, on_surface = None, request.policy.feedback
        most = iterations or (_MOST_ITERATIONS_A_STEP if on_surface else _MOST_ITERATIONS)
        for attempt in range(_MOST_MESHES):
            trial = self.trial(samples)
            if controller is None:
                start = first_weights(request, trial)
            else:
                start = trial.project(trial.family.fit(controller, trial.times)) if on_surface else controller.rows
            # An open loop's first mesh only has to show where the paths will go.
            rough = not (attempt or on_surface or self.is_fixed)
            with np.errstate(all="ignore"):
                if on_surface:
                    weights, converged = fixed_point.settle_surface(trial, start, self.noise, most, report)
                    change = np.linalg.norm(weights - start) / max(float(np.linalg.norm(weights)), 1e-300)
                    entries.append((attempt + 1, trial(weights, self.noise).cost, change))
                else:
                    settings = most, _ROUGH if rough else fixed_point.TOLERANCE
                    seed = None if request.guess or attempt else request.seed
                    weights, converged = fixed_point.settle_open_loop(trial, start, self.noise, *settings, seed, report)
            controller = trial.controller(weights)
            if self.is_fixed or (self._covers(trial.spread(weights, self.noise)) and not rough):
                break
        assert controller and isinstance(trial.paths, MeshPaths)
        outcome = Outcome(
            controller, self.grid.times, History.thinned(entries), converged, adjoint=trial.paths.adjoint()
        )
        return dataclasses.replace(outcome, shortfall=_shortfall(converged, most))

    def _covers(self, spread: Spread) -> bool:
        """Whether the mesh suits these paths. If not, it is replaced by one that does."""
        old, new = self.mesh, choose_mesh(self.request.instance, spread, self.shape, self.domain, wide=True)
        width = new.high - new.low
        if np.all(
            (old.low <= new.low + 0.1 * width) & (old.high >= new.high - 0.1 * width) & (old.high - old.low < 3 * width)
        ):
            return True
        self.spread, self.mesh = spread, new
        return False

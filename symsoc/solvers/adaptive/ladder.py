"""Adaptive's main loop: solve on a fixed sample, measure each source of error, and refine the largest."""

import logging
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.errors import ProblemError
from symsoc.policies.policy import Spread
from symsoc.results.outcome import History, Outcome
from symsoc.runtime.lagrangian import Point
from symsoc.runtime.noise import CHOICES, TRAINING, Noise, stream
from symsoc.solvers.adaptive.budget import Budget, OutOfBudget
from symsoc.solvers.adaptive.fit import REPLICATES, Breakdown, Fit
from symsoc.solvers.adaptive.rungs import Rungs
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial

_log = logging.getLogger("symsoc")

_MOST_ITERATIONS = 1500
# A feedback starts from the best open-loop control. It then changes where its own paths go, so at first it looks
# again after this many iterations.
_FIRST_ITERATIONS = (3, 10, 40)
_MOST_FAILURES = 3
_MOST_PATHS = 1 << 27


class Errors(NamedTuple):
    """Bounds on the control's relative error, by source."""

    steps: float
    mesh: float
    sampling: float
    optimiser: float

    @property
    def total(self) -> float:
        """What a mesh cannot represent is orthogonal to the errors within it."""
        return math.hypot(self.steps + self.sampling + self.optimiser, self.mesh)


def distance(a: Controller, b: Controller, spread: Spread, least_size: float) -> float:
    """Of b from a, relative to a, in L2 over time and along the paths."""
    if a.law.plain:
        middles, lengths = (a.knots[1:] + a.knots[:-1]) / 2, a.knots[1:] - a.knots[:-1]
        times = (middles + np.multiply.outer([-0.2887, 0.2887], lengths)).ravel()  # Gauss's two points
        weights = np.concatenate([lengths, lengths])[:, None] / (2 * a.horizon)
        own, other = a.rows_at(times), b.rows_at(times)
    else:
        own, other, weights = a(*spread.samples), b(*spread.samples), np.array(1 / len(spread.samples[0]))
    return math.sqrt(np.vdot((own - other) * weights, own - other) / max(np.vdot(own * weights, own), least_size**2, 1e-300))


class Ladder:
    def __init__(self, rungs: Rungs, tolerance: float, budget: Budget) -> None:
        self.rungs, self.request, self.tolerance, self.budget = rungs, rungs.request, tolerance, budget
        self.feedback = self.request.policy.feedback
        self.target = tolerance * (10 if self.feedback else 1)
        system = self.request.instance.system
        paths = (4096 if system.states <= 20 else 512) if self.feedback or system.control_scales_noise else 256
        paths = paths if system.model.is_random else 1
        self.noise = Noise(stream(self.request.seed, TRAINING), paths, REPLICATES)
        self.fits: dict[tuple[int, int], tuple[Fit, Controller]] = {}  # on the present sample, by level and detail
        self.earlier: dict[tuple[int, int], tuple[Fit, Controller]] = {}
        self.history: list[tuple[int, float, float]] = []
        self.accuracy = self._tightest = self.target * (0.1 if self.feedback else 0.04)
        self.estimated = False

    def run(self) -> Outcome:
        try:
            return self._climb(self._explore())
        except OutOfBudget:
            assert self.request.best
            return self.request.best()

    # ---- The first rung ----

    def _explore(self) -> Fit:
        """The best of a few starts, on a grid fine enough to tell."""
        rungs, failures = self.rungs, 0
        rungs.stabilise(self.noise, 1)
        while True:
            try:
                best = self._best_start()
                for most in _FIRST_ITERATIONS if self.feedback else ():
                    rungs.follow(best.trial, best.weights)
                    best = self._solve(0, 1, best, most=most)
                rungs.follow(best.trial, best.weights)
                point = self._on_finer_grid(best, best.controller(), 0, 1)
                doubt = 3 * float(np.std(best.trial.objective.replicate_values(best.point)))
                change = max(abs(self.idle_cost - best.point.cost), 1e-3 * abs(best.point.cost), 1e-3 * best.energy)
                if abs(point.cost - best.point.cost) <= 0.2 * change + doubt or not rungs.refine():
                    return best
            except Breakdown as breakdown:
                failures += not breakdown.diverged
                if failures > _MOST_FAILURES or not rungs.refine():
                    raise breakdown.error() from None

    def _best_start(self) -> Fit:
        """Zero is often a stationary point that is no minimum, so a few seeded disturbances are tried as well."""
        trial = self.rungs.trial(0, 1)
        start = first_weights(self.request, trial)
        first = self._begin(Fit(trial, start, self.noise, self.rungs.spread, self.budget, rigid=self.feedback))
        self.idle_cost = first.point.cost
        family, units = trial.family, first.curvature.units
        newton = np.abs(first.point.gradient * first.curvature.steps(trial))
        still = any(unit and newton[:, family.groups == i].max() < 1e-3 * unit for i, unit in enumerate(units))
        simple = self.request.instance.system.is_linear_quadratic
        tries = 0 if self.request.guess else (1 if simple else 5) if still else 0 if simple or self.feedback else 1
        rng = np.random.default_rng(stream(self.request.seed, CHOICES)) if tries else None
        found, failure = [], None
        for attempt in range(tries + 1):
            try:
                fit = first
                if rng and attempt:
                    phases = np.outer(trial.times / trial.grid.times[-1], np.pi * np.arange(6))
                    waves = np.cos(phases) @ rng.normal(size=(6, len(units))) * units * (0.1, 0.3, 1)[attempt % 3] / 2
                    trial = self.rungs.trial(0, 1)
                    weights = trial.project(start + waves[:, family.groups] * family.offsets)
                    fit = Fit(trial, weights, self.noise, self.rungs.spread, self.budget, rigid=self.feedback)
                found.append(self._finish(fit, 3, _FIRST_ITERATIONS[-1] if self.feedback else _MOST_ITERATIONS))
            except Breakdown as breakdown:
                failure = failure or breakdown
                if not attempt and not still:
                    raise
        if not found:
            assert failure
            raise failure
        # A later start must be clearly better: among equal minima, the plain start's is kept.
        best = min(found, key=lambda fit: fit.point.value + (fit is not found[0]) * (1e-3 * found[0].energy + 1e-9 * abs(fit.point.cost)))
        return best

    # ---- Rungs ----

    @staticmethod
    def _carry(controller: Controller, trial: Trial) -> Array:
        if controller.law.plain:
            return trial.project(controller.rows_at(trial.times))
        return np.ascontiguousarray(trial.family.fit(controller, trial.times))

    def _on_finer_grid(self, fit: Fit, controller: Controller, level: int, detail: int) -> Point:
        finer = self.rungs.trial(level + 1, detail, fit.duals)
        return finer(self._carry(controller, finer), self.noise, backward=False)

    def _begin(self, fit: Fit) -> Fit:
        if not self.estimated:
            self.request.best = lambda: self._outcome(fit, fit.controller(), None)
        return fit

    def _finish(self, fit: Fit, slack: float, most: int) -> Fit:
        def report(weights: Array, point: Point, change: float) -> None:
            self.history.append((len(self.history) + 1, point.cost, change))
            fit.latest = weights
            self.request.progress.show(self.budget.used)

        return fit.solve(slack * self.accuracy, 0.2 * self.tolerance, most, report)

    def _solve(self, level: int, detail: int, start: Fit, controller: Controller | None = None, most: int = _MOST_ITERATIONS) -> Fit:
        trial = self.rungs.trial(level, detail, start.duals)
        weights = trial.revived(self._carry(controller or start.controller(), trial), self.rungs.spread)
        return self._finish(self._begin(Fit(trial, weights, self.noise, self.rungs.spread, self.budget)), 1, most)

    def _at(self, level: int, detail: int) -> tuple[Fit, Controller]:
        if (level, detail) not in self.fits:
            known = self.earlier | self.fits
            nearest = min(known, key=lambda key: (abs(key[0] - level) + abs(key[1] - detail), -sum(key)))
            fit = self._solve(level, detail, *known[nearest])
            self.fits[level, detail] = fit, fit.controller()
        return self.fits[level, detail]

    def _forget(self) -> None:
        self.earlier, self.fits = self.fits or self.earlier, {}

    # ---- The climb ----

    def _climb(self, first: Fit) -> Outcome:
        request, rungs = self.request, self.rungs
        (self.earlier if self.feedback else self.fits)[0, 1] = first, first.controller()
        level, detail, failures = 0 if request.steps else 1 if self.feedback else 2, 1, 0
        has_mesh = request.family(rungs.spread, 0).refinable
        while True:
            used = self.budget.used
            try:
                errors = self._errors(level, detail, has_mesh)
                self._require_sane(self._at(level, detail)[0], first)
            except Breakdown as breakdown:
                failures += not breakdown.diverged
                if failures > _MOST_FAILURES or not (rungs.refine() or not breakdown.diverged):
                    raise breakdown.error() from None
                if not breakdown.diverged:
                    self._grow(4)
                level -= level > (1 if self.feedback else 2)
                self.fits, self.earlier, rungs.spread = {}, {(0, 1): (first, first.controller())}, first.spread
                continue
            except ProblemError:  # the next rung would not fit in memory
                if not self.estimated:
                    raise
                raise OutOfBudget from None
            fit, controller = self._at(level, detail)
            target = self._target(fit)
            slips = self._slips(fit, controller, level, detail)
            met = errors.total <= target and slips.total <= self.tolerance
            self.estimated = True
            request.best = self._lazy_outcome(fit, controller, errors, slips, target, met)
            _log.debug("%d steps, %d weights, %d paths: %s", fit.trial.grid.steps, fit.weights.size, self.noise.paths, errors)
            request.progress.show(self.budget.used, f"error {errors.total:.1e}")
            if errors.total <= target:
                errors, target = slips, self.tolerance
            # Sampling noise also shows as a difference between levels, and more steps would only add to it.
            needs = {
                "steps": (errors.steps - errors.sampling) * (not request.steps and fit.trial.grid.steps <= limits.STEPS // 2),
                "mesh": (errors.mesh - errors.sampling / 3) * fit.trial.family.refinable,
                "sampling": errors.sampling * (self.noise.paths < _MOST_PATHS),
            }
            worst = max(needs, key=lambda source: needs[source] * (1 if source == "sampling" else 1.5))
            room = (1 - self.budget.used) / max(self.budget.used - used, 1e-9)
            if met or needs[worst] < (errors.total - errors.optimiser) / 8 or not needs[worst] > min(errors.optimiser, target) / 5 or room < 1.5:
                return request.best()
            if worst == "sampling":
                share = max(target - errors.steps - errors.mesh, target / 2)
                self._grow(min((1.1 * needs[worst] / share) ** 1.6, 8 if self.feedback else 16, room))
            level, detail = level + (worst == "steps"), detail + (worst == "mesh")
            self.accuracy = self._tightest * min(max(errors.total / (4 * target), 1), 5)
            rungs.follow(fit.trial, fit.weights)

    def _grow(self, factor: float) -> None:
        if self.noise.paths > 1:
            self.noise = Noise(self.noise.key, self.noise.paths << max(math.ceil(math.log2(factor) - 0.2), 1), REPLICATES)
        self._forget()

    def _errors(self, level: int, detail: int, has_mesh: bool) -> Errors:
        """With `steps` fixed, the other levels are finer than the answer; else they are coarser."""
        fixed = bool(self.request.steps)
        count = 2 if self.feedback else 3
        rungs = [self._at(i, detail) for i in (range(count) if fixed else range(level - count + 1, level + 1))]
        fit, controller = rungs[0 if fixed else -1]

        def gap(finer: Controller, coarser: Controller) -> float:
            return distance(finer, coarser, self.rungs.spread, fit.least_size)

        gaps = [gap(finer[1], coarser[1]) for coarser, finer in zip(rungs, rungs[1:], strict=False)]
        fastest = 2.0**fit.trial.paths.source.order
        if len(gaps) == 2:  # the rate of convergence is measured: at a kink or a switch it is below the scheme's order
            ratio = min(max(gaps[0] / gaps[1], 1.35), fastest) if gaps[1] else fastest
            beyond = 1.25 * max(gaps[1], gaps[0] / fastest) / (ratio - 1)
        else:
            beyond = gaps[0] / (0.7 * fastest - 0.7)
        mesh = gap(controller, self._at(level, detail - 1)[1]) / 2.5 if has_mesh else 0.0
        return Errors(max(beyond + sum(gaps) * fixed, fit.switching_error), mesh, 1.1 * fit.sampling_error, fit.remaining)

    def _require_sane(self, fit: Fit, first: Fit) -> None:
        """A finer rung whose cost is far from the first rung's has found a flaw in its steps or its sample, no optimum."""
        scale = abs(self.idle_cost - first.point.cost) + abs(first.point.cost) + first.energy
        if first.weights.any() and abs(fit.point.cost - first.point.cost) > 1e3 * scale > 0:
            raise fit.unbounded(fit.weights)

    def _slips(self, fit: Fit, controller: Controller, level: int, detail: int) -> Errors:
        """Bounds on the constraints' violation, relative to their ranges. A finer grid also looks between the steps."""
        if not fit.trial.objective.constraints:
            return Errors(0, 0, 0, 0)
        own, finer = fit.violation(fit.point), fit.violation(self._on_finer_grid(fit, controller, level, detail))
        return Errors(max(finer - own, 0) / (1 - 0.5**fit.trial.paths.source.order), 0, fit.constraint_error, own)

    def _target(self, fit: Fit) -> float:
        """For feedback, the control's error must also cost less than the tolerance's share of the gain."""
        if not self.feedback or self.request.guess:
            return self.target
        gain = max(abs(self.idle_cost - fit.point.cost), 1e-2 * fit.energy)
        return min(self.target, math.sqrt(2 * self.tolerance * gain / fit.energy)) if fit.energy else self.target

    # ---- The answer ----

    def _lazy_outcome(self, fit: Fit, controller: Controller, errors: Errors, slips: Errors, target: float, met: bool) -> Callable[[], Outcome]:
        parts = ", ".join(f"{name} {value:.1e}" for name, value in errors._asdict().items() if value)
        why = f"the control's error is bounded by {errors.total:.1e} ({parts}), against a target of {target:.1e}"
        if errors.total <= target:
            why = f"the constraints may be off by {slips.total:.1e} of their range"
        return lambda: self._outcome(fit, controller, errors.total, "" if met else why)

    def _outcome(self, fit: Fit, controller: Controller, error: float | None, why: str | None = None) -> Outcome:
        if error is None:
            controller, why = fit.trial.controller(fit.latest), "the control's error has not been estimated yet"
        return Outcome(
            controller,
            fit.trial.grid.times,
            History.thinned(self.history or [(0, fit.point.cost, 0)]),
            converged=not why,
            control_error=error,
            duals=fit.duals,
            coefficients=fit.trial.family.coefficients(controller.rows),
            tolerance=self.tolerance,
            shortfall=f"The tolerance was not met within {self.budget.name}: {why}." if why else "",
        )

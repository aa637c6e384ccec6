"""Adaptive's main loop: solve on a fixed sample, measure each source of error, and refine the largest."""

import functools
import itertools
import logging
import math
from typing import NamedTuple

import numpy as np

from symsoc import limits
from symsoc.control.controller import Controller
from symsoc.errors import ProblemError
from symsoc.policies.policy import Spread
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.budget import Budget, OutOfBudget
from symsoc.solvers.adaptive.exploring import MOST_FAILURES, MOST_LOOKS, explore
from symsoc.solvers.adaptive.fit import REPLICATES, Breakdown, Fit
from symsoc.solvers.adaptive.fitter import Fitter
from symsoc.solvers.adaptive.rungs import Rungs
from symsoc.solvers.outcome import Outcome

_log = logging.getLogger("symsoc")

_MOST_PATHS = 1 << 27


class Errors(NamedTuple):
    """Bounds on a relative error, by source."""

    steps: float
    mesh: float
    sampling: float
    optimiser: float

    @property
    def total(self) -> float:
        """What a mesh cannot represent is orthogonal to the errors within it."""
        return math.hypot(self.steps + self.sampling + self.optimiser, self.mesh)

    def __str__(self) -> str:
        parts = (f"{name} {value:.1e}" for name, value in self._asdict().items() if value)
        return f"{self.total:.1e} ({', '.join(parts)})"


def distance(a: Controller, b: Controller, spread: Spread, least_size: float) -> float:
    """Of b from a, relative to a, in L2 over time and along the paths."""
    if a.law.plain:
        middles, lengths = (a.knots[1:] + a.knots[:-1]) / 2, a.knots[1:] - a.knots[:-1]
        times = (middles + np.multiply.outer([-0.2887, 0.2887], lengths)).ravel()  # Gauss's two points
        weights = np.concatenate([lengths, lengths])[:, None] / (2 * a.horizon)
        own, other = a.rows_at(times), b.rows_at(times)
    else:
        own, other, weights = a(*spread.samples), b(*spread.samples), np.array(1 / len(spread.samples[0]))
    size = max(np.vdot(own * weights, own), least_size**2, 1e-300)
    return math.sqrt(np.vdot((own - other) * weights, own - other) / size)


class Ladder:
    """The answer is the fit whose steps are halved `level` times, and whose mesh is refined `detail` times."""

    def __init__(self, rungs: Rungs, tolerance: float, budget: Budget) -> None:
        self.rungs, self.request, self.tolerance, self.budget = rungs, rungs.request, tolerance, budget
        self.fitter = Fitter(rungs, tolerance, budget)
        self.feedback = self.request.policy.feedback
        self.compared = 2 if self.feedback else 3  # levels, to estimate the error of the steps
        self.level, self.detail = 0 if self.request.steps else self.compared - 1, 1
        self.fits: dict[tuple[int, int], Fit] = {}  # on the present sample, by level and detail
        self.earlier: dict[tuple[int, int], Fit] = {}
        self.magnified = 1.0  # the factor from the last difference between levels to the error of the steps
        self.losses: dict[int, float] = {}  # by level: how much worse the control of the level below does on it

    def run(self) -> Outcome:
        try:
            self._climb(*explore(self.fitter))
        except OutOfBudget:
            pass
        except ProblemError:  # the next rung would not fit in memory
            if not self.fitter.has_estimate:
                raise
        assert self.request.best
        return self.request.best()

    def _at(self, level: int, detail: int) -> Fit:
        if (level, detail) not in self.fits:
            known = self.earlier | self.fits
            nearest = min(known, key=lambda key: (abs(key[0] - level) + abs(key[1] - detail), -sum(key)))
            self.fits[level, detail] = self.fitter.solve(level, detail, known[nearest])
            if nearest == (level - 1, detail):
                self.losses[level] = self.fits[level, detail].first_value - self.fits[level, detail].point.value
        return self.fits[level, detail]

    def _climb(self, first: Fit, idle_cost: float) -> None:
        (self.earlier if self.feedback else self.fits)[0, 1] = first
        has_mesh = self.request.family(self.rungs.spread, 0).refinable
        tightest, failures, looks = self.fitter.accuracy, 0, 0
        while True:
            used = self.budget.used
            try:
                errors = self._errors(has_mesh)
                fit = self._at(self.level, self.detail)
                # A cost this far from the first rung's comes from a flaw in the steps or the sample.
                scale = abs(idle_cost - first.point.cost) + abs(first.point.cost) + first.energy
                if first.weights.any() and abs(fit.point.cost - first.point.cost) > 1e3 * scale > 0:
                    raise fit.unbounded(fit.weights)
            except Breakdown as breakdown:
                failures += not breakdown.diverged
                self._start_again(first, breakdown, failures)
                continue
            if self.feedback:
                self.rungs.follow(fit.trial, fit.weights)
                if looks < MOST_LOOKS and not self.rungs.spread.resembles(fit.spread):
                    # The errors were measured where the paths no longer go.
                    self.earlier, self.fits, looks = self.fits, {}, looks + 1
                    continue
            target, slips = self._target(fit, idle_cost), self._slips(fit)
            self._note(fit, errors, target, slips)
            if errors.total <= target:
                errors, target = slips, self.tolerance
            room = (1 - self.budget.used) / max(self.budget.used - used, 1e-9)  # for so many more such rounds
            if errors.total <= target or room < 1.5 or not self._refine(fit, errors, target, room):
                return
            self.fitter.accuracy = tightest * min(max(errors.total / (4 * target), 1), 5)
            if not self.feedback:  # only its control variate follows the paths, and only if it goes on
                self.rungs.follow(fit.trial, fit.weights)

    def _start_again(self, first: Fit, breakdown: Breakdown, failures: int) -> None:
        refined = self.rungs.refine()
        if failures > MOST_FAILURES or (breakdown.diverged and not refined):
            raise breakdown.error() from None
        if not breakdown.diverged:
            self._grow(4)
        self.level -= self.level >= self.compared
        self.fits, self.earlier, self.rungs.spread = {}, {(0, 1): first}, first.spread

    def _note(self, fit: Fit, errors: Errors, target: float, slips: Errors) -> None:
        why = ""
        if errors.total > target:
            why = f"the control's error is bounded by {errors}, against a target of {target:.1e}"
        elif slips.total > self.tolerance:
            why = f"the constraints may be off by {slips} of their range"
        self.fitter.has_estimate = True
        self.request.best = functools.partial(self.fitter.outcome, fit, fit.controller, errors.total, why)
        self.request.progress.show(self.budget.used, f"error {errors.total:.1e}")
        _log.debug(
            "%d steps, %d weights, %d paths: %s", fit.trial.grid.steps, fit.weights.size, fit.noise.paths, errors
        )

    def _refine(self, fit: Fit, errors: Errors, target: float, room: float) -> bool:
        """Refines the largest source of error that can be. False if that would not help."""
        may_halve = not self.request.steps and fit.trial.grid.steps <= limits.STEPS // 2
        # Sampling noise also shows as a difference between levels, and more steps would only add to it.
        needs = {
            "steps": (errors.steps - self.magnified * errors.sampling) * may_halve,
            "mesh": (errors.mesh - errors.sampling / 3) * fit.trial.family.refinable,
            "sampling": errors.sampling * (fit.noise.paths < _MOST_PATHS),
        }
        worst = max(needs, key=lambda source: needs[source] * (1 if source == "sampling" else 1.5))
        if not needs[worst] > max((errors.total - errors.optimiser) / 8, min(errors.optimiser, target) / 5):
            return False
        if worst == "sampling":
            share = max(target - errors.steps - errors.mesh, target / 2)
            self._grow(min((1.1 * needs[worst] / share) ** 1.6, 8 if self.feedback else 16, room))
        self.level += worst == "steps"
        self.detail += worst == "mesh"
        return True

    def _grow(self, factor: float) -> None:
        noise = self.fitter.noise
        if noise.paths > 1:
            self.fitter.noise = Noise(noise.key, noise.paths << max(math.ceil(math.log2(factor) - 0.2), 1), REPLICATES)
        self.earlier, self.fits = self.fits or self.earlier, {}

    def _errors(self, has_mesh: bool) -> Errors:
        """With `steps` fixed, the other levels are finer than the answer; else they are coarser."""
        fixed = bool(self.request.steps)
        lowest = 0 if fixed else self.level - self.compared + 1
        fits = [self._at(lowest + i, self.detail) for i in range(self.compared)]
        fit = fits[0 if fixed else -1]

        def gap(coarser: Fit, finer: Fit) -> float:
            return distance(finer.controller, coarser.controller, self.rungs.spread, fit.least_size)

        gaps = list(itertools.starmap(gap, itertools.pairwise(fits)))
        # Where a limit on the way starts to bind, the control has a kink, which falls anywhere within a step.
        kinked = not self.feedback and any(c.site != "terminal" for c in fit.trial.objective.constraints)
        fastest = 2.0 ** min(fit.trial.paths.source.order, 1.25 if kinked else 2)
        if len(gaps) == 2:  # the rate of convergence is measured: at a kink or a switch it is below the scheme's order
            ratio = min(max(gaps[0] / gaps[1], 1.35), fastest) if gaps[1] else fastest
            beyond = 1.25 * max(gaps[1], gaps[0] / fastest) / (ratio - 1)
        else:
            ratio, lower = 0.7 * fastest + 0.3, self.fits.get((lowest - 1, self.detail))
            if lower and gaps[0] > 2 * fit.sampling_error:  # a boundary layer slows the first halvings
                ratio = min(ratio, max(0.8 * gap(lower, fits[0]) / gaps[0], 1.7))
            beyond = gaps[0] / (ratio - 1)
        self.magnified = min(max(beyond / (gaps[-1] or 1), 1), 4)
        steps = max(beyond + sum(gaps) * fixed, fit.switching_error)
        if not (fixed or self.feedback):
            # Under unstable dynamics, a control that is close in L2 may still cost far more than the optimum.
            loss = max(2 * self.losses.get(self.level, 0) / fastest**2, 0)
            steps = max(steps, math.sqrt(self.tolerance * loss / max(abs(fit.point.cost), fit.energy / 8, 1e-300)))
        mesh = gap(self._at(self.level, self.detail - 1), fit) / 2.5 if has_mesh else 0.0
        return Errors(steps, mesh, 1.1 * fit.sampling_error, fit.remaining)

    def _slips(self, fit: Fit) -> Errors:
        """Bounds on the constraints' violation, relative to their ranges. A finer grid also looks between the steps."""
        if not fit.trial.objective.constraints:
            return Errors(0, 0, 0, 0)
        own, finer = fit.violation(fit.point), fit.violation(self.fitter.on_finer_grid(fit, self.level, self.detail))
        return Errors(max(finer - own, 0) / (1 - 0.5**fit.trial.paths.source.order), 0, fit.constraint_error, own)

    def _target(self, fit: Fit, idle_cost: float) -> float:
        """For feedback, the control's error must also cost less than the tolerance's share of the gain."""
        if not self.feedback:
            return self.tolerance
        if self.request.guess or not fit.energy:
            return 10 * self.tolerance
        gain = max(abs(idle_cost - fit.point.cost), 1e-2 * fit.energy)
        return min(10 * self.tolerance, math.sqrt(2 * self.tolerance * gain / fit.energy))

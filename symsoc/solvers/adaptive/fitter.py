"""Solving rungs one after another, each from the last, with one sample, one budget and one history."""

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.runtime.lagrangian import Point
from symsoc.runtime.noise import TRAINING, Noise, stream
from symsoc.solvers.adaptive.budget import Budget
from symsoc.solvers.adaptive.fit import REPLICATES, Fit
from symsoc.solvers.adaptive.rungs import Rungs
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.trial import Trial

MOST_ITERATIONS = 1500


class Fitter:
    def __init__(self, rungs: Rungs, tolerance: float, budget: Budget) -> None:
        self.rungs, self.request, self.tolerance, self.budget = rungs, rungs.request, tolerance, budget
        system, feedback = self.request.instance.system, self.request.policy.feedback
        paths = (4096 if system.states <= 20 else 512) if feedback or system.control_scales_noise else 256
        self.noise = Noise(stream(self.request.seed, TRAINING), paths if system.model.is_random else 1, REPLICATES)
        self.accuracy = tolerance * (1 if feedback else 0.04)  # that each solve aims at
        self.has_estimate = False  # of the error; until then, the best answer is the solve in progress
        self._history: list[tuple[int, float, float]] = []

    def begin(self, trial: Trial, weights: Array, rigid: bool = False) -> Fit:
        fit = Fit(trial, weights, self.noise, self.rungs.spread, self.budget, rigid)
        if not self.has_estimate:
            why = "the control's error has not been estimated yet"
            self.request.best = lambda: self.outcome(fit, trial.controller(fit.latest), None, why)
        return fit

    def finish(self, fit: Fit, most: int = MOST_ITERATIONS, slack: float = 1) -> Fit:
        def report(weights: Array, point: Point, change: float) -> None:
            self._history.append((len(self._history) + 1, point.cost, change))
            fit.latest = weights
            self.request.progress.show(self.budget.used)

        return fit.solve(slack * self.accuracy, 0.2 * self.tolerance, most, report)

    def solve(self, level: int, detail: int, start: Fit, most: int = MOST_ITERATIONS) -> Fit:
        trial = self.rungs.trial(level, detail, start.duals)
        weights = trial.revived(_carried(start.controller, trial), self.rungs.spread)
        fit = self.begin(trial, weights)
        if trial.family.law.plain and not trial.objective.constraints:
            fit.optimiser.inherit(start.optimiser, len(start.weights), weights.shape)
        return self.finish(fit, most)

    def on_finer_grid(self, fit: Fit, level: int, detail: int) -> Point:
        finer = self.rungs.trial(level + 1, detail, fit.duals)
        return finer(_carried(fit.controller, finer), self.noise, backward=False)

    def outcome(self, fit: Fit, controller: Controller, error: float | None, why: str) -> Outcome:
        """`why` the tolerance was not met, if it was not."""
        return Outcome(
            controller,
            fit.trial.grid.times,
            History.thinned(self._history or [(0, fit.point.cost, 0)]),
            converged=not why,
            control_error=error,
            duals=fit.duals,
            coefficients=fit.trial.family.coefficients(controller.rows),
            tolerance=self.tolerance,
            shortfall=self.budget.shortfall(why),
        )


def _carried(controller: Controller, trial: Trial) -> Array:
    if controller.law.plain:
        return trial.project(controller.rows_at(trial.times))
    return np.ascontiguousarray(trial.family.fit(controller, trial.times))

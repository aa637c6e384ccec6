"""Solving rungs one after another, each from the nearest, with one budget and one history."""

import functools

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.runtime.lagrangian import Duals, Point
from symsoc.solvers.adaptive.fit import Fit
from symsoc.solvers.adaptive.rounds import Rounds
from symsoc.solvers.adaptive.trials import Rung, Trials
from symsoc.solvers.effort import Effort, measure_effort
from symsoc.solvers.optimiser.breakdown import unbounded
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.optimiser.landscape import Landscape
from symsoc.solvers.optimiser.quasi_newton import Unbounded
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.trial import Trial

MOST_ITERATIONS = 1500
_ROUGH = 50  # a solve of at most this many iterations is only a step on the way, and need not meet the constraints
# Shares of the tolerance. Open loops are cheap to solve well, and differences between them must stand out.
_OPEN_LOOP_ACCURACY, _FEASIBILITY = 0.04, 0.2
_DITHER = 10  # times the tolerance, of a control's variation: as much as its error may be


class Fitter:
    def __init__(self, trials: Trials, tolerance: float, budget: Budget) -> None:
        self.trials, self.request, self.tolerance, self.budget = trials, trials.request, tolerance, budget
        self._accuracy = tolerance * (1 if self.request.policy.feedback else _OPEN_LOOP_ACCURACY)
        self.has_estimate = False  # of the error; until then, the best answer is the solve in progress
        self._history: list[tuple[int, float, float]] = []
        self._latest = np.empty(0)
        self._stringency: Array | None = None

    def survey(self, rung: Rung, trial: Trial, weights: Array, rigid: bool = False) -> Landscape:
        land = Landscape(
            trial, weights, self.trials.noise(rung), self.trials.spread, self.budget, rigid, self._stringency
        )
        if not self.has_estimate:
            why, self._latest = "the search had not yet estimated the control's error", weights
            self.request.best = lambda: self._outcome(trial, trial.controller(self._latest), None, None, why)
        return land

    def descend(self, land: Landscape, most: int = MOST_ITERATIONS, slack: float = 1) -> Fit:
        def report(weights: Array, point: Point, change: float) -> None:
            self._history.append((len(self._history) + 1, point.cost, change))
            self._latest = weights
            self.request.progress.show(self.budget.used)

        accuracy, objective = slack * self._accuracy, land.trial.objective
        minimise = functools.partial(land.optimiser.minimise, accuracy=accuracy, most=most, report=report, hop=land.hop)
        try:
            with np.errstate(all="ignore"):
                if not objective.constraints:
                    return Fit(land, *minimise(land.around(land.start), land.start), objective.duals, np.empty(0))
                rounds = Rounds(land, minimise)
                return rounds.run(accuracy, _FEASIBILITY * self.tolerance) if most > _ROUGH else rounds.sketch()
        except Unbounded as runaway:
            raise unbounded(land.trial, runaway.args[0]) from None

    def solve(self, rung: Rung, start: Fit, most: int = MOST_ITERATIONS, slack: float = 1) -> Fit:
        trial = self.trials.at(rung.level, rung.detail, start.duals)
        weights = trial.revived(trial.carried(start.controller), self.trials.spread)
        land = self.survey(rung, trial, weights)
        if trial.family.law.plain and not trial.objective.constraints:
            land.optimiser.inherit(start.landscape.optimiser, len(start.weights), weights.shape)
        return self.descend(land, most, slack)

    def follow(self, fit: Fit) -> Effort:
        """Meshes, norms, the control variate and the dither follow the control that was found."""
        self.trials.follow(fit.trial, fit.weights)
        if self.trials.dithers:
            self.trials.shake(_DITHER * self.tolerance * fit.controller(*self.trials.spread.samples).std(axis=0))
        return self.weigh(fit)

    def weigh(self, fit: Fit) -> Effort:
        effort = measure_effort(fit.trial, fit.controller, self.trials.spread, fit.landscape.curvature, fit.point.cost)
        self._stringency = effort.stringency if effort.stringency.max() > 1 else None
        return effort

    def on_finer_grid(self, fit: Fit, rung: Rung) -> Point:
        finer = self.trials.at(rung.level + 1, rung.detail, fit.duals)
        return finer(finer.carried(fit.controller), self.trials.noise(rung), backward=False)

    def note(self, fit: Fit, error: float, why: str) -> None:
        """The best answer so far, and `why` it does not meet the tolerance, if it does not."""
        self.has_estimate = True
        self.request.best = functools.partial(self._outcome, fit.trial, fit.controller, fit.duals, error, why)
        self.request.progress.show(self.budget.used, f"error {error:.1e}")

    def _outcome(self, trial: Trial, found: Controller, duals: Duals | None, error: float | None, why: str) -> Outcome:
        return Outcome(
            found,
            trial.grid.times,
            History.thinned(self._history),
            converged=False,  # until the check has spoken
            control_error=error if error is not None and error < 1 else None,
            duals=duals or trial.objective.duals,
            coefficients=trial.family.coefficients(found.rows),
            tolerance=self.tolerance,
            shortfall=why,
        )


class Fits:
    """The fit of each rung, solved when first asked for. Those of an earlier sample or spread serve only as starts."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._slack = fitter, 1.0
        self._present: dict[tuple[int, ...], Fit] = {}
        self._earlier: dict[tuple[int, ...], Fit] = {}
        self.losses: dict[int, float] = {}  # by level: how much worse the control of the level below does on it

    def __getitem__(self, rung: Rung) -> Fit:
        place = rung.level, *rung.detail
        if place not in self._present:
            known = self._earlier | self._present
            nearest = min(known, key=lambda key: (sum(abs(a - b) for a, b in zip(key, place, strict=True)), -sum(key)))
            fit = self._present[place] = self._fitter.solve(rung, known[nearest], slack=self._slack)
            if nearest == (rung.level - 1, *rung.detail):
                self.losses[rung.level] = fit.landscape.start.point.value - fit.point.value
        return self._present[place]

    def known(self, rung: Rung) -> Fit | None:
        return self._present.get((rung.level, *rung.detail))

    def restart(self, rung: Rung, fit: Fit) -> None:
        self._present, self._earlier = {(rung.level, *rung.detail): fit}, {}

    def retire(self) -> None:
        self._present, self._earlier = {}, self._present or self._earlier

    def loosen(self, slack: float) -> None:
        """Later solves may stop this many times short of the full accuracy."""
        self._slack = slack

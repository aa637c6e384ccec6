"""Adaptive's main loop: solve on a fixed sample, measure each source of error, and refine the largest."""

import functools
import logging
import math
from dataclasses import replace

import numpy as np

from symsoc.arrays import TINY
from symsoc.errors import TooLargeError
from symsoc.estimates.cost import find_tail
from symsoc.estimates.extrapolation import STRAYS
from symsoc.estimates.running import Driven
from symsoc.estimates.tails import is_gentle
from symsoc.runtime.divergence import diverged
from symsoc.solvers.adaptive.axes import Axis, Error, Mesh, Sample, Steps
from symsoc.solvers.adaptive.exploring import MOST_LOOKS, explore
from symsoc.solvers.adaptive.fit import Fit
from symsoc.solvers.adaptive.fitter import Fits, Fitter
from symsoc.solvers.adaptive.trials import Rung
from symsoc.solvers.check import Claim, Seek, Verdict, check, judged
from symsoc.solvers.effort import Effort
from symsoc.solvers.optimiser.breakdown import MOST_FAILURES, Breakdown, unbounded
from symsoc.solvers.optimiser.budget import OutOfBudget
from symsoc.solvers.outcome import Outcome
from symsoc.solvers.rival import Challenge, find_rival

_log = logging.getLogger("symsoc")

_LEAST_ROOM = 1.5  # rounds like the last that the budget must allow, since the next is dearer
_FEEDBACK_SLACK = 10  # a feedback's error may be this many times the tolerance
_LEAST_GAIN = 1e-2  # of the control's energy
_NEAR, _MOST_SLACK = 4, 5  # beyond this many targets, solves may be loose in proportion; up to this factor
_WORTH_OF_REST, _WORTH_OF_OPTIMISER = 8, 5  # an axis is refined if its error is at least one part in so many of each
_MOST_RIVALS = 5
_RIVAL_DETAIL = 5  # at least, less the number of states: 33, 17 or 9 points a side
_STRICTER = 3  # fits are solved again if the norm of errors grows by more
_GROWTH_AFTER_FAILURE = 4  # of the sample, whose luck may have been the cause


class Errors(dict[str, Error]):
    """Bounds on a relative error, by source: each axis, and the optimiser."""

    def of(self, *sources: str) -> float:
        return sum(self[source].bound for source in sources if source in self)

    @property
    def total(self) -> float:
        """What a mesh cannot represent is orthogonal to the errors within it."""
        meshes = [source for source in self if source.startswith("mesh")]
        return math.hypot(self.of(*(source for source in self if source not in meshes)), *map(self.of, meshes))

    def __str__(self) -> str:
        return f"{self.total:.1e} ({', '.join(f'{name} {e.bound:.1e}' for name, e in self.items() if e.bound)})"


class Ladder:
    def __init__(self, fitter: Fitter) -> None:
        self.fitter, self.trials, self.request, self.fits = fitter, fitter.trials, fitter.request, Fits(fitter)
        self.feedback, self.steps = self.request.policy.feedback, Steps(fitter, self.fits)
        mesh = [Mesh(fitter, self.fits, state) for state in range(len(self.trials.first_rung.detail))]
        self.axes: list[Axis] = [self.steps, *mesh, Sample(fitter, self.fits)]
        self._claim: Claim  # of the last rung that was judged
        self._rivals = 0  # each that the check finds halves the target, and refines any mesh

    def run(self) -> Outcome:
        budget, verdict = self.fitter.budget, None
        try:
            verdict, stop = self._search()
        except OutOfBudget:
            stop = f"within {budget}"
        except TooLargeError:
            if not self.fitter.has_estimate:
                raise
            stop = "before finer steps or meshes ran out of memory"
        assert self.request.best
        outcome = self.request.best()
        if verdict is None or self._claim.controller is not outcome.controller:
            known = self._claim if self.fitter.has_estimate else self._rough_claim(outcome)
            verdict = check(self.request, known, None, budget.deadline)
        why = stop and f"The tolerance was not met {stop}{': ' * bool(outcome.shortfall)}{outcome.shortfall}."
        return judged(self.request, outcome, verdict, why, budget.deadline)

    def _rough_claim(self, outcome: Outcome) -> Claim:
        ranges = np.nan_to_num(np.abs(self.request.instance.initial_excess))
        return Claim(outcome.controller, len(outcome.times), np.nan, np.inf, 0.0, self.fitter.tolerance, ranges)

    def _search(self) -> tuple[Verdict | None, str]:
        """The last verdict, and why the search stopped if that was not for passing the check."""
        beaten = None
        for _ in range(_MOST_RIVALS):
            verdict, stop = self._climb(*explore(self.fitter))
            if verdict is None or verdict.rival is None:
                return verdict, stop
            if beaten and self._claim.ranges.size and self._claim.cost > beaten.cost - beaten.tolerance * beaten.scale:
                return replace(verdict, faults=[], rival=None), ""  # it was better only by breaking a constraint
            beaten, self.request.guess, self._rivals = self._claim, verdict.rival, self._rivals + 1
        return verdict, f"in {_MOST_RIVALS} searches"

    def _climb(self, first: Fit, idle_cost: float) -> tuple[Verdict | None, str]:
        budget, trials, failures, looks = self.fitter.budget, self.trials, 0, 0
        rung = replace(trials.first_rung, level=0 if self.request.steps else self.steps.compared - 1)
        if all(first.trial.family.refinable):
            rung = replace(rung, detail=tuple(own + min(self._rivals, 2) for own in rung.detail))
        self.fits.restart(trials.first_rung, first)
        if self.feedback or self.fitter.weigh(first).stringency.max() > _STRICTER:  # it was only sketched
            self.fits.retire()
        while True:
            used = budget.used
            try:
                errors = Errors({axis.name: axis.error(rung) for axis in self.axes})
                fit = self.fits[rung]
                _require_plausible(fit, first, idle_cost)
            except Breakdown as breakdown:
                failures += not breakdown.diverged
                rung = self._start_again(rung, first, breakdown, failures)
                continue
            effort = self.fitter.follow(fit) if self.feedback else self.fitter.weigh(fit)
            moved = self.feedback and not trials.spread.resembles(fit.landscape.spread)
            if looks < MOST_LOOKS and (moved or np.any(effort.stringency > _STRICTER * fit.landscape.stringency)):
                looks += 1  # the errors were measured where the paths no longer go, or by too lax a norm
                self.fits.retire()
                continue
            errors["optimiser"] = Error(fit.remaining)
            self._claim = self._claim_for(rung, effort)
            errors, target = self._judge(rung, errors, self._target(fit, idle_cost) / 2**self._rivals)
            verdict, room = None, (1 - budget.used) / max(budget.used - used, TINY)
            if errors.total > target:
                finer = self._refined(rung, errors, target, room)
                finer = self._stratified(rung, finer, errors) or finer
            else:
                verdict = check(self.request, self._claim, self._seek(rung), budget.deadline)
                is_final = verdict.is_final or min(fit.point.outside, verdict.assessment.limit.outside) > STRAYS
                if not verdict.failures or verdict.rival or is_final:
                    return verdict, "by any refinement" * is_final
                finer = self._mended(rung, verdict)
            if room < _LEAST_ROOM:
                return verdict, f"within {budget}"
            if finer is None:
                return verdict, "on the `steps` that were given" if self.request.steps else "by any refinement"
            if finer.paths != rung.paths:
                self.fits.retire()
            fit_at, rung = (rung.level, rung.detail), finer
            self.fits.loosen(min(max(errors.total / (_NEAR * target), 1), _MOST_SLACK))
            if not self.feedback and fit.trial.paths.source.has_baseline:  # it follows the paths only if it goes on
                for _ in range(2):  # the adjoints that it is fitted to are less noisy under a better one
                    trials.follow(trials.at(*fit_at, fit.duals), fit.weights, rung.paths)

    def _claim_for(self, rung: Rung, effort: Effort) -> Claim:
        fit, tolerance, (cost, doubt) = self.fits[rung], self.fitter.tolerance, self.steps.claimed_cost(rung)
        prices = (fit.trial.objective.shares * np.abs(fit.duals.multipliers)).sum(axis=0)
        doubt += tolerance * float(
            prices @ fit.ranges
        )  # the search's other levels meet the constraints a little otherwise
        steps = fit.trial.grid.steps
        return Claim(
            fit.controller, steps, cost, doubt, effort.scale, tolerance, fit.ranges, self.trials.tail, fit.duals
        )

    def _seek(self, rung: Rung) -> Seek:
        """With twice the knots in time, and on a finer mesh unless the user has fixed it."""
        fit, trials = self.fits[rung], self.trials
        trial, curvature = fit.trial, (fit.landscape.curvature, fit.trial) if self.feedback else None
        least = _RIVAL_DETAIL - len(rung.detail)
        detail = tuple(max(own, least * may) for own, may in zip(rung.detail, trial.family.refinable, strict=True))
        family, paths = self.request.family(trials.spread, detail), trials.first_rung.paths
        knots = trials.knots(rung.level + (not self.request.steps))
        challenge = Challenge(
            family, trial.grid, trials.spread, paths, knots, fit.duals, trials.dither, curvature, number=self._rivals
        )
        return functools.partial(find_rival, self.request, challenge, self.fitter.budget.deadline)

    def _stratified(self, rung: Rung, finer: Rung | None, errors: Errors) -> Rung | None:
        """If rare outcomes matter, a search sticks on its few worst paths, and a mesh's outer points see too few."""
        instance, trials, fit = self.request.instance, self.trials, self.fits[rung]
        is_stuck = finer is None or errors.of("optimiser") >= 1
        is_starved = finer and finer.paths != rung.paths and rung.detail and not is_gentle(instance.system)
        if rung.paths == 1 or trials.tail or not (is_stuck or is_starved):
            return None
        tail = find_tail(Driven(instance, fit.controller, self.request.resources), fit.trial.grid, self.request.seed)
        if not tail:
            return None
        trials.stratify(tail)
        self.fits.retire()
        return replace(rung, paths=trials.noise(rung).paths)

    def _mended(self, rung: Rung, verdict: Verdict) -> Rung | None:
        """The check has seen what the search did not: in a tail, between its steps, or beyond its sample."""
        if verdict.tail is not self.trials.tail:
            self.trials.stratify(verdict.tail)
            self.fits.retire()
            return replace(rung, paths=self.trials.noise(rung).paths)
        finer = self.steps.refined(rung) or rung
        finer = self.axes[-1].refined(finer) or finer
        return None if finer == rung else finer

    def _start_again(self, rung: Rung, first: Fit, breakdown: Breakdown, failures: int) -> Rung:
        refined = self.trials.refine()
        if failures > MOST_FAILURES or (breakdown.diverged and not refined):
            raise breakdown.error() from None
        self.trials.follow_spread(first.landscape.spread)
        self.fits.restart(self.trials.first_rung, first)
        self.fits.retire()
        growth = 1 if breakdown.diverged or rung.paths == 1 else _GROWTH_AFTER_FAILURE
        return replace(rung, level=rung.level - (rung.level >= self.steps.compared), paths=rung.paths * growth)

    def _judge(self, rung: Rung, errors: Errors, target: float) -> tuple[Errors, float]:
        """Notes the answer. Returns the errors to work on, with their target: the control's, then the constraints'."""
        fit, slips, tolerance, why = self.fits[rung], self._slips(rung, errors), self.fitter.tolerance, ""
        if errors.total > target:
            why = f"the control's error is bounded by {errors}, against a target of {target:.1e}"
            if errors.total >= 1:
                why = f"the control's error could not be estimated, for the {max(errors, key=errors.of)}"
        elif slips.total > tolerance:
            why = f"the constraints may be off by {slips} of their range"
        self.fitter.note(fit, errors.total / math.sqrt(fit.landscape.stringency.min()), why)
        _log.debug("%d steps, %d weights, %d paths: %s", fit.trial.grid.steps, fit.weights.size, rung.paths, errors)
        return (errors, target) if errors.total > target else (slips, tolerance)

    def _refined(self, rung: Rung, errors: Errors, target: float, room: float) -> Rung | None:
        """Along the axis with the largest error that it can reduce. None if that would not help."""
        sampling, optimiser = errors.of(Sample.name), errors.of("optimiser")
        open_axes = [axis for axis in self.axes if axis.name in errors and axis.refined(rung)]
        if self.fits[rung].landscape.is_walled and rung.paths > 1 and optimiser > target / 2:
            return self.steps.refined(rung)  # long steps overshoot a wall that the true paths do not reach
        needs = {axis: errors[axis.name].bound - errors[axis.name].noise * sampling for axis in open_axes}
        worst = max(needs, key=lambda axis: needs[axis] * axis.priority, default=None)
        least = max((errors.total - optimiser) / _WORTH_OF_REST, min(optimiser, target) / _WORTH_OF_OPTIMISER)
        if worst is None or not needs[worst] > least:
            return None
        others = errors.of(*(axis.name for axis in self.axes if axis is not worst))
        return worst.refined(rung, needs[worst] / max(target - others, target / 2), room)

    def _slips(self, rung: Rung, errors: Errors) -> Errors:
        """Bounds on the constraints' violation, relative to their ranges. A finer grid also looks between the steps."""
        fit = self.fits[rung]
        if not fit.trial.objective.constraints:
            return Errors()
        own, finer = fit.violation(fit.point), fit.violation(self.fitter.on_finer_grid(fit, rung))
        steps = Error(max(finer - own, 0) / (1 - 2.0**-fit.trial.paths.source.order), errors[Steps.name].noise)
        return Errors(steps=steps, sampling=Error(fit.constraint_error), optimiser=Error(own))

    def _target(self, fit: Fit, idle_cost: float) -> float:
        """For feedback, the control's error must also cost less than the tolerance's share of the gain."""
        tolerance = self.fitter.tolerance
        if not self.feedback:
            return tolerance
        energy = fit.energy / fit.landscape.stringency.max()
        if not energy or not math.isfinite(idle_cost):
            return _FEEDBACK_SLACK * tolerance
        gain = max(abs(idle_cost - fit.point.cost), _LEAST_GAIN * energy)
        return min(_FEEDBACK_SLACK * tolerance, math.sqrt(2 * tolerance * gain / energy))


def _require_plausible(fit: Fit, first: Fit, idle_cost: float) -> None:
    """A cost far from the first rung's comes from a flaw in the steps or the sample."""
    scale = abs(idle_cost - first.point.cost) + abs(first.point.cost) + first.energy
    if first.weights.any() and diverged(fit.point.cost - first.point.cost, scale):
        raise unbounded(fit.trial, fit.weights)

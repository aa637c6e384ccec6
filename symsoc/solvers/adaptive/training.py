"""Adaptive for policies with too many weights for a fixed sample: fresh batches, in stages of doubling effort."""

import dataclasses
import functools
import itertools
import math

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.estimates.extrapolation import STRAYS, remainder, sampling_bound
from symsoc.runtime.divergence import diverged, divergence
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.learner import PILOT_PATHS, Learner
from symsoc.solvers.adaptive.trials import Trials
from symsoc.solvers.check import Claim, Seek, Verdict, check, judged
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.rival import Challenge, find_rival
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial

_FIRST_ITERATIONS, _FIRST_BATCH = 100, 128  # they double in turn
_TRAINING_OVER_TESTING = 16  # in paths
# A stage that would not leave room for a longer one takes all that is left, by running up to three times as long.
_NEXT_TWO_STAGES, _STRETCH, _USABLE, _SPENT = 5, 3, 0.95, 0.9
_FIRST_BIAS, _BIAS_DECAY, _LAST_BIAS = 0.3, 0.4, 1 / 4  # of the gain, by the steps; the last times the tolerance's root
_MOST_RIVALS = 8  # in a row
_STUCK_FROM_STAGE, _STUCK_SHARE, _STUCK_VIOLATION = 5, 0.9, 0.1  # a violation that stays this large cannot be mended


class Training:
    def __init__(self, trials: Trials, tolerance: float, budget: Budget) -> None:
        self.trials, self.request, self.tolerance, self.budget = trials, trials.request, tolerance, budget
        self.random, self.learner = self.request.instance.model.is_random, Learner(trials, budget)
        self._rivals = 0
        self.request.best = lambda: self._outcome("It was interrupted.")

    def run(self) -> Outcome:
        verdict, why = self._stages()
        if verdict is None:
            verdict = check(self.request, self._claim(self.learner.sample(), 0.0), None, self.budget.deadline)
        why = why and f"The tolerance was not met {why}."
        return judged(self.request, self._outcome(""), verdict, why, self.budget.deadline)

    def _stages(self) -> tuple[Verdict | None, str]:
        """The verdict on the last weights if they were checked, and why training stopped if they did not pass."""
        budget, learner, why = self.budget, self.learner, "no stage was completed"
        idle = first_weights(dataclasses.replace(self.request, guess=None), learner.trial)
        idle_cost, start_cost = (
            self._values(learner.trial, w, learner.sample()).mean() for w in (idle, learner.weights)
        )
        gain, first_size, last_stage, violation = float(np.nan_to_num(idle_cost - start_cost)), 0.0, 0.0, math.inf
        # A few paths that blow up on long steps may stay finite. Their scatter would then hide any change in the cost.
        usual = np.inf if learner.trial.objective.constraints else abs(start_cost) + abs(idle_cost) or np.inf

        def sound(values: Array) -> bool:
            return not diverged(np.maximum(values, 0), usual + abs(gain)) and not diverged(values)

        for stage in itertools.count():
            used, start = budget.used, learner.weights
            last = used + _NEXT_TWO_STAGES * last_stage > _USABLE
            batch = _FIRST_BATCH << (stage + 1) // 2 if self.random else 1
            iterations = _FIRST_ITERATIONS << (stage // 2 if self.random else stage)
            stable = learner.train(stage, iterations * (_STRETCH if last else 1), batch, allowance=_USABLE - used)
            tested = 1 << (batch * iterations // _TRAINING_OVER_TESTING).bit_length() - 1
            noise = learner.sample(max(PILOT_PATHS, tested), stage)
            before, after = (self._values(learner.trial, weights, noise) for weights in (start, learner.weights))
            last, last_stage = last or budget.used > _SPENT, budget.used - used
            if not (stable and sound(before) and sound(after)):
                if not sound(after) or after.mean() > before.mean():
                    learner.go_back(start)
                if last and stage:
                    break
                if not self.trials.refine() and not stable:
                    raise self._divergence(noise)
                learner.follow_paths()
                continue

            fall, doubt = float(np.mean(before - after)), float(np.std(before - after) / math.sqrt(len(after)))
            if fall < -2 * doubt and not learner.trial.objective.constraints:
                learner.go_back(start)
                after = before
            else:
                gain += fall
            first_size = first_size or abs(gain) + abs(start_cost)
            runaway = fall > gain / 2 and diverged(gain, first_size)
            violation = self._require_solvable(stage, noise, violation, runaway)
            # A poor start makes the gain large, and must not make the test lax.
            scale = learner.effort(float(after.mean())).scale
            stake = min(abs(gain), scale)
            why = (
                f"its last stage changed the cost by {abs(fall):.1e}, against a target of {self.tolerance * stake:.1e}"
            )
            why += f", and the constraints are off by {violation:.1e} of their range" * (violation > self.tolerance)
            settled = stage > 1 and abs(fall) + doubt <= self.tolerance * stake and violation <= self.tolerance
            bias = stake * max(_FIRST_BIAS * _BIAS_DECAY**stage, _LAST_BIAS * math.sqrt(self.tolerance))
            refined = not last and self._too_coarse(after, noise, bias) and self.trials.refine()
            if settled and not refined:
                verdict = self._checked(noise, scale)
                if not verdict.failures or verdict.is_final or last:
                    return verdict, f"within {budget}" * bool(last and verdict.failures)
                self._mend(verdict)
            if last:
                break
            learner.follow_paths()
        return None, f"within {budget}: {why}"

    def _checked(self, noise: Noise, scale: float) -> Verdict:
        """A rival that wins takes the network's place, and is checked in turn."""
        for left in reversed(range(_MOST_RIVALS)):
            verdict = check(self.request, self._claim(noise, scale), self._seek(), self.budget.deadline)
            if not (verdict.rival and left):
                break
            self.learner.go_back(self.learner.trial.carried(verdict.rival))
            self._rivals += 1
        return verdict

    def _mend(self, verdict: Verdict) -> None:
        if verdict.tail is not self.trials.tail:
            self.trials.stratify(verdict.tail)
        elif not verdict.rival:
            self.trials.refine()

    def _claim(self, noise: Noise, scale: float) -> Claim:
        learner, duals = self.learner, self.learner.trial.objective.duals
        trial, point = learner.trial, learner.trial(learner.weights, noise, backward=False)
        cost, doubt, ranges = math.nan, math.inf, learner.multipliers.ranges(point.excess)
        if scale:
            finer = self.trials.at(1, None, duals)(learner.weights, noise, backward=False).sums.cost
            gap, order = float(np.mean(finer - point.sums.cost)), trial.paths.source.order
            cost = float(finer.mean()) + gap / (2**order - 1)
            doubt = remainder([gap], order) + sampling_bound(finer[:, None])[0]
        controller, tail = trial.controller(learner.weights), self.trials.tail
        return Claim(controller, trial.grid.steps, cost, doubt, scale, self.tolerance, ranges, tail, duals)

    def _seek(self) -> Seek:
        trial, paths = self.learner.trial, PILOT_PATHS if self.random else 1
        curvature, duals = (self.learner.curvature, trial), trial.objective.duals
        challenge = Challenge(
            trial.family, trial.grid, self.trials.spread, paths, duals=duals, curvature=curvature, number=self._rivals
        )
        return functools.partial(find_rival, self.request, challenge, self.budget.deadline)

    def _values(self, trial: Trial, weights: Array, noise: Noise) -> Array:
        """Each replicate's estimate; infinite if more paths pass a wall than did at the start."""
        done, point = trial.paths.work_done, trial(weights, noise, backward=False)
        self.budget.charge(trial.paths.work_done - done)
        is_past_a_wall = point.outside > self.learner.outside + (STRAYS + 1 / noise.paths) * self.random
        return trial.objective.replicate_values(point) + (np.inf if is_past_a_wall else 0)

    def _too_coarse(self, values: Array, noise: Noise, allowed: float) -> bool:
        finer = self.trials.at(1, None, self.learner.trial.objective.duals)
        gaps = self._values(finer, self.learner.weights, noise) - values
        return not (np.isfinite(gaps).all() and abs(gaps.mean()) - gaps.std() / math.sqrt(len(gaps)) <= allowed)

    def _divergence(self, noise: Noise) -> SolveError:
        learner, advice = self.learner, "Use more `steps`." * bool(self.request.steps)
        what = f"Training diverged at iteration {learner.iteration:,}, on {learner.trial.grid.steps:,} steps"
        return divergence(learner.trial.paths, learner.weights, noise, what, advice)

    def _require_solvable(self, stage: int, noise: Noise, before: float, runaway: bool) -> float:
        """Returns the constraints' worst violation, relative to its range."""
        learner = self.learner
        if runaway:
            raise SolveError(
                f"The cost is unbounded below: after {learner.iteration:,} iterations it falls ever faster. Check the "
                "cost's sign, since it is minimised; or add a running cost or `bounds`."
            )
        if not learner.trial.objective.constraints:
            return 0.0
        excess = learner.trial(learner.weights, noise, backward=False).excess
        violation, relation = learner.multipliers.worst_violation(excess)
        if stage >= _STUCK_FROM_STAGE and violation > max(_STUCK_SHARE * before, _STUCK_VIOLATION):
            raise SolveError(
                f"The constraints cannot be met: {relation} is still off by {violation:.0%} of its range after "
                f"{learner.iteration:,} iterations. Loosen it, widen the bounds, or lengthen the horizon."
            )
        return learner.multipliers.worst_violation(excess, or_slack=True)[0]

    def _outcome(self, why: str) -> Outcome:
        trial, history = self.learner.trial, History.thinned(self.learner.history)
        controller, duals = trial.controller(self.learner.weights), trial.objective.duals
        return Outcome(
            controller, trial.grid.times, history, False, duals=duals, tolerance=self.tolerance, shortfall=why
        )

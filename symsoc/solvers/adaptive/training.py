"""Adaptive for policies with too many weights for a fixed sample: fresh batches, in stages of doubling effort."""

import dataclasses
import itertools
import math

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.errors import SolveError
from symsoc.runtime.divergence import diverged, divergence
from symsoc.runtime.noise import PILOT, TRAINING, Noise, stream
from symsoc.solvers.adaptive.adam import Adam
from symsoc.solvers.adaptive.budget import Budget
from symsoc.solvers.adaptive.trials import REPLICATES, Trials
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.multipliers import Multipliers
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial

_FIRST_ITERATIONS, _FIRST_BATCH = 100, 128  # they double in turn
_FIRST_RATE, _RATE_DECAY = 0.1, 0.75  # in units, and from stage to stage
_PILOT_PATHS, _CURVATURE_PATHS, _SINGLE_PATHS = 512, 64, 16
_TRAINING_OVER_TESTING = 16  # in paths
# A stage that would not leave room for a longer one takes all that is left, by running up to three times as long.
_NEXT_TWO_STAGES, _STRETCH, _USABLE, _SPENT = 5, 3, 0.95, 0.9
_FIRST_BIAS, _BIAS_DECAY, _LAST_BIAS = 0.3, 0.4, 1 / 4  # of the gain, by the steps; the last times the tolerance's root
_LOST_BATCHES, _BATCHES_A_LOSS = 3, 20  # that may diverge in a stage: a few, and one in so many
_STUCK_FROM_STAGE, _STUCK_SHARE, _STUCK_VIOLATION = 5, 0.9, 0.1  # a violation that stays this large cannot be mended
_LEAST_UNIT = 10  # a control's unit is at least one part in so many of what would change the cost by its size
_NOTE_EVERY, _THINNING, _WORK_A_WEIGHT = 10, 8, 500


class Training:
    def __init__(self, trials: Trials, tolerance: float, budget: Budget) -> None:
        self.trials, self.request, self.tolerance, self.budget = trials, trials.request, tolerance, budget
        self.random = self.request.instance.model.is_random
        self.history: list[tuple[int, float, float]] = []
        self.iteration = 0
        trials.stabilise(self._sample(), None)
        self.trial = trials.at(0, None)
        self.weights = first_weights(self.request, self.trial)
        self.request.best = lambda: self._outcome("it was interrupted")
        self.units = self._measure_scales()

    def _sample(self, paths: int = _PILOT_PATHS, stage: int = 0) -> Noise:
        return Noise(stream(self.request.seed, PILOT, stage), paths if self.random else 1, REPLICATES)

    def run(self) -> Outcome:
        budget, why = self.budget, "no stage was completed"
        idle = first_weights(dataclasses.replace(self.request, guess=None), self.trial)
        idle_cost, start_cost = (self._values(self.trial, w, self._sample()).mean() for w in (idle, self.weights))
        gain, scale, last_stage, violation = float(np.nan_to_num(idle_cost - start_cost)), 0.0, 0.0, math.inf
        # A few paths that blow up on long steps may stay finite. Their scatter would then hide any change in the cost.
        usual = np.inf if self.trial.objective.constraints else abs(start_cost) + abs(idle_cost) or np.inf

        def sound(values: Array) -> bool:
            return not diverged(np.maximum(values, 0), usual + abs(gain)) and not diverged(values)

        for stage in itertools.count():
            used, start = budget.used, self.weights
            last = used + _NEXT_TWO_STAGES * last_stage > _USABLE
            batch = _FIRST_BATCH << (stage + 1) // 2 if self.random else 1
            iterations = _FIRST_ITERATIONS << (stage // 2 if self.random else stage)
            stable = self._train(stage, iterations * (_STRETCH if last else 1), batch, allowance=_USABLE - used)
            noise = self._sample(
                max(_PILOT_PATHS, 1 << (batch * iterations // _TRAINING_OVER_TESTING).bit_length() - 1), stage
            )
            before, after = (self._values(self.trial, weights, noise) for weights in (start, self.weights))
            last, last_stage = last or budget.used > _SPENT, budget.used - used
            if not (stable and sound(before) and sound(after)):
                if not sound(after) or after.mean() > before.mean():
                    self.weights, after = start, before
                if last and stage:
                    if not np.isfinite(after).all():
                        raise self._divergence(noise)
                    break
                self._recover(noise, stable)
                continue

            fall, doubt = float(np.mean(before - after)), float(np.std(before - after) / math.sqrt(len(after)))
            if fall < -2 * doubt and not self.trial.objective.constraints:
                self.weights = start
            else:
                gain += fall
            scale = scale or abs(gain) + abs(start_cost)
            violation = self._require_solvable(
                stage, noise, violation, runaway=fall > gain / 2 and diverged(gain, scale)
            )
            why = f"its last stage changed the cost by {abs(fall):.1e}, of a gain of {abs(gain):.1e}"
            why += f", and the constraints are off by {violation:.1e} of their range" * (violation > self.tolerance)
            settled = stage > 1 and abs(fall) + doubt <= self.tolerance * abs(gain) and violation <= self.tolerance
            bias = abs(gain) * max(_FIRST_BIAS * _BIAS_DECAY**stage, _LAST_BIAS * math.sqrt(self.tolerance))
            refined = not last and self._too_coarse(after, noise, bias) and self.trials.refine()
            if settled and not refined:
                return self._outcome("")
            if last:
                break
            self._follow_paths()
        return self._outcome(why)

    def _values(self, trial: Trial, weights: Array, noise: Noise) -> Array:
        done = trial.paths.work_done
        values = trial.objective.replicate_values(trial(weights, noise, backward=False))
        self.budget.charge(trial.paths.work_done - done)
        return values

    def _too_coarse(self, values: Array, noise: Noise, allowed: float) -> bool:
        gaps = self._values(self.trials.at(1, None, self.trial.objective.duals), self.weights, noise) - values
        return not (np.isfinite(gaps).all() and abs(gaps.mean()) - gaps.std() / math.sqrt(len(gaps)) <= allowed)

    def _recover(self, noise: Noise, stable: bool) -> None:
        """Paths have diverged, so the steps are halved."""
        if not self.trials.refine() and not stable:
            raise self._divergence(noise)
        self._follow_paths()

    def _divergence(self, noise: Noise) -> SolveError:
        what = f"Training diverged at iteration {self.iteration:,}, on {self.trial.grid.steps:,} steps"
        return divergence(self.trial.paths, self.weights, noise, what, "Use more `steps`." * bool(self.request.steps))

    def _follow_paths(self) -> None:
        """Scales the inputs to where the paths now go, and the steps to the size that the control has reached."""
        controller = self.trial.controller(self.weights)
        self.trials.follow(self.trial, self.weights)
        self.trial = self.trials.at(0, None, self.trial.objective.duals)
        self.multipliers: Multipliers = self.multipliers.on(self.trial)
        self.weights = self.trial.revived(self.trial.family.fit(controller, self.trial.times), self.trials.spread)
        times, states = self.trials.spread.samples
        sizes = np.sqrt(np.mean(controller(times[::_THINNING], states[::_THINNING]) ** 2, axis=0))
        self.units[: len(sizes)] = np.maximum(sizes, self.units[: len(sizes)] / 2)

    def _measure_scales(self) -> Array:
        """Each group's unit. A control's is the Newton step that one path asks for, by the Hamiltonian's curvature."""
        trial, weights, noise = self.trial, self.weights, self._sample()
        offsets, objective = trial.family.offsets, trial.objective
        few = Noise(noise.key, min(noise.paths, _CURVATURE_PATHS))
        curvature = measure_curvature(trial, weights, few, trial(weights, few))
        steps = curvature.steps(trial)
        self.multipliers = Multipliers(trial, weights, noise, lambda slope: steps * slope * offsets)
        if objective.constraints:
            self.multipliers.restart()
            trial(weights, noise, backward=False)
        singles = [
            trial.paths.sample(weights, Noise(noise.key, 1, iteration=i)).gradient[0, 0] for i in range(_SINGLE_PATHS)
        ]
        newton = np.nan_to_num(np.sqrt(np.mean((np.array(singles) * steps)[:, offsets] ** 2, axis=0)))
        large = curvature.units[: len(newton)]
        return np.append(np.clip(newton, large / (_LEAST_UNIT * len(newton) if self.random else 2), large), 1.0)

    def _train(self, stage: int, iterations: int, batch: int, allowance: float) -> bool:
        """One stage, which ends with the iterations or with its share of the budget. False if the paths diverge."""
        paths, family, objective, budget = self.trial.paths, self.trial.family, self.trial.objective, self.budget
        adam = Adam(_FIRST_RATE * _RATE_DECAY**stage * self.units[family.groups] / family.sizes)
        key, begun = stream(self.request.seed, TRAINING, stage), budget.used
        failures, costs, noted = 0, [], self.weights
        if objective.count:
            self.trial(self.weights, self._sample(2 * _PILOT_PATHS), backward=False)
        for count in range(1, iterations + 1):
            progress = max(count / iterations, (budget.used - begun) / max(allowance, TINY))
            if progress > 1:
                break
            self.iteration += 1
            sums = paths.sample(self.weights, Noise(key, batch, iteration=count))
            budget.charge(paths.work(Noise(key, batch)) + budget.CALL + _WORK_A_WEIGHT * self.weights.size)
            if diverged(sums.cost) or diverged(sums.gradient):
                failures += 1
                if failures > _LOST_BATCHES + count / _BATCHES_A_LOSS:
                    return False
                continue
            if objective.count:
                self.multipliers.follow(sums)
            self.weights = self.weights - adam.step(sums.gradient[0, 0], progress)
            costs.append(sums.cost[0])
            if len(costs) == _NOTE_EVERY:
                change = np.linalg.norm(self.weights - noted) / np.linalg.norm(self.weights)
                self.history.append((self.iteration, float(np.mean(costs)), float(change)))
                costs, noted = [], self.weights
                self.request.progress.show(budget.used)
        return True

    def _require_solvable(self, stage: int, noise: Noise, before: float, runaway: bool) -> float:
        """Returns the constraints' worst violation, relative to its range."""
        if runaway:
            raise SolveError(
                f"The cost is unbounded below: after {self.iteration:,} iterations it falls ever faster. Check the "
                "cost's sign, since it is minimised; or add a running cost or `bounds`."
            )
        violation, relation = self.multipliers.worst_violation(self.weights, noise)
        if stage >= _STUCK_FROM_STAGE and violation > max(_STUCK_SHARE * before, _STUCK_VIOLATION):
            raise SolveError(
                f"The constraints cannot be met: {relation} is still off by {violation:.0%} of its range after "
                f"{self.iteration:,} iterations. Loosen it, widen the bounds, or lengthen the horizon."
            )
        return violation

    def _outcome(self, why: str) -> Outcome:
        trial = self.trial
        return Outcome(
            trial.controller(self.weights),
            trial.grid.times,
            History.thinned(self.history),
            converged=not why,
            duals=trial.objective.duals,
            tolerance=self.tolerance,
            shortfall=self.budget.shortfall(why),
        )

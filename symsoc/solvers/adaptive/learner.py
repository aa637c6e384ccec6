"""A network's weights while they are trained: their scales, and Adam's steps on fresh batches."""

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.runtime.divergence import diverged
from symsoc.runtime.noise import PILOT, TRAINING, Noise, stream
from symsoc.solvers.adaptive.adam import Adam
from symsoc.solvers.adaptive.trials import REPLICATES, Trials
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.effort import Effort, measure_effort
from symsoc.solvers.multipliers import Multipliers
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.starting import first_weights

PILOT_PATHS, _CURVATURE_PATHS, _SINGLE_PATHS = 512, 64, 16
_FIRST_RATE, _RATE_DECAY = 0.1, 0.75  # in units, and from stage to stage
_LOST_BATCHES, _BATCHES_A_LOSS = 3, 20  # that may diverge in a stage: a few, and one in so many
_STRAY_PATHS = 2  # in a batch, that may pass a wall by chance
_SLOWER, _RECOVERY = 0.5, 1.02  # the rate, after a step past a wall and after one that is not
_LEAST_UNIT = 10  # a control's unit is at least one part in so many of what would change the cost by its size
_NOTE_EVERY, _THINNING, _WORK_A_WEIGHT = 10, 8, 500


class Learner:
    def __init__(self, trials: Trials, budget: Budget) -> None:
        self._trials, self._request, self._budget = trials, trials.request, budget
        self._random = self._request.instance.model.is_random
        self.history: list[tuple[int, float, float]] = []
        self.iteration = 0
        trials.stabilise(self.sample(), None)
        self.trial = trial = trials.at(0, None)
        self.weights = weights = first_weights(self._request, trial)
        noise, offsets = self.sample(), trial.family.offsets
        few = Noise(noise.key, min(noise.paths, _CURVATURE_PATHS))
        self.curvature = measure_curvature(trial, weights, few, trial(weights, few))
        steps = self.curvature.steps(trial)
        self.multipliers: Multipliers = Multipliers(trial, weights, noise, lambda slope: steps * slope * offsets)
        self.multipliers.restart()
        first = trial(weights, noise, backward=False)
        self.outside, self._cost = first.outside, first.cost
        # A control's unit is the Newton step that one path asks for, by the Hamiltonian's curvature.
        singles = [trial.paths.sample(weights, Noise(noise.key, 1, iteration=i)) for i in range(_SINGLE_PATHS)]
        newton = np.array([sums.gradient[0, 0] for sums in singles]) * steps
        newton = np.nan_to_num(np.sqrt(np.mean(newton[:, offsets] ** 2, axis=0)))
        large = self.curvature.units[: len(newton)]
        self._units = np.append(np.clip(newton, large / (_LEAST_UNIT * len(newton) if self._random else 2), large), 1.0)

    def sample(self, paths: int = PILOT_PATHS, stage: int = 0) -> Noise:
        noise = Noise(stream(self._request.seed, PILOT, stage), paths if self._random else 1, REPLICATES)
        return noise.towards(self._trials.tail)

    def go_back(self, weights: Array) -> None:
        self.weights = weights

    def effort(self, cost: float) -> Effort:
        self._cost = cost
        return measure_effort(
            self.trial, self.trial.controller(self.weights), self._trials.spread, self.curvature, cost
        )

    def follow_paths(self) -> None:
        """Scales the inputs to where the paths now go, and the steps to the size that the control has reached."""
        trials, controller = self._trials, self.trial.controller(self.weights)
        trials.follow(self.trial, self.weights)
        self.trial = trials.at(0, None, self.trial.objective.duals)
        self.multipliers = self.multipliers.on(self.trial)
        self.weights = self.trial.revived(self.trial.carried(controller), trials.spread)
        times, states = trials.spread.samples
        squares = np.mean(controller(times[::_THINNING], states[::_THINNING]) ** 2, axis=0)
        sizes = np.sqrt(np.minimum(squares, self.effort(self._cost).squares))
        self._units[: len(sizes)] = np.maximum(sizes, self._units[: len(sizes)] / 2)

    def train(self, stage: int, iterations: int, batch: int, allowance: float) -> bool:
        """One stage, which ends with the iterations or with its share of the budget. False if the paths diverge."""
        paths, family, objective, budget = self.trial.paths, self.trial.family, self.trial.objective, self._budget
        adam = Adam(_FIRST_RATE * _RATE_DECAY**stage * self._units[family.groups] / family.sizes)
        key, begun, tail = stream(self._request.seed, TRAINING, stage), budget.used, self._trials.tail
        failures, costs, noted, sound, pace = 0, [], self.weights, self.weights, 1.0
        if objective.count:
            self.trial(self.weights, self.sample(2 * PILOT_PATHS), backward=False)
        for count in range(1, iterations + 1):
            progress = max(count / iterations, (budget.used - begun) / max(allowance, TINY))
            if progress > 1:
                break
            self.iteration += 1
            noise = Noise(key, batch, replicates=int(bool(tail)), iteration=count).towards(tail)
            sums = paths.sample(self.weights, noise)
            budget.charge(paths.work(noise) + budget.CALL + _WORK_A_WEIGHT * self.weights.size)
            is_lost = diverged(sums.cost) or diverged(sums.gradient)
            if is_lost or sums.outside > 2 * self.outside + _STRAY_PATHS / batch * self._random:
                failures += is_lost and self.weights is sound  # else it is the last step's fault, and is taken back
                if failures > _LOST_BATCHES + count / _BATCHES_A_LOSS:
                    return False
                self.weights, pace = sound, pace * _SLOWER
                continue
            if objective.count:
                self.multipliers.follow(sums)
            sound, pace = self.weights, min(pace * _RECOVERY, 1)
            self.weights = self.weights - pace * adam.step(sums.gradient[0, 0], progress)
            costs.append(sums.cost[0])
            if len(costs) == _NOTE_EVERY:
                change = np.linalg.norm(self.weights - noted) / np.linalg.norm(self.weights)
                self.history.append((self.iteration, float(np.mean(costs)), float(change)))
                costs, noted = [], self.weights
                self._request.progress.show(budget.used)
        return True

"""Adaptive for policies with too many weights for a fixed sample: Adam on fresh batches, in stages of doubling effort."""

import itertools
import math

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.results.outcome import History, Outcome
from symsoc.runtime.divergence import divergence
from symsoc.runtime.noise import PILOT, TRAINING, Noise, stream
from symsoc.solvers.adaptive.budget import Budget
from symsoc.solvers.adaptive.rungs import Rungs
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.penalties import compliances, covered_ranges, natural_penalties
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial

_FIRST_ITERATIONS = 100
_FIRST_BATCH = 128
_FIRST_RATE = 0.1


class Training:
    def __init__(self, rungs: Rungs, tolerance: float, budget: Budget) -> None:
        self.rungs, self.request, self.tolerance, self.budget = rungs, rungs.request, tolerance, budget
        self.random = self.request.instance.model.is_random
        self.history: list[tuple[int, float, float]] = []
        self.iteration = 0

    def _sample(self, paths: int, number: int) -> Noise:
        return Noise(stream(self.request.seed, PILOT, number), paths if self.random else 1, 8)

    def run(self) -> Outcome:
        rungs, budget = self.rungs, self.budget
        rungs.stabilise(self._sample(512, 0), None)
        self.trial = rungs.trial(0, None)
        self.weights = first_weights(self.request, self.trial)
        self.request.best = lambda: self._outcome("it was interrupted")
        self._measure_scales()
        gain, last_stage = 0.0, 0.0
        for stage in itertools.count():
            used, start = budget.used, self.weights
            # A stage that would not leave room for a longer one takes all that is left.
            last = used + 5 * last_stage > 0.95
            batch = _FIRST_BATCH << (stage + 1) // 2 if self.random else 1
            iterations = _FIRST_ITERATIONS << (stage // 2 if self.random else stage)
            stable = self._train(iterations * (3 if last else 1), batch, _FIRST_RATE * 0.75**stage, 0.95 - used)
            noise = self._sample(max(512, 1 << (batch * iterations // 16).bit_length() - 1), stage)
            before, after = (self._values(self.trial, weights, noise) for weights in (start, self.weights))
            if not stable or not np.all(np.isfinite(before + after)):
                self.weights = self.weights if np.all(np.isfinite(after)) else start
                if budget.used > 0.9 and stage:
                    break
                if not self._refine() and not stable:
                    raise self._failure(noise)
                continue
            fall = float(np.mean(before - after))
            doubt = float(np.std(before - after)) / math.sqrt(max(len(after) - 1, 1))
            gain += fall
            self._require_bounded(gain, stage, fall)
            if fall < -2 * doubt and not self.trial.objective.constraints:
                self.weights, gain = start, gain - fall
            last_stage = budget.used - used
            if last or budget.used > 0.9:
                settled = stage > 1 and abs(fall) + doubt <= self.tolerance * abs(gain) and self._feasible(noise)
                if settled:
                    return self._outcome("")
                break
            if self._too_coarse(after, noise, abs(gain) * max(0.3 * 0.4**stage, math.sqrt(self.tolerance) / 4)) and self._refine():
                continue
            if stage > 1 and abs(fall) + doubt <= self.tolerance * abs(gain) and self._feasible(noise):
                return self._outcome("")
            self._follow_paths()
        return self._outcome(f"its last stage still changed the cost by {abs(fall):.1e}, of a gain of {abs(gain):.1e}" if gain else "no stage was completed")

    def _values(self, trial: Trial, weights: Array, noise: Noise) -> Array:
        done = trial.paths.work_done
        values = trial.objective.replicate_values(trial(weights, noise, backward=False))
        self.budget.work += trial.paths.work_done - done
        return values

    def _too_coarse(self, values: Array, noise: Noise, allowed: float) -> bool:
        finer = self.rungs.trial(1, None, self.trial.objective.duals)
        gaps = self._values(finer, self.weights, noise) - values
        return not abs(gaps.mean()) - gaps.std() / math.sqrt(len(gaps)) <= allowed

    def _refine(self) -> bool:
        refined = self.rungs.refine()
        self._follow_paths()
        return refined

    def _follow_paths(self) -> None:
        """Scales the inputs to where the paths now go, and the steps to the size that the control has reached."""
        controller = self.trial.controller(self.weights)
        self.rungs.follow(self.trial, self.weights)
        self.trial = self.rungs.trial(0, None, self.trial.objective.duals)
        self.weights = self.trial.revived(self.trial.family.fit(controller, self.trial.times), self.rungs.spread)
        times, states = self.rungs.spread.samples
        sizes = np.sqrt(np.mean(controller(times[::8], states[::8]) ** 2, axis=0))
        self.units[: len(sizes)] = np.maximum(sizes, self.units[: len(sizes)] / 2)

    def _measure_scales(self) -> None:
        """A control's unit is the Newton step that a single path asks for, by the Hamiltonian's curvature."""
        trial, weights, noise = self.trial, self.weights, self._sample(512, 0)
        family, objective = trial.family, trial.objective
        few = Noise(noise.key, min(noise.paths, 64))
        point = trial(weights, few)
        curvature = measure_curvature(trial, weights, few, point)
        steps = curvature.steps(trial)
        self.compliance = np.zeros(0)
        if objective.constraints:
            self.compliance = compliances(trial, weights, noise, lambda slope: steps * slope * family.offsets)
            objective.penalties[:] = 3 * natural_penalties(self.compliance)
        self.first_cost = trial(weights, noise, backward=False).cost
        objective.frozen = True
        singles = np.array([trial(weights, Noise(noise.key, 1, iteration=i)).gradient[0] for i in range(16)])
        objective.frozen = False
        newton = np.sqrt(np.mean((singles * steps)[:, family.offsets] ** 2, axis=0))
        large = curvature.units[: len(newton)]
        self.units = np.append(np.clip(np.nan_to_num(newton), large / (10 * len(newton)) if self.random else large / 2, large), 1.0)

    def _train(self, iterations: int, batch: int, rate: float, allowance: float) -> bool:
        """One stage, with the rate falling to zero by the last iteration or the end of the allowance. False if unstable."""
        trial, budget, objective = self.trial, self.budget, self.trial.objective
        rates = rate * self.units[trial.family.groups] / trial.family.sizes
        weights, key, begun = self.weights.copy(), stream(self.request.seed, TRAINING), budget.used
        momentum, square, typical = np.zeros_like(weights), np.zeros_like(weights), math.inf
        failures, costs, noted = 0, [], weights.copy()
        if objective.count:
            trial(weights, self._sample(1024, 0), backward=False)
        for count in range(1, iterations + 1):
            progress = max(count / iterations, (budget.used - begun) / max(allowance, 1e-9))
            if progress > 1:
                break
            self.iteration += 1
            done = trial.paths.work_done
            sums = trial.paths.sample(weights, Noise(key, batch, iteration=self.iteration << 20 >> batch.bit_length()))
            budget.work += trial.paths.work_done - done + budget.CALL + 500 * weights.size
            gradient = sums.gradient[0] * rates
            size = math.sqrt(np.vdot(gradient, gradient)) if np.all(np.isfinite(gradient)) else math.nan
            if not math.isfinite(size + sums.cost[0]):
                failures += 1
                if failures > 3 + count / 20:
                    return False
                continue
            if size > 3 * typical:  # one wild path must not undo a stage
                gradient *= 3 * typical / size
            typical = size if count == 1 or not 0 < typical < math.inf else 0.9 * typical + 0.1 * min(size, 3 * typical)
            if objective.count:
                objective.follow(sums, pace=0.5, ascent=0.05)
            momentum += 0.15 * (gradient - momentum)
            square += max(0.02, 1 / count) * (gradient * gradient - square)
            weights -= (min(count / 5, 1) * min(1.5 * (1 - progress) + 0.01, 1)) * rates * momentum / (np.sqrt(square) + 1e-8 * typical + 1e-300)
            self.weights = weights
            costs.append(sums.cost[0])
            if len(costs) == 10:
                self.history.append((self.iteration, float(np.mean(costs)), float(np.linalg.norm(weights - noted) / np.linalg.norm(weights))))
                costs, noted = [], weights.copy()
                self.request.progress.show(budget.used)
        return True

    def _feasible(self, noise: Noise) -> bool:
        objective = self.trial.objective
        if not objective.constraints:
            return True
        excess = self.trial(self.weights, noise, backward=False).excess
        ranges = covered_ranges(objective, excess) + 1e-300
        return bool(np.all(np.where(objective.equality, np.abs(excess), excess) <= self.tolerance * ranges))

    def _require_bounded(self, gain: float, stage: int, fall: float) -> None:
        if stage == 0:
            self.first_gain = abs(gain)
        elif gain > 1e6 * (self.first_gain + abs(self.first_cost)) and fall > gain / 2:
            raise SolveError(
                f"The cost is unbounded below: it has fallen by {gain:.3g} in {self.iteration:,} iterations, ever "
                "faster. Check the cost's sign, since it is minimised; or add a running cost or `bounds`."
            )

    def _failure(self, noise: Noise) -> SolveError:
        what = f"Training diverged at iteration {self.iteration:,}, on {self.trial.grid.steps:,} steps"
        return divergence(self.trial.paths, self.weights, noise, what, "Use more `steps`." if self.request.steps else "")

    def _outcome(self, why: str) -> Outcome:
        trial = self.trial
        return Outcome(
            trial.controller(self.weights.copy()),
            trial.grid.times,
            History.thinned(self.history),
            converged=not why,
            duals=trial.objective.duals,
            tolerance=self.tolerance,
            shortfall=f"The tolerance was not met within {self.budget.name}: {why}." if why else "",
        )

"""Driving the kernel's own loop of projected gradient steps, for SGD and Grid."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.codegen.spec import SIGNALS
from symsoc.errors import ProblemError, SolveError
from symsoc.runtime.divergence import diverged, divergence
from symsoc.runtime.noise import Noise
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.solver import Request
from symsoc.solvers.trial import Trial

_HISTORY_ENTRIES = 200
_RATES_AT_ONCE = 1 << 16


class Descent:
    """weights ← P(weights - rate * scales * gradient), where the gradient is summed over an iteration's paths."""

    def __init__(
        self,
        request: Request,
        trial: Trial,
        weights: Array,
        noise: Noise,
        scales: Array,
        iterations: int,
        average_from: int,
    ) -> None:
        self.request, self.trial, self.noise, self.iterations = request, trial, noise, iterations
        self.weights, self.done = weights.copy(), 0
        self._average, self._average_from = np.zeros_like(weights), average_from
        every = -(-iterations // _HISTORY_ENTRIES)
        cost_every = 8 if every >= 64 else 1
        self._every = -(-every // cost_every) * cost_every
        self._history = np.zeros((iterations // self._every + 1, 2))
        self._fields = {
            "scales": np.ascontiguousarray(np.broadcast_to(scales, weights.shape)),
            "average": self._average,
            "average_from": average_from,
            "history": self._history,
            "history_every": self._every,
            "previous": weights.copy(),
        } | ({"cost_every": cost_every} if "cost_every" in trial.paths.call else {})
        request.best = self.outcome

    def advance(self, until: int, rate: float | Callable[[Any], Any], decay: float = 0.0) -> None:
        while self.done < until:
            if callable(rate):
                stop = min(until, self.done + _RATES_AT_ONCE)
                self._run(stop, rates=_scheduled_rates(rate, self.done, stop), rate=0.0, decay=0.0)
            else:
                self._run(until, rates=None, rate=rate, decay=decay)

    def _run(self, until: int, **rates: Any) -> None:
        paths, progress = self.trial.paths, self.request.progress
        call, executor = paths.call, paths.resources.executor
        paths.prepare(self.weights, self.noise, sets=2, spare=paths.resources.threads)
        call.set(**self._fields, **rates, iteration=self.done, last_iteration=until)
        try:
            if executor and call.job.shares > 1:
                self._run_on_workers(until, rates["rates"])
            else:
                work = paths.work(self.noise) * (until - self.done)
                paths.run("descend", work, lambda: progress.show(call.signals[SIGNALS["DONE"]] / self.iterations))
        finally:
            self.done = max(self.done, int(call.signals[SIGNALS["DONE"]]))
            call.set(iteration=self.noise.iteration)
        progress.show(self.done / self.iterations)
        if call.signals[SIGNALS["FAILED"]] or not np.all(np.isfinite(self.weights)):
            raise self.failure()

    def _run_on_workers(self, until: int, rates: Array | None) -> None:
        """The workers sample each iteration, and the kernel here makes the same update as it would alone."""
        paths = self.trial.paths
        call, first = paths.call, self.done
        assert paths.resources.executor
        while self.done < until:
            call.set(
                iteration=self.done,
                last_iteration=self.done + 1,
                rates=None if rates is None else rates[self.done - first :],
            )
            call.sample_on(paths.resources.executor)
            with call.using(last_share=0):
                call.run("descend", threads=1, brief=True)
            if call.signals[SIGNALS["FAILED"]]:
                return
            self.done += 1
            self.request.progress.show(self.done / self.iterations)

    def failure(self) -> SolveError:
        noise = Noise(self.noise.key, self.noise.paths, iteration=self.done, supplied=self.noise.supplied)
        advice = "Lower the `rate`, use more `steps`, bound the controls, or use Adaptive(), which needs no rate."
        return divergence(
            self.trial.paths, self.weights, noise, f"The descent diverged at iteration {self.done + 1:,}", advice
        )

    def require_settled(self) -> None:
        """A run can blow up without reaching infinity in the iterations that it was given."""
        entries = np.abs(self._history[: self.done // self._every])  # of the cost, and of the squared change
        if len(entries) > 2 and entries[-1, 1] > entries[-2, 1]:
            early = entries[: 1 + len(entries) // 10].max(axis=0)
            if diverged(entries[-1, 0], early[0]) and diverged(np.sqrt(entries[-1, 1]), np.sqrt(early[1])):
                raise self.failure()

    @property
    def falls_without_end(self) -> bool:
        """Too high a rate makes the cost rise. If it fell as the run blew up, a lower rate would only hide that."""
        costs = self._history[: self.done // self._every, 0]
        return len(costs) > 2 and bool(np.all(np.diff(costs) < 0) and diverged(costs[-1], abs(costs[0])))

    def outcome(self, **more: Any) -> Outcome:
        trial, entries = self.trial, self.done // self._every
        count = self.done - self._average_from
        weights = trial.project(self._average / count) if count > 0 else self.weights.copy()
        costs, changes = self._history[:entries].T
        job = trial.paths.call.job
        samples = self.noise.paths * (job.steps * job.mesh_points if self.noise.from_mesh else 1)
        size = float(np.linalg.norm(weights)) or 1.0
        history = History(
            self._every * np.arange(1, entries + 1), costs / (self._every * samples), np.sqrt(changes) / size
        )
        more |= {"duals": trial.objective.duals, "coefficients": trial.family.coefficients(weights)}
        return Outcome(trial.controller(weights), trial.grid.times, history, **more)


def _scheduled_rates(schedule: Callable[[Any], Any], first: int, last: int) -> Array:
    with np.errstate(all="ignore"):
        try:  # most schedules work on a whole array, which is far faster
            rates = np.array(schedule(np.arange(first, last, dtype=float)), float)
            if rates.shape != (last - first,) or not np.isclose(rates[-1], schedule(last - 1), rtol=1e-12, atol=0):
                raise ValueError
        except (TypeError, ValueError, IndexError, ArithmeticError):
            try:
                rates = np.fromiter(map(schedule, range(first, last)), float, last - first)
            except ZeroDivisionError:
                rates = np.full(1, np.inf)
    for i in np.flatnonzero(~((rates >= 0) & (rates < np.inf)))[:1]:
        raise ProblemError(
            f"`rate` gives {rates[i]} at iteration {first + i}. It must be finite and not negative; iterations count "
            "from 0, so write 0.1 / (1 + i)."
        )
    return rates

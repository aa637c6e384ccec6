"""The ways in which a rung can be refined. Each axis bounds its own part of the control's relative error."""

import itertools
import math
from abc import ABC, abstractmethod
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from symsoc import limits
from symsoc.arrays import TINY
from symsoc.estimates.extrapolation import remainder, sampling_bound
from symsoc.graph import nodes as g
from symsoc.solvers.adaptive.fit import Fit
from symsoc.solvers.adaptive.fitter import Fits, Fitter
from symsoc.solvers.adaptive.trials import Rung

_GAUSS = 0.2887  # his two points lie this far from the middle of a unit interval
_AHEAD_MARGIN, _AHEAD_NOISE = 1.35, 1 / 3  # for what the finer rung misses too; and see `Error.noise`
_LEAST_STRETCH, _MOST_STRETCH = 0.5, 10


class Error(NamedTuple):
    bound: float
    noise: float = 0.0  # how many times over the sampling error shows in it, where refining would not help


class Axis(ABC):
    name: str
    priority = 1.5  # over the sample, which shows in every other error and grows by more at a time

    def __init__(self, fitter: Fitter, fits: Fits) -> None:
        self.fitter, self.fits, self.request = fitter, fits, fitter.request

    @abstractmethod
    def error(self, rung: Rung) -> Error: ...

    @abstractmethod
    def refined(self, rung: Rung, excess: float = 1.0, room: float = 1.0) -> Rung | None:
        """None at its limit. The error is `excess` times too large, and there is `room` for so many more solves."""

    def _look_ahead(self, rung: Rung, ahead: Rung) -> Error:
        """Newton's step for a feedback on a much finer rung. Coarse rungs that all miss a narrow feature would agree.

        Only different replicates are multiplied, so that their noise cancels.
        """
        fit, land = self.fits[rung], self.fits[rung].landscape
        fine = self.fitter.trials.at(ahead.level, ahead.detail, fit.duals)
        weights, newton = fine.carried(fit.controller.unlimited), land.curvature.between(fit.trial, fine).steps(fine)
        point, metric = fine(weights, land.noise), fine.family.metric(fine.times, weights)
        with np.errstate(all="ignore"):
            steps = [newton * metric.solve(fine.gathered(slope)) for slope in point.sums.gradient]
            masses = land.stringency[fine.family.groups] * fine.mass[:, None] / fine.grid.times[-1]
            whole, *own = (np.vdot(step * masses, metric.apply(step)) for step in (np.sum(steps, axis=0), *steps))
            square = (whole - sum(own)) / (len(own) * (len(own) - 1)) if len(own) > 1 else whole
            step = np.mean(steps, axis=0)  # the curvature is rough, so one true product scales it
            length = np.vdot(step, point.gradient) / np.vdot(
                step, point.gradient - fine(weights - step, land.noise).gradient
            )
        self.fitter.budget.charge(fine.paths.work_done)
        length = min(max(length, _LEAST_STRETCH), _MOST_STRETCH) if length > 0 else 1
        return Error(_AHEAD_MARGIN * length * math.sqrt(max(np.nan_to_num(square, nan=1), 0)) / fit.size, _AHEAD_NOISE)

    def _gap(self, coarser: Fit, finer: Fit) -> float:
        """Relative to the finer control, in L2 over time and along the paths."""
        a, b, spread = finer.controller, coarser.controller, self.fitter.trials.spread
        if a.law.plain:
            middles, lengths = (a.knots[1:] + a.knots[:-1]) / 2, a.knots[1:] - a.knots[:-1]
            times = (middles + np.multiply.outer([-_GAUSS, _GAUSS], lengths)).ravel()
            weights = np.concatenate([lengths, lengths])[:, None] / (2 * a.horizon)
            own, other = a.rows_at(times), b.rows_at(times)
        else:
            own, other, weights = a(*spread.samples), b(*spread.samples), np.array(1 / len(spread.samples[0]))
        size = max(np.vdot(own * weights, own), finer.landscape.least_size**2, TINY)
        return math.sqrt(np.vdot((own - other) * weights * finer.landscape.stringency, own - other) / size)


class Steps(Axis):
    """With `steps` fixed, the levels that it compares are finer than the answer; else they are coarser."""

    name = "steps"
    _KINKED_ORDER = 1.25  # where a limit starts to bind, the control has a kink, which falls anywhere within a step
    _MOST_NOISE, _AHEAD = 4, 2
    _LEAP, _LEAP_STEPS = 0.3, 8  # a leap covers this share of the range, and so many steps of a straight line

    @property
    def compared(self) -> int:
        return 2 if self.request.policy.feedback else 3

    def error(self, rung: Rung) -> Error:
        fixed, feedback, fit = bool(self.request.steps), self.request.policy.feedback, self.fits[rung]
        # Where a control rests on a kink, its slope flips from time to time, and Newton's step would chase that.
        if fit.trial.knots is not None and not g.inputs_of(self.request.instance.system.kinks, "u"):
            return self._look_ahead(rung, replace(rung, level=rung.level + self._AHEAD))
        gaps = list(itertools.starmap(self._gap, itertools.pairwise(self._compared(rung))))
        kinked = not feedback and any(c.site != "terminal" for c in fit.trial.objective.constraints)
        order = min(fit.trial.paths.source.order, self._KINKED_ORDER if kinked else 2)
        beyond = remainder(gaps, order)
        bound = max(beyond + sum(gaps) * fixed, self._switching_error(fit))
        if not (fixed or feedback):
            # Under unstable dynamics, a control that is close in L2 may still cost far more than the optimum.
            loss = max(2 * self.fits.losses.get(rung.level, 0) / 2 ** (2 * order), 0)
            at_half_size = fit.energy / fit.landscape.stringency.max() / 2 / 2**2
            bound = max(
                bound,
                math.sqrt(
                    self.fitter.tolerance
                    * loss
                    / max(self.request.instance.magnitude(fit.point.cost), at_half_size, TINY)
                ),
            )
        return Error(bound, min(max(beyond / (gaps[-1] or 1), 1), self._MOST_NOISE))

    def claimed_cost(self, rung: Rung) -> tuple[float, float]:
        """The search's own figure for the cost in continuous time, and a bound on its error."""
        fit = self.fits[rung]
        if self.request.policy.feedback:  # its own control, on its own steps and finer ones, with no dither
            trials = [fit.trial, self.fitter.trials.at(rung.level + 1, rung.detail, fit.duals)]
            noise = replace(fit.landscape.noise, dither=None)
            weights = [fit.weights, trials[1].carried(fit.controller.unlimited)]
            costs = [trial(w, noise, backward=False).sums.cost for trial, w in zip(trials, weights, strict=True)]
        else:
            costs = [other.point.sums.cost for other in self._compared(rung)]
        order, means = fit.trial.paths.source.order, [float(values.mean()) for values in costs]
        bound = remainder([b - a for a, b in itertools.pairwise(means)], order) + sampling_bound(costs[-1][:, None])[0]
        return means[-1] + (means[-1] - means[-2]) / (2**order - 1), bound

    def _compared(self, rung: Rung) -> list[Fit]:
        lowest = 0 if self.request.steps else rung.level - self.compared + 1
        return [self.fits[replace(rung, level=lowest + i)] for i in range(self.compared)]

    def _switching_error(self, fit: Fit) -> float:
        """An open-loop control that leaps within a step may be on the wrong side for half of it, on any grid."""
        weights, grid = fit.weights, fit.trial.grid
        if not fit.trial.family.law.plain or grid.steps < 2:
            return 0.0
        leaps = np.abs(weights[1:] - weights[:-1])
        leaps[(grid.breaks[1:-1] << grid.halvings) - 1] = 0
        leaps *= leaps > max(self._LEAP, self._LEAP_STEPS / grid.steps) * (weights.max(axis=0) - weights.min(axis=0))
        return float(np.sqrt(np.vdot(leaps * fit.landscape.mass[1:], leaps) / 2)) / fit.size

    def refined(self, rung: Rung, excess: float = 1.0, room: float = 1.0) -> Rung | None:
        may_halve = not self.request.steps and self.fitter.trials.grid.steps << rung.level <= limits.STEPS // 2
        return replace(rung, level=rung.level + 1) if may_halve else None


class Mesh(Axis):
    """Along one state."""

    _FAR_AHEAD, _MOST_POINTS = 129, 5000  # it looks at this many points along its state, if the whole is no larger

    def __init__(self, fitter: Fitter, fits: Fits, state: int) -> None:
        super().__init__(fitter, fits)
        model = self.request.instance.model
        self._state, self.name = state, f"mesh in {model.shown(model.states[state])}"

    def _with(self, rung: Rung, detail: int) -> Rung:
        return replace(rung, detail=(*rung.detail[: self._state], detail, *rung.detail[self._state + 1 :]))

    def error(self, rung: Rung) -> Error:
        mesh = self.fits[rung].trial.family.mesh
        assert mesh
        room = min((self._FAR_AHEAD - 1) / (mesh.shape[self._state] - 1), self._MOST_POINTS / mesh.size)
        return self._look_ahead(rung, self._with(rung, rung.detail[self._state] + max(int(math.log2(room)), 1)))

    def refined(self, rung: Rung, excess: float = 1.0, room: float = 1.0) -> Rung | None:
        may_refine = self.fits[rung].trial.family.refinable[self._state]
        return self._with(rung, rung.detail[self._state] + 1) if may_refine else None


class Sample(Axis):
    name, priority = "sampling", 1.0
    _MARGIN = 1.1  # for stopping on a lucky estimate
    _MOST_PATHS = 1 << 27
    _POWER = 1.6  # of the error's fall that the paths must grow by: 2 for random points, and 1 for Sobol's at best
    _MOST_GROWTH = (16, 8)  # at a time: for an open loop, and for feedback
    _ROUND_UP_FROM = 0.2  # of a doubling

    def error(self, rung: Rung) -> Error:
        return Error(self._MARGIN * self.fits[rung].sampling_error)

    def refined(self, rung: Rung, excess: float = 1.0, room: float = 1.0) -> Rung | None:
        if not 1 < rung.paths < self._MOST_PATHS:
            return None
        growth = min((self._MARGIN * excess) ** self._POWER, self._MOST_GROWTH[self.request.policy.feedback], room)
        return replace(rung, paths=rung.paths << max(math.ceil(math.log2(max(growth, 1)) - self._ROUND_UP_FROM), 1))

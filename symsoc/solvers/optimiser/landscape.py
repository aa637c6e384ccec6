"""One rung's objective, on one grid and one fixed sample, with the geometry that makes it free of units."""

import math

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.control.law import Law
from symsoc.estimates.extrapolation import STRAYS
from symsoc.policies.policy import Rigid, Spread
from symsoc.runtime.divergence import divergence
from symsoc.runtime.kernel import Kernel, path_kernel
from symsoc.runtime.lagrangian import Point
from symsoc.runtime.noise import CHOICES, Noise, stream
from symsoc.schemes.second_order import HELD, SECOND_ORDER
from symsoc.solvers.curvature import Curvature, measure_curvature
from symsoc.solvers.optimiser.breakdown import Breakdown
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.optimiser.kinks import Kinks
from symsoc.solvers.optimiser.quasi_newton import Function, Minimum, QuasiNewton
from symsoc.solvers.trial import Trial
from symsoc.system.system import System

_WAVES = 6
_FLAT = 1e-2  # a control whose energy is a smaller share of the cost may rest on a plateau
_STRIDES, _MOST_SCANNED = 2.0 ** np.arange(-5.5, 50, 0.5), 4  # in units, along the first few controls
_USUAL_STRIDE = 4  # a scan goes further only while the cost does not rise: a flat start has no true unit
_NEGLIGIBLE = 1e-9  # of a control's unit: a smaller control has no relative error
_WORK_A_WEIGHT, _WORK_A_PAIR = 500, 200  # what the optimiser spends on a weight, and more for each step it remembers
# How far replicates may disagree at a new point: times their first scatter, and as a share of the control's energy.
_SCATTER_GROWTH, _SCATTER_FLOOR = 10, 1e-2


def search_kernel(system: System, law: Law) -> Kernel:
    scales_noise = law.flexible and system.control_scales_noise
    return path_kernel(system, HELD if scales_noise else SECOND_ORDER, law, single=not system.model.is_random)


class Landscape:
    def __init__(
        self, trial: Trial, weights: Array, noise: Noise, spread: Spread, budget: Budget, rigid: bool = False,
        stringency: Array | None = None, curvature: Curvature | None = None,
    ) -> None:  # fmt: skip
        """`rigid`: only add functions of time to the control. `stringency` is that of `Effort`."""
        self.trial, self.noise, self.spread, self._budget = trial, noise, spread, budget
        self._charged = trial.paths.work_done
        point = trial(weights, noise)
        if not point.is_finite:
            what = f"The paths diverge even on {trial.grid.steps:,} steps"
            raise Breakdown(lambda: divergence(trial.paths, trial.rows(weights), noise, what, ""), diverged=True)
        self.metric = trial.family.metric(trial.times, weights)
        self._preconditioner = Rigid(trial.family) if rigid else self.metric
        self._scatter = float(np.std(point.sums.cost))
        self.curvature = curvature or measure_curvature(trial.unpenalised(), weights, noise, point)
        self._steps, self.mass = self.curvature.steps(trial), trial.mass[:, None] / trial.grid.times[-1]
        self.stringency = np.ones(trial.paths.instance.system.controls) if stringency is None else stringency
        by_group = trial.family.groups_are_controls and stringency is not None
        self._plain_mass, self.is_walled = self.mass, False
        self.mass = self.mass * (self.stringency[trial.family.groups] if by_group else self.stringency.max())
        if trial.family.stochastic:  # it has no Gram matrix to say how its weights add up
            self._steps = self._steps / trial.family.sizes**2
        self.least_size = _NEGLIGIBLE * self.curvature.units.max() or TINY
        self.start = Minimum(weights, self._smoothed(weights, point), np.inf)
        if kinks := Kinks.of(trial, weights, self.curvature.units.max()):
            self.start = Minimum(kinks.project(weights), trial(kinks.project(weights), noise), np.inf)
        curved = trial.paths.source.projects and bool(trial.paths.instance.model.control_set)
        self.optimiser = QuasiNewton(self, kinks or trial, curved, self.curvature.overrated)
        self.project = (kinks or trial).project
        self.hop = kinks.hop if kinks else None

    def newton(self, gradient: Array) -> Array:
        return self._steps * self._preconditioner.solve(gradient)

    def norm(self, change: Array) -> float:
        """The root mean square of the change in the control, along the paths, at its stringency."""
        return math.sqrt(abs(np.vdot(change * self.mass, self.metric.apply(change))))

    def size(self, weights: Array) -> float:
        return max(math.sqrt(abs(np.vdot(weights * self._plain_mass, self.metric.apply(weights)))), self.least_size)

    def energy(self, weights: Array) -> float:
        """Twice what the cost would rise by if the control were wrong by its own size."""
        return abs(float(np.vdot(weights / self._steps, self.metric.apply(weights))))

    def disturbance(self, seed: int, *number: int) -> Array:
        """A few slow waves in each control, about a unit high."""
        trial, units = self.trial, self._reaches
        phases = np.outer(trial.times / trial.grid.times[-1], np.pi * np.arange(_WAVES))
        heights = np.random.default_rng(stream(seed, CHOICES, *number)).normal(size=(_WAVES, len(units)))
        return (np.cos(phases) @ heights * units)[:, trial.family.groups] * trial.family.offsets

    @property
    def _reaches(self) -> Array:
        """The units; or, for a group that has no effect here, the size of its weights."""
        groups, weights = self.trial.family.groups, np.abs(self.start.weights)
        return np.array([unit or weights[:, groups == i].max() or 1 for i, unit in enumerate(self.curvature.units)])

    @property
    def may_be_flat(self) -> bool:
        """Whether some control has no effect, or they all have hardly any."""
        cost, steered = self.trial.paths.instance.magnitude(self.start.point.cost), self.trial.family.offsets
        is_idle = not self.curvature.units[self.trial.family.groups[steered]].all()
        return is_idle or self.energy(self.start.weights) < _FLAT * cost

    def scanned(self) -> Minimum:
        """The best of the start and of constant shifts of all sizes: on a plateau, no slope points the way."""
        family, function, reaches = self.trial.family, self.around(self.start), self._reaches
        shifts = [family.offsets * (family.groups == i) * reach for i, reach in enumerate(reaches[:_MOST_SCANNED])]
        shifts += [np.sum(shifts, axis=0)] * (len(shifts) > 1)  # one control may act only through another
        best = self.start
        for ray in (side * shift for shift in shifts if shift.any() for side in (1, -1)):
            last = self.start
            for size in _STRIDES:
                weights = self.trial.project(self.start.weights + size * ray)
                if np.array_equal(weights, last.weights):
                    break
                end = Minimum(weights, function(weights), 0)
                best = end if end.point.is_finite and end.point.value < best.point.value else best
                if size >= _USUAL_STRIDE and not end.point.value <= last.point.value:
                    break
                last = end
        return best

    def _smoothed(self, weights: Array, point: Point) -> Point:
        pull = self.metric.roughness(weights)
        if pull is None:
            return point
        pull = pull / self._steps
        return point._replace(value=point.value + float(np.vdot(weights, pull)) / 2, gradient=point.gradient + pull)

    def _run(self, weights: Array, noise: Noise) -> Point:
        self._budget.spend((_WORK_A_WEIGHT + _WORK_A_PAIR * self.optimiser.pairs) * weights.size)
        point = self._smoothed(weights, self.trial(weights, noise))
        self._budget.charge(self.trial.paths.work_done - self._charged)  # with all measuring since the last call
        self._charged = self.trial.paths.work_done
        return point

    def revalued(self, weights: Array) -> Minimum:
        """After the multipliers have changed, and with them how much the replicates disagree."""
        point = self._run(weights, self.noise)
        self._scatter = max(self._scatter, float(np.std(self.trial.objective.replicate_values(point))))
        return Minimum(weights, point, np.inf)

    def around(self, anchor: Minimum, noise: Noise | None = None) -> Function:
        """The objective, for a search from the anchor. It is infinite where more paths pass a wall than there.

        A wild control can win on the luck of one path of a fixed sample. Such a gain shows in one replicate only.
        """

        def function(weights: Array) -> Point:
            point = self._run(weights, noise or self.noise)
            if point.outside > anchor.point.outside + STRAYS / 10:
                self.is_walled = True
                return point._replace(value=np.inf)
            if not self.trial.paths.source.has_baseline or len(point.sums.cost) == 1:
                return point
            allowed = _SCATTER_GROWTH * self._scatter + abs(point.value - anchor.point.value) / 2
            allowed += _SCATTER_FLOOR * self.energy(anchor.weights)
            lucky = not np.std(self.trial.objective.replicate_values(point)) <= allowed
            return point._replace(value=np.inf) if lucky else point

        return function

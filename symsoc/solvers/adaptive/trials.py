"""Making trials at each level of refinement, and finding a grid on which the paths are stable."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.control.law import Law
from symsoc.policies.policy import Detail, Spread
from symsoc.runtime.divergence import diverged, divergence
from symsoc.runtime.kernel import Kernel
from symsoc.runtime.lagrangian import Duals
from symsoc.runtime.noise import TRAINING, Noise, Tail, sobol_table, stream
from symsoc.runtime.paths import Paths
from symsoc.solvers.solver import Request
from symsoc.solvers.starting import first_weights, pilot_noise, resting_spread, scout, stabiliser
from symsoc.solvers.trial import Trial
from symsoc.system.time_grid import TimeGrid, resolving_steps

REPLICATES = 8
FEWEST_STEPS = 8
_STEPS_A_KNOT, _MOST_FIRST_KNOTS = 4, 8
_PATHS_A_PILOT = 16
_MOST_STABILISINGS = 20
# The first sample. A control variate, which feedback and controlled noise have, needs more paths to settle.
_FEW_PATHS, _PATHS, _PATHS_IF_LARGE, _LARGE = 256, 4096, 512, 20
_KEPT_STEPS = 64  # up to here, binding a kernel to a grid costs more than running it, so it is done once
MOST_STIFF_STEPS = 1 << 16


@dataclass(frozen=True)
class Rung:
    level: int  # how often the steps are halved
    detail: tuple[int, ...]  # of the mesh along each state; empty if there is none
    paths: int


class Trials:
    def __init__(self, request: Request, kernel: Callable[[Request, Law], Kernel]) -> None:
        self.request, self._kernel = request, kernel
        instance = request.instance
        steps = request.steps or instance.remember("steps", lambda: resolving_steps(instance, FEWEST_STEPS))
        if not request.steps and (tame := stabiliser(request)):  # longer steps would undo what it does
            steps = max(steps, min(2 << int(tame.growth).bit_length(), MOST_STIFF_STEPS))
        knots = max(min(steps // 2, _MOST_FIRST_KNOTS) if request.steps else steps // _STEPS_A_KNOT, 1)
        span = functools.partial(TimeGrid.over, instance.horizon, breaks=instance.breaks)
        self.grid = (
            span(steps, exactly=True) if request.steps else instance.remember(("grid", steps), lambda: span(steps))
        )
        self._knots = span(knots) if request.policy.feedback else self.grid
        self._paths: dict[int, Paths] = {}
        self._noises: dict[int, Noise] = {}
        self.tail: Tail | None = None
        self.dither: Array | None = None
        self.spread = resting_spread(instance)
        # Compiling, and the first use of SciPy, happen now: outside any time limit.
        family = request.family(self.spread, 1)
        first = kernel(request, family.law)
        _ = first.library, instance.model.is_random and sobol_table(first.source.lanes // 2)
        self.dithers = any(field.name == "dither" for field in first.source.fields)
        paths = _PATHS if instance.system.states <= _LARGE else _PATHS_IF_LARGE
        paths = paths if request.policy.feedback or instance.system.control_scales_noise else _FEW_PATHS
        self.first_rung = Rung(
            level=0, detail=(1,) * len(family.refinable), paths=paths if instance.model.is_random else 1
        )

    def noise(self, rung: Rung) -> Noise:
        """The same object each time, for which a kernel skips its set-up."""
        if rung.paths not in self._noises:
            plain = Noise(stream(self.request.seed, TRAINING), rung.paths, REPLICATES, dither=self.dither)
            self._noises[rung.paths] = plain.towards(self.tail)
        return self._noises[rung.paths]

    def stratify(self, tail: Tail | None) -> None:
        self.tail, self._noises = tail, {}
        self.first_rung = replace(self.first_rung, paths=self.noise(self.first_rung).paths)

    def shake(self, dither: Array) -> None:
        self.dither, self._noises = dither, {}

    def at(self, level: int, detail: Detail, duals: Duals | None = None, spread: Spread | None = None) -> Trial:
        """With the steps halved `level` times. A feedback varies smoothly in time, on fewer knots than steps."""
        request = self.request
        spread = spread or self.spread
        family = request.family(spread, detail)
        grid = self.grid.halved(level)
        paths = self._paths.get(grid.halvings)
        if paths is None:
            paths = Paths(self._kernel(request, family.law), request.instance, grid, family.law, request.resources)
            if family.law.plain and grid.steps <= _KEPT_STEPS and not paths.means.size:
                self._paths[grid.halvings] = paths
        if spread.baseline is not None:
            paths.use_baseline(spread.times, spread.baseline)
        return Trial(family, paths, self.knots(level), duals)

    def knots(self, level: int) -> Array | None:
        return self._knots.halved(level).knots if self.request.policy.feedback else None

    def follow(self, trial: Trial, weights: Array, paths: int = 0) -> None:
        """Meshes, metrics and the control variate follow the paths. A sample of many `paths` earns a larger pilot."""
        if self.request.policy.feedback or trial.paths.source.has_baseline:
            self.spread = trial.spread(weights, pilot_noise(self.request, trial.grid.steps, paths // _PATHS_A_PILOT))

    def follow_spread(self, spread: Spread) -> None:
        self.spread = spread

    def refine(self) -> bool:
        """Halves the steps of every level, if that is allowed."""
        if self.request.steps or self.grid.steps >= MOST_STIFF_STEPS:
            return False
        self.grid = self.grid.halved()
        return True

    def stabilise(self, noise: Noise, detail: Detail) -> None:
        """Refines until the first paths no longer blow up or overshoot a wall, then looks at where they go."""

        def sizes(level: int) -> Array:
            trial = self.at(level, detail)
            point = trial(first_weights(self.request, trial), noise)
            return np.array([abs(point.value), np.abs(point.gradient).max(), point.outside]) + TINY

        coarse = sizes(0)
        for _ in range(_MOST_STABILISINGS):
            fine = coarse if self.request.steps else sizes(1)
            # A gradient that is zero but for rounding may differ by any factor, so it counts only if there is no cost.
            pair = np.array([coarse, fine])[:, int(coarse[0] <= TINY)]
            overshoots = fine[2] < coarse[2] / 2
            if np.isfinite([coarse, fine]).all() and not diverged(pair.max(), pair.min()) and not overshoots:
                break
            if not self.refine():
                trial = self.at(0, detail)
                what = f"The paths diverge from the start, on {self.grid.steps:,} steps"
                advice = "Use more `steps`, or leave them to be chosen." if self.request.steps else ""
                raise divergence(trial.paths, trial.rows(first_weights(self.request, trial)), noise, what, advice)
            coarse = fine
        self.spread = scout(self.request, lambda spread: self.at(0, detail, spread=spread))

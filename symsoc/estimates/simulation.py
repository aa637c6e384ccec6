"""Whole paths under a control."""

from dataclasses import dataclass

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.estimates.extrapolation import REPLICATES, sampling_bound
from symsoc.estimates.running import Driven
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Duals, Lagrangian
from symsoc.runtime.noise import MOST_LANES, SIMULATION, Noise, stream
from symsoc.system.time_grid import TimeGrid

_MOST_HALVINGS = 14
_ACCURACY, _ROUNDING = 1e-3, 1e-12
_COMPARED_TIMES, _DEVIATIONS = 16, 3  # a noisy state's range is taken for so many times its size
_MOST_WORK, _MOST_NUMBERS = 1e10, 5e7


@dataclass(frozen=True, eq=False, repr=False)
class Simulation:
    times: Array  # (N + 1,)
    states: Array  # (paths, N + 1, d)
    controls: Array  # (paths, N, m): at the start of each step
    adjoints: Array  # (paths, N + 1, d): the derivative of the path's remaining cost with respect to its state
    costs: Array  # (paths,)

    def __repr__(self) -> str:
        return (
            f"Simulation({len(self.costs):,} paths of {len(self.times) - 1:,} steps, mean cost {self.costs.mean():.6g})"
        )


def simulate(
    driven: Driven, count: int, grid: TimeGrid, seed: int, duals: Duals | None, may_refine: bool
) -> Simulation:
    """Reported on the grid. If it `may_refine`, it steps finely enough in between to show what happens in truth."""
    noise, first = Noise(stream(seed, SIMULATION), count), _needed_halvings(driven, grid, seed) if may_refine else 0
    for level in range(first, first + _MOST_HALVINGS * may_refine + 1):
        simulation = _run(driven, noise, grid, level, duals)
        if np.all(np.isfinite(simulation.costs)):
            return simulation
        if grid.steps << level > limits.STEPS // 2:
            break
    raise divergence(*driven.paths(grid.halved(level)), noise, "The simulation diverged", "Use more `steps`.")


def _needed_halvings(driven: Driven, grid: TimeGrid, seed: int) -> int:
    """Until one more changes neither the cost nor any state's mean, beyond what sampling explains."""
    random = driven.instance.model.is_random
    noise = Noise(stream(seed, SIMULATION, 1), MOST_LANES * REPLICATES if random else 1, REPLICATES)

    def summary(level: int) -> tuple[Array, Array, float]:
        """Each replicate's cost and mean states at a few times, the size of each, and the work that it took."""
        paths, rows = driven.paths(grid.halved(level))
        objective = Lagrangian(paths)
        costs = objective.replicate_values(objective(rows, noise, backward=False))
        states = paths.trace(rows, noise, unrecorded=level)[0][:, :: 1 + grid.steps // _COMPARED_TIMES][:, 1:]
        means = states.reshape(len(costs), -1, states[0].size).mean(axis=1)
        ranges = np.ptp(np.vstack([states.reshape(-1, states.shape[2]), start]), axis=0) / (
            _DEVIATIONS if random else 1
        )
        sizes = np.append(driven.instance.magnitude(costs.mean()) + costs.std(), np.resize(ranges, means.shape[1]))
        return np.column_stack([costs, means]), sizes, paths.work_done

    start = driven.instance.typical_start[: driven.instance.system.states]
    if noise.paths * grid.steps * len(start) > _MOST_NUMBERS:
        return 0
    with np.errstate(all="ignore"):
        coarse = summary(0)[0]
        for level in range(_MOST_HALVINGS):
            if grid.steps << level > limits.STEPS // 2:
                break
            fine, sizes, work = summary(level + 1)
            moved = np.abs((fine - coarse).mean(axis=0)) - sampling_bound(fine - coarse)
            if np.all(moved <= _ACCURACY * sizes + _ROUNDING * np.abs(fine[0])) or work > _MOST_WORK:
                break
            coarse = fine
    return level


def _run(driven: Driven, noise: Noise, grid: TimeGrid, halvings: int, duals: Duals | None) -> Simulation:
    system, count, steps = driven.instance.system, noise.paths, grid.steps
    limits.require_memory(
        count * (steps + 1) * (2 * system.states + system.controls), f"{count:,} paths of {steps:,} steps",
        "Simulate fewer paths at a time, with a different `seed` for each part.",
    )  # fmt: skip
    paths, rows = driven.paths(grid.halved(halvings), record=True)
    if system.means:  # the costs and adjoints need the means and their prices, at the optimum's multipliers
        unpenalised = duals and Duals(duals.times, duals.multipliers, 0 * duals.penalties)
        Lagrangian(paths, unpenalised)(rows, Noise(noise.key, max(count, 4096), iteration=1), backward=False)
    states, adjoints = (np.empty((count, steps + 1, system.states)) for _ in range(2))
    controls, costs = np.empty((count, steps, system.controls)), np.empty(count)
    with paths.call.using(states=states, controls=controls, adjoints=adjoints, costs=costs, unrecorded=halvings):
        paths.sample(rows, noise)
    return Simulation(grid.times, states, controls, adjoints, costs)

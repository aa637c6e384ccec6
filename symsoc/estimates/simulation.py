"""Whole paths under a control."""

from dataclasses import dataclass

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.estimates.running import Driven
from symsoc.runtime.divergence import divergence
from symsoc.runtime.lagrangian import Duals, Lagrangian
from symsoc.runtime.noise import SIMULATION, Noise, stream
from symsoc.system.time_grid import TimeGrid

_MOST_HALVINGS = 10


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
    noise = Noise(stream(seed, SIMULATION), count)
    for level in range(_MOST_HALVINGS * may_refine + 1):
        simulation = _run(driven, noise, grid.halved(level), duals)
        if np.all(np.isfinite(simulation.costs)):
            return simulation
    raise divergence(*driven.paths(grid.halved(level)), noise, "The simulation diverged", "Use more `steps`.")


def _run(driven: Driven, noise: Noise, grid: TimeGrid, duals: Duals | None) -> Simulation:
    system, count, steps = driven.instance.system, noise.paths, grid.steps
    limits.require_memory(
        count * (steps + 1) * (2 * system.states + system.controls), f"{count:,} paths of {steps:,} steps",
        "Simulate fewer paths at a time, with a different `seed` for each part.",
    )  # fmt: skip
    paths, rows = driven.paths(grid, record=True)
    if system.means:  # the costs and adjoints need the means and their prices, at the optimum's multipliers
        unpenalised = duals and Duals(duals.times, duals.multipliers, 0 * duals.penalties)
        Lagrangian(paths, unpenalised)(rows, Noise(noise.key, max(count, 4096), iteration=1), backward=False)
    states, adjoints = (np.empty((count, steps + 1, system.states)) for _ in range(2))
    controls, costs = np.empty((count, steps, system.controls)), np.empty(count)
    with paths.call.using(states=states, controls=controls, adjoints=adjoints, costs=costs):
        paths.sample(rows, noise)
    return Simulation(grid.times, states, controls, adjoints, costs)

"""The derivative of the optimal cost with respect to each numeric parameter.

By the envelope theorem it is that of the Lagrangian at the fixed optimal control, so nothing is solved again: two
passes on the same paths, and the same kernel, give it for any parameter, in the horizon and the bounds too.
"""

import numpy as np
import sympy as sp

from symsoc.errors import ProblemError
from symsoc.estimates.cost import first_grid, first_noise
from symsoc.estimates.extrapolation import Level, extrapolate
from symsoc.estimates.running import Driven
from symsoc.graph import nodes as g
from symsoc.runtime.lagrangian import Duals, Lagrangian
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Paths
from symsoc.solvers.outcome import Outcome
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid

_NUDGE = 1e-5


def sensitivities(driven: Driven, outcome: Outcome, seed: int) -> dict[sp.Basic, tuple[float, float]]:
    instance = driven.instance
    numeric = [symbol for symbol, value in instance.values.given.items() if isinstance(value, float)]
    return {instance.model.shown(symbol): _sensitivity(driven, outcome, symbol, seed) for symbol in numeric}


def _nudged(instance: Instance, symbol: sp.Symbol) -> list[tuple[float, Instance]]:
    """The problem on both sides of the parameter's value, or at the value on a side where it is not valid."""
    value, sides = instance.values.given[symbol], []
    assert isinstance(value, float)
    for side in (1, -1):
        moved = value + side * _NUDGE * (abs(value) or 0.1)
        try:
            sides.append((moved, Instance(instance.system, instance.values.given | {symbol: moved})))
        except ProblemError:
            sides.append((value, instance))
    return sides


def _stretched(grid: TimeGrid, old: Instance, new: Instance) -> TimeGrid:
    """The grid, moved along with the horizon and the breaks."""
    before, after = (TimeGrid.over(instance.horizon, 1, instance.breaks).base for instance in (old, new))
    if len(before) != len(after):
        before, after = before[[0, -1]], after[[0, -1]]
    return TimeGrid(np.interp(grid.base, before, after), grid.breaks, grid.halvings)


def _sensitivity(driven: Driven, outcome: Outcome, symbol: sp.Symbol, seed: int) -> tuple[float, float]:
    instance, system = driven.instance, driven.instance.system
    (high, above), (low, below) = _nudged(instance, symbol)
    duals = outcome.duals and Duals(outcome.duals.times, outcome.duals.multipliers, 0 * outcome.duals.penalties)
    moves_set = bool(g.inputs_of(system.control_set.coefficients, "parameter"))
    coupling = 0.0

    def measure(grid: TimeGrid, noise: Noise) -> Level:
        nonlocal coupling
        paths, rows = driven.paths(grid)
        if moves_set and paths.law.holds_controls:
            # Pushed against the limits that bind, the control follows them when they move, outward as well.
            push = -Lagrangian(paths, duals)(rows, noise).gradient / grid.lengths[:, None]
            push *= np.resize(instance.control_scales**2, rows.shape[1])
            rows = rows + push * (100 * _NUDGE * np.abs(rows).max() / (np.abs(push).max() or 1))
        values, slopes, work = [], [], 0.0
        for side in (above, below):
            there = Paths(
                paths.kernel, side, _stretched(grid, instance, side), paths.law, paths.resources, **paths.inputs
            )
            objective = Lagrangian(there, duals)
            # A path constraint's multiplier is per share of the horizon, so it needs no rescaling with it.
            point = objective(there.project(rows), noise, backward=paths.law.plain)
            values.append(objective.replicate_values(point))
            slopes.append(point.gradient)
            work += there.work_done
        size = np.sqrt(np.sum(rows**2 * grid.lengths[:, None])) if paths.law.plain else 0
        coupling = size and size * np.sqrt(np.sum((slopes[0] - slopes[1]) ** 2 / grid.lengths[:, None])) / (high - low)
        # Each parameter gets a tenth of the work that a cost may take.
        return Level((values[0] - values[1])[:, None] / (high - low), 10 * work, paths.source.order)

    noise = first_noise(driven, seed, outcome.tail)
    limit = extrapolate(measure, lambda slope: outcome.tolerance * np.abs(slope), first_grid(driven), noise)
    value, error = float(limit.values[0]), float(limit.errors[0])
    # The control is not quite optimal, which shows at first order here.
    return value, error + (outcome.control_error or 0) * max(float(coupling), abs(value))

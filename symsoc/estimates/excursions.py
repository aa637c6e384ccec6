"""Whether the paths stay where the user's formulas are defined."""

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import ProblemError
from symsoc.estimates.running import Driven
from symsoc.graph import nodes as g
from symsoc.model.reading import brief
from symsoc.runtime.noise import Noise
from symsoc.system.checks import broken_assumption
from symsoc.system.domains import Edge
from symsoc.system.time_grid import TimeGrid

_MOST_PATHS, _MOST_NUMBERS = 512, 2_000_000
_VANISHING = 0.75  # an overshoot shrinks to less than this on steps a quarter as long


def trace(driven: Driven, grid: TimeGrid, key: int) -> Array:
    """The states of a few paths."""
    instance, (paths, rows) = driven.instance, driven.paths(grid)
    count = min(max(_MOST_NUMBERS // (grid.steps * instance.system.states), 1), _MOST_PATHS)
    return paths.trace(rows, Noise(key, count if instance.model.is_random else 1))[0]


def require_assumptions(driven: Driven, grid: TimeGrid, key: int, tolerance: float) -> None:
    """A state that was made with positive=True, or the like, must not truly cross zero."""
    model = driven.instance.model
    if not any(model.shown(x).is_nonnegative or model.shown(x).is_nonpositive for x in model.states):
        return
    coarse, fine = (np.nan_to_num(trace(driven, grid.halved(halvings), key)) for halvings in (0, 2))
    extremes = []
    for side in (-1, 1):
        before, depth = ((side * states).max(axis=1).clip(0).mean(axis=0) for states in (coarse, fine))
        crosses = (depth > tolerance * np.abs(fine).max(axis=1).mean(axis=0)) & (depth > _VANISHING * before)
        extremes.append(side * (side * fine).max(axis=(0, 1)).clip(None, np.where(crosses, np.inf, 0)))
    if message := broken_assumption(model, *extremes):
        raise ProblemError(message)


def find_excursion(driven: Driven, grid: TimeGrid, key: int, tolerance: float, past_a_wall: bool) -> str | None:
    """Words on an edge that the true paths cross, by more than the tolerance's share of their distance from it."""
    system = driven.instance.system
    hidden = set(range(system.states, len(system.x)))
    edges = [
        edge
        for edge in (system.walls if past_a_wall else system.edges)
        if not (g.inputs_of([edge.base], "means") or g.inputs_of([edge.base], "x") & hidden)
    ]
    if not edges:
        return None
    depths, times = _depths(driven, edges, grid, key)
    if not past_a_wall and np.any(depths > tolerance):
        depths *= (depths > tolerance) & (_depths(driven, edges, grid.halved(2), key)[0] > _VANISHING * depths)
    worst = int(np.argmax(depths))
    if not depths[worst] > tolerance * (not past_a_wall):
        return None
    edge, shown = edges[worst], system.model.shown
    return (
        f"the paths pass {brief(shown(edge.term.args[0]))} = 0, where {brief(shown(edge.term))} in `{edge.argument}` "
        f"ends, from about t = {times[worst]:.3g}. Add a constraint that keeps them clear of it, or write with Max "
        "what holds beyond"
    )


def _depths(driven: Driven, edges: list[Edge], grid: TimeGrid, key: int) -> tuple[Array, Array]:
    """For each edge, how far a path goes past it on average, relative to the base's size; and when one first does."""
    instance, states = driven.instance, np.nan_to_num(trace(driven, grid, key))
    times, x = np.tile(grid.times, len(states)), states.reshape(-1, states.shape[2])
    nodes = [node for edge in edges for node in (edge.base, edge.is_read, edge.exponent)]
    table = instance.values.table(nodes, times, x=x.T, u=driven.controller(times, x).T)
    base, is_read, exponent = np.nan_to_num(table).reshape(*states.shape[:2], len(edges), 3).transpose(3, 0, 1, 2)
    is_read[:, :-1, [edge.terminal for edge in edges]] = 0
    is_whole = (exponent % 1 == 0) & ~np.array([edge.is_log for edge in edges])
    beyond = np.where(is_whole, (exponent < 0) * -base * np.sign(base[:, :1]), -base).clip(0) * is_read
    sizes = np.abs(base).max(axis=1).mean(axis=0)
    return beyond.max(axis=1).mean(axis=0) / np.where(sizes > 0, sizes, 1), grid.times[
        beyond.any(axis=0).argmax(axis=0)
    ]

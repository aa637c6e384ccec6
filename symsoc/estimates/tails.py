"""Finding rare outcomes that matter, which a plain sample misses: a penalty four deviations out, or a heavy tail."""

from collections.abc import Callable, Iterator

import numpy as np

from symsoc.arrays import Array
from symsoc.estimates.extrapolation import Level, sampling_bound
from symsoc.estimates.running import Driven
from symsoc.graph import nodes as g
from symsoc.runtime.noise import Noise, Tail
from symsoc.system.system import System
from symsoc.system.time_grid import TimeGrid

_PUSH = 2.0  # deviations, by which each piece of the noise is moved to see what it does
_PIECES, _PIECES_IF_MANY, _MANY_NOISES = 16, 2, 8  # of the horizon
_MOST_NUMBERS = 2e7
_MOST_FEATURES, _MOST_TAILS = 12, 6
_ALIKE = 0.95  # the cosine between directions that need only one look
_WORTH_THE_STRATA = 2  # by what factor they must cut the sampling error, for the same number of paths


def costly_tail(
    driven: Driven,
    measure: Callable[[TimeGrid, Noise], Level],
    grid: TimeGrid,
    noise: Noise,
    plain: Level,
    wanted: Array,
) -> Noise | None:
    """The noise, stratified along the direction in which that matters most; or None if it matters in none."""
    if not np.isfinite(plain.values).all():
        return None
    system, doubt = driven.instance.system, sampling_bound(plain.values)
    if noise.paths == 1 or noise.tail or driven.hold or (is_gentle(system) and np.all(doubt <= wanted)):
        return None
    best, most = None, 1.0
    for tail in _directions(driven, grid):
        tilted = noise.towards(tail)
        values = measure(grid, tilted).values
        with np.errstate(all="ignore"):
            own, missed = sampling_bound(values), np.abs(values.mean(axis=0) - plain.values.mean(axis=0))
            surprise = (missed / np.maximum(doubt + own, wanted / 2)).max()
            saving = (doubt / np.maximum(_WORTH_THE_STRATA * own * (tilted.paths / noise.paths) ** 0.5, wanted)).max()
        if max(surprise, saving) > most:
            best, most = tilted, max(surprise, saving)
    return best


def is_gentle(system: System) -> bool:
    """Whether the formulas do nothing far out that a sample near the middle does not show."""

    def is_wild() -> bool:
        varying = g.walk(system.formulas, lambda node: node.level <= g.Level.TIME)
        return any(n.risky and n.level > g.Level.TIME and not any(a.risky for a in n.args) for n in varying)

    wild = system.remember("wild", is_wild)
    return not (wild or system.kinks or system.edges)


def _directions(driven: Driven, grid: TimeGrid) -> Iterator[Tail]:
    """In which the noise most moves each kink, each edge and each state: at the horizon, and halfway there."""
    instance, (paths, rows) = driven.instance, driven.paths(grid)
    system, draws, normals = instance.system, paths.source.draws, paths.source.normals
    noises = min(system.noises, normals)
    count = _PIECES if noises <= _MANY_NOISES else _PIECES_IF_MANY
    _, piece = np.unique((grid.midpoints / instance.horizon * count).astype(int), return_inverse=True)
    lengths = np.bincount(piece, grid.lengths)
    middles, size = np.cumsum(lengths) - lengths / 2, draws + len(lengths) * noises
    if size * grid.steps * max(normals, system.states) > _MOST_NUMBERS:
        return
    pushes, shape = np.zeros((size, draws + grid.steps * normals)), np.eye(len(lengths))[piece].T
    pushes[:draws, :draws] = np.eye(draws)
    pushes[draws:, draws:] = np.kron(shape * np.sqrt(grid.lengths / lengths[piece]), np.eye(noises, normals))
    states = paths.trace(rows, Noise(0, 2 * size, supplied=_PUSH * np.vstack([pushes, -pushes])[None]))[0]

    watched = [*system.kinks, *(edge.base for edge in system.walls + system.edges), *system.x[: system.states]]
    watched = [node for node in dict.fromkeys(watched) if not g.inputs_of([node], "means")][:_MOST_FEATURES]
    responses = list(np.eye(size)[: draws * bool(instance.model.random_parameters)])
    for step in (grid.steps, grid.steps // 2):
        times, x = np.full(2 * size, grid.times[step]), np.nan_to_num(states[:, step])
        whole, u = [*x.T, *instance.typical_start[system.states :]], driven.controller(times, x).T
        table = np.nan_to_num(instance.values.table(watched, times, x=whole, u=u))
        responses += list((table[:size] - table[size:]).T)
    seen: list[Array] = []
    for response in (r / np.linalg.norm(r) for r in responses if 0 < np.linalg.norm(r) < np.inf):
        if len(seen) < _MOST_TAILS and all(abs(response @ other) < _ALIKE for other in seen):
            seen.append(response)
            yield Tail(
                response[:draws], middles, response[draws:].reshape(len(lengths), noises) / lengths[:, None] ** 0.5
            )

"""The noise seam: which normals a run uses. The kernel draws them; this prepares what it needs."""

import functools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.codegen.kernel_source import KernelSource
from symsoc.system.time_grid import TimeGrid

SOBOL_DIMENSIONS = 128  # the finest details of a path are pseudo-random, where Sobol points would be no better
_LEAST_BITS = 12

# Streams of one seed. A cost is never measured on the paths that found the control.
TRAINING, PILOT, EVALUATION, SIMULATION, CHOICES, CHALLENGE = range(6)

# The two-sided tail probabilities that part the strata: about 5.7, 5, 4.3, 3.5, 2.8, 2 and 1 deviations out.
STRATA = np.array([0, 1e-8, 6e-7, 2e-5, 4e-4, 5e-3, 0.05, 0.3, 1])
MOST_LANES = 64


@dataclass(frozen=True, eq=False)
class Tail:
    """A direction of the noise in which rare outcomes matter. As many paths go to each of its strata as to its bulk."""

    draws: Array  # its part in each random variable
    times: Array
    rates: Array  # (times, Brownian motions): its part in their increments, per unit of time


@dataclass(frozen=True, eq=False)
class Noise:
    """Pseudo-random paths or, with `replicates`, that many independent, equal sets of antithetic Sobol paths."""

    key: int
    paths: int
    replicates: int = 0
    iteration: int = 0
    supplied: Array | None = None  # (iterations, paths, rows of normals), in place of the kernel's own
    from_mesh: bool = False  # that many paths start at each mesh point and time, rather than at the initial state
    tail: Tail | None = None  # for replicates
    dither: Array | None = None  # the size of the noise that a kernel which can adds to each control

    def towards(self, tail: Tail | None) -> "Noise":
        """With enough paths to fill its strata."""
        least = self.replicates * (len(STRATA) - 1) * MOST_LANES if tail else 1
        return replace(self, paths=max(self.paths, least), tail=tail)


@functools.lru_cache(maxsize=64)
def stream(seed: int, *purpose: int) -> int:
    return int(np.random.SeedSequence(seed, spawn_key=purpose).generate_state(1, np.uint64)[0])


def sobol_fields(noise: Noise, source: KernelSource, grid: TimeGrid, brownian: int) -> dict[str, Any]:
    """The Job's fields for these replicates, with `brownian` Brownian motions."""
    assert noise.paths % (noise.replicates * source.lanes) == 0, "each replicate must fill whole blocks"
    layout = (source.draws, source.normals, min(brownian, source.normals))
    dimensions, rows, angles = _bridge(grid.base.tobytes(), grid.halvings, *layout)
    bits = (noise.paths // noise.replicates // 2 - 1).bit_length()
    return {
        "sobol": sobol_table(source.lanes // 2, *[-(-bits // 3) * 3] * (bits > _LEAST_BITS)),
        "sobol_dimensions": SOBOL_DIMENSIONS,
        "dimensions": dimensions,
        "bridge_rows": rows,
        "bridge_angles": angles,
        "bridge_size": len(rows),
        "strata": STRATA if noise.tail else None,
        "strata_count": len(STRATA) - 1,
        "mirror_normal": _mirror_normal(noise.tail, source, grid) if noise.tail else None,
    }


def _mirror_normal(tail: Tail, source: KernelSource, grid: TimeGrid) -> Array:
    """Of the reflection that exchanges the tail with what the first Sobol dimension moves: a draw, or else W(T)."""
    first, wanted = np.zeros((2, source.draws + grid.steps * source.normals))
    roots, wanted[: source.draws] = np.sqrt(grid.lengths), tail.draws
    for j, rates in enumerate(tail.rates.T[: source.normals]):
        wanted[source.draws + j :: source.normals] = np.interp(grid.midpoints, tail.times, rates) * roots
    if source.draws:
        first[0] = 1
    else:
        first[:: source.normals] = roots / np.linalg.norm(roots)
    normal = first + np.copysign(1, first @ wanted) * wanted / (np.linalg.norm(wanted) or 1)  # either sign will do
    return normal / np.linalg.norm(normal)


def in_blocks(normals: Array, lanes: int) -> Array:
    """Normals (sets, paths, rows) as a kernel reads them: block by block, row by row, lane by lane."""
    iterations, paths, rows = normals.shape
    count = -(-paths // lanes)
    filled = normals[:, np.minimum(np.arange(count * lanes), paths - 1)].reshape(iterations * count, lanes, rows)
    blocks = np.zeros((len(filled), rows * lanes + rows * lanes % 2))
    blocks[:, : rows * lanes] = filled.transpose(0, 2, 1).reshape(len(filled), -1)
    return blocks


@functools.cache
def sobol_table(pairs: int, bits: int = _LEAST_BITS) -> Array:
    """For each dimension: the first `pairs` points, then the numbers whose XORs shift them to the next 2**bits."""
    from scipy.stats import qmc

    engine = qmc.Sobol(SOBOL_DIMENSIONS, scramble=False, bits=32)
    points = [engine.random(pairs)]
    while engine.num_generated < 1 << bits:  # point number 2**j is a new direction, whatever the order of points
        points.append(engine.random(1))
        engine.fast_forward(engine.num_generated - 2)
    table = (np.concatenate(points).T * 2.0**32).astype(np.uint32)
    return np.ascontiguousarray(np.pad(table, [(0, 0), (0, pairs + 32 - table.shape[1])]))


@functools.lru_cache(maxsize=32)
def _bridge(base: bytes, halvings: int, draws: int, normals: int, brownian: int) -> tuple[Array, Array, Array]:
    """Each row's Sobol dimension, and the rotations that split whole intervals into steps, coarsest first.

    An interval's normal sits in the row of its first step. Halving a grid only adds dimensions at the end.
    """
    times = TimeGrid(np.frombuffer(base), np.empty(0), halvings).times
    steps, unit = len(times) - 1, 1 << halvings
    low, high = np.array([0]), np.array([steps])
    levels = [np.empty((3, 0), int)]
    while (wide := high - low > 1).any():
        low, high = low[wide], high[wide]
        grain = np.where(high - low > unit, unit, 1)
        levels.append(np.array([low, low + (high - low) // grain // 2 * grain, high]))
        low, high = levels[-1][:2].T.ravel(), levels[-1][1:].T.ravel()
    low, middle, high = np.concatenate(levels, axis=1)
    order = np.argsort(-(high - low), kind="stable")
    low, middle, high = low[order], middle[order], high[order]

    rank = np.zeros(steps, int)
    rank[middle] = 1 + np.arange(steps - 1)
    dimensions = draws + steps * brownian + np.arange(steps * normals).reshape(steps, normals)
    dimensions[:, :brownian] = draws + rank[:, None] * brownian + np.arange(brownian)
    rows = draws + np.stack([low, middle], axis=1)[:, None] * normals + np.arange(brownian)[:, None]
    share = (times[middle] - times[low]) / (times[high] - times[low])
    angles = np.sqrt(np.stack([share, 1 - share], axis=1)).repeat(brownian, axis=0)
    return (
        np.concatenate([np.arange(draws), dimensions.ravel()]).astype(np.intc),
        rows.reshape(-1, 2).astype(np.intc),
        angles,
    )

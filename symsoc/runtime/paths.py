"""A kernel bound to a problem's numbers and a time grid: the one way in which Python runs paths."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.law import Law
from symsoc.control.mesh import Mesh
from symsoc.errors import ProblemError
from symsoc.model import reading
from symsoc.runtime.kernel import Kernel
from symsoc.runtime.launch import Call, aligned
from symsoc.runtime.noise import STRATA, Noise, in_blocks, sobol_fields
from symsoc.schemes import baseline
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid

# Amounts of work, in operations on one lane. They decide how work is cut up, and so the order of sums.
_WORK_A_SHARE = 3e5
_WORTH_A_THREAD = 2e7
_WORTH_A_WORKER = 1e8
_BRIEF = 1e9
_LANES_A_LONE_PATH = 24  # a single path waits on each operation, in which time vectors would do this many
_MOST_SHARES = 64
_WHOLE = np.ones(1)  # the masses of one stratum
_SMALL_TABLE = 4096  # numbers: such a table is kept for the next solve


@dataclass(frozen=True)
class Resources:
    threads: int = 1
    executor: Executor | None = None

    @classmethod
    def of(cls, threads: Any, executor: Any) -> "Resources":
        """From the arguments of `solve`."""
        if hasattr(executor, "get_executor"):  # a Dask client
            executor = executor.get_executor(pure=False)
        if executor is not None and not isinstance(executor, Executor):
            raise ProblemError(f"`executor` must be a concurrent.futures.Executor or a Dask Client, not {executor!r}.")
        if threads is None:
            threads = limits.cores()
        return cls(min(reading.count(threads, "threads"), _MOST_SHARES), executor)


class Sums(NamedTuple):
    """Averages over the paths, with a leading axis for the replicates."""

    cost: Array
    gradient: Array  # in the shape of the weights
    means: Array  # by step: each Mean's value, then the slope of the priced cost in each
    outside: float = 0.0  # the share of all paths that have been beyond a wall


class Paths:
    def __init__(
        self, kernel: Kernel, instance: Instance, grid: TimeGrid, law: Law, resources: Resources, **inputs: Any
    ) -> None:
        """`inputs` are further inputs of the table."""
        self.source, self.instance, self.grid, self.law, self.resources = kernel.source, instance, grid, law, resources
        self.kernel, self.inputs = kernel, inputs
        system, source, steps = instance.system, kernel.source, grid.steps
        limits.require_memory(
            steps * (3 * len(source.columns) + source.lanes * (source.tape_rows + source.normals)),
            f"{steps:,} steps of this model", "Use fewer `steps`.",
        )  # fmt: skip
        self.means = np.zeros((steps + 1, 2 * len(system.means)))
        self.work_done = 0.0
        self.call = Call(kernel.library, kernel.program, source.fields)

        def table() -> Array:
            return kernel.columns.table(steps + 1, law=law.data, **self._table_inputs(kernel), **inputs)

        keep = law.plain and not inputs and len(law.data) == 1 and steps * (1 + len(source.columns)) < _SMALL_TABLE
        self.call.set(
            steps=steps,
            table=instance.remember((kernel, grid.times.tobytes()), table) if keep else table(),
            constants=source.constants,
            indices=source.indices,
            quantiles=instance.quantiles if source.draws else None,
        )
        if system.means:
            self.call.set(means=self.means)
        if source.has_baseline:
            self.call.set(baseline=np.zeros(baseline.width(system)))
        self._noise: Noise | None = None
        self._sums, self._replicates = np.empty(0), 0

    def _table_inputs(self, kernel: Kernel) -> dict[str, Any]:
        grid, needed = self.grid, kernel.table_inputs
        lengths = np.concatenate([grid.lengths, grid.lengths[-1:]])
        inputs = {"dt": [lengths], "dt_before": [np.concatenate([lengths[:1], grid.lengths])]}
        for suffix, share in (("", self.source.at_middle / 2), ("_start", 0), ("_end", 1)):
            if needed & {f"t{suffix}", f"parameter{suffix}"}:
                times = grid.times + share * lengths
                times[-1] = grid.times[-1]
                inputs |= {f"t{suffix}": [times], f"parameter{suffix}": self.instance.values.at(times)}
        return inputs

    def use_mesh(self, mesh: Mesh) -> None:
        points = np.pad(mesh.points.T, [(0, 0), (0, -mesh.size % self.source.lanes)], mode="edge")
        self.call.set(mesh=np.ascontiguousarray(points), mesh_points=mesh.size, mesh_stride=points.shape[1])

    def work(self, noise: Noise) -> float:
        """Of one pass forward and backward."""
        paths, lanes, steps = noise.paths, self.source.lanes, self.grid.steps
        if noise.from_mesh:
            return float(paths * self.call.job.mesh_stride * (steps + 1) / 2 * steps * self.source.operations)
        return float(-(-paths // lanes) * (lanes if lanes > 1 else _LANES_A_LONE_PATH) * steps * self.source.operations)

    def _use_noise(self, noise: Noise, weights: int) -> None:
        call, source, supplied = self.call, self.source, noise.supplied
        size = -(-(2 + weights + self.means.size) // 8) * 8
        blocks = noise.paths * self.grid.steps if noise.from_mesh else -(-noise.paths // source.lanes)
        affordable = min(blocks, _MOST_SHARES, self.work(noise) / max(_WORK_A_SHARE, 200 * size), max(4e6 / size, 2))
        self._noise, self._replicates = noise, noise.replicates * (supplied is None and source.lanes > 1)
        self._masses = np.diff(STRATA) if noise.tail and self._replicates and "strata" in call else _WHOLE
        shares = max(1 << max(int(affordable).bit_length() - 1, 0), self._replicates * len(self._masses))
        call.set(seed=noise.key, paths=noise.paths, iteration=noise.iteration, sums_size=size, weights_size=weights)
        call.set(
            shares=shares, last_share=shares, supplied=None if supplied is None else in_blocks(supplied, source.lanes)
        )
        if noise.from_mesh or "from_mesh" in call:
            call.set(from_mesh=noise.from_mesh)
        if "replicates" in call:
            sobol = sobol_fields(noise, source, self.grid, self.instance.system.noises) if self._replicates else {}
            call.set(replicates=self._replicates * len(self._masses), **sobol)
        if "dither" in call:
            call.set(dither=np.zeros(self.instance.system.controls) if noise.dither is None else noise.dither)

    def prepare(self, weights: Array, noise: Noise, sets: int = 1, spare: int = 0, backward: bool = True) -> Array:
        """Points the job at the weights and the noise. Returns room for `sets` of sums, and for `spare` more shares."""
        job = self.call.job
        if noise is not self._noise:
            self._use_noise(noise, weights.size)
        if "backward" in self.call:
            self.call.set(backward=backward)
        needed = (sets * job.shares + spare) * job.sums_size
        if len(self._sums) < needed:
            limits.require_memory(
                needed, f"The gradient of {weights.size:,} weights", "Use a smaller mesh, or fewer steps."
            )
            self._sums = aligned(needed)
        self.call.set(weights=weights, weights_stride=weights.shape[1] * (len(weights) > 1), sums=self._sums)
        return self._sums[: job.shares * job.sums_size].reshape(job.shares, -1)

    def run(self, entry: str, work: float, watch: Callable[[], None] | None = None, parts: int = 0) -> None:
        """`parts` is how many threads the call can keep busy; by default, one a share."""
        self.work_done += work
        threads = min(self.resources.threads, parts or self.call.job.shares) if work > _WORTH_A_THREAD else 1
        self.call.run(entry, threads, brief=work < _BRIEF, watch=watch)

    def sample(self, weights: Array, noise: Noise, backward: bool = True) -> Sums:
        sums = self.prepare(weights, noise, backward=backward)
        work = self.work(noise) * (1 if backward else 0.5)
        if self.resources.executor and work > _WORTH_A_WORKER and not self.call.job.states:
            self.work_done += work
            self.call.sample_on(self.resources.executor)
        else:
            self.run("sample", work)
        groups = max(self._replicates, 1)
        if groups < len(sums):
            with np.errstate(all="ignore"):
                sums = sums.reshape(groups, len(self._masses), -1, sums.shape[1]).sum(axis=2)
                sums = sums[:, 0] if self._masses is _WHOLE else len(self._masses) * self._masses @ sums
        sums = sums * (groups / noise.paths)
        end = 1 + weights.size
        means = sums[:, end : end + self.means.size].reshape(groups, *self.means.shape)
        outside = float(sums[:, -1].mean()) if self.instance.system.walls else 0.0
        return Sums(sums[:, 0], sums[:, 1:end].reshape(groups, *weights.shape), means, outside)

    def project(self, weights: Array) -> Array:
        """P_N of weights that are controls, a row a step. Other weights are free."""
        if not self.source.projects:
            return weights
        weights = weights.copy()
        self.call.set(weights=weights, weights_size=weights.size)
        self.call.library["project_weights"](self.call.address, 0)
        return weights

    def trace(self, weights: Array, noise: Noise, unrecorded: int = 0) -> tuple[Array, Array | None]:
        """Each path's states, (paths, steps + 1, states), and its adjoints if the kernel has a baseline.

        They are kept only on the steps of the grid that is halved `unrecorded` times less.
        """
        states = np.empty((noise.paths, (self.grid.steps >> unrecorded) + 1, self.instance.system.states))
        outputs = {"states": states} | ({"adjoints": np.empty_like(states)} if self.source.has_baseline else {})
        with self.call.using(**outputs, unrecorded=unrecorded):
            self.sample(weights, noise)
        return states, outputs.get("adjoints")

    def use_baseline(self, times: Array, rows: Array) -> None:
        """With a row of coefficients for each interval of `times`."""
        step = np.minimum(np.searchsorted(times, self.grid.midpoints) - 1, len(rows) - 1)
        self.call.set(baseline=rows[step], baseline_stride=rows.shape[1])

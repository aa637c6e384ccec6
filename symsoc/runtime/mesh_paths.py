"""The grid scheme's kernel, bound to a mesh and to the samples of its conditional expectations."""

import itertools
from collections.abc import Callable

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import ROW, Law
from symsoc.control.mesh import Mesh, interpolate
from symsoc.graph import nodes as g
from symsoc.runtime.kernel import Kernel
from symsoc.runtime.noise import Noise, in_blocks
from symsoc.runtime.paths import Paths, Resources
from symsoc.schemes.grid import field_width
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid


def quadrature(noises: int) -> tuple[Array, Array]:
    """Gauss-Hermite nodes and weights; past three noises, the 2k-point rule of degree three."""
    if noises > 3:
        return np.sqrt(noises) * np.vstack([np.eye(noises), -np.eye(noises)]), np.full(2 * noises, 0.5 / noises)
    nodes, weights = np.polynomial.hermite_e.hermegauss({0: 1, 1: 10, 2: 4, 3: 3}[noises])
    masses = np.array([np.prod(w) for w in itertools.product(weights / weights.sum(), repeat=noises)])
    return np.array(list(itertools.product(nodes, repeat=noises))), masses


class MeshPaths(Paths):
    def __init__(
        self,
        kernel: Kernel,
        instance: Instance,
        grid: TimeGrid,
        law: Law,
        threads: int,
        mesh: Mesh,
        samples: int | None,
    ) -> None:
        self.mesh, self.width = mesh, field_width(instance.system)
        each_point = (grid.steps + 1) * (self.width + 12 * instance.system.controls * law.feedback)
        limits.require_memory(
            mesh.size * each_point + (samples or 0) * (2 * threads * instance.system.noises + 1),
            f"A mesh of {mesh.size:,} points on {grid.steps:,} steps", "Use fewer `points` or `steps`, or Adaptive().",
        )  # fmt: skip
        limits.require_at_most(mesh.size * self.width, 2**31 - 1, "values at each time", "Use fewer `points`.")
        super().__init__(
            kernel, instance, grid, Law(law.raw, law.width, mesh.geometry, law.holds_controls), Resources(threads)
        )
        self.use_mesh(mesh)
        lanes, noises = self.source.lanes, self.source.normals
        self.field = np.zeros((grid.steps + 1, mesh.size * self.width))
        if samples is None or not noises:
            nodes, masses = instance.system.remember("quadrature", lambda: quadrature(noises))
            self.supply(nodes[None], masses, each_step=False)
        else:
            padded = -(-samples // lanes) * lanes
            masses = (np.arange(padded) < samples) / samples
            self.call.set(samples=samples, masses=masses, drawn=np.zeros(2 * threads * padded * noises))
        self.call.set(field=self.field, field_stride=self.field.shape[1], first_step=0, last_step=grid.steps)

    def supply(self, nodes: Array, masses: Array, each_step: bool) -> None:
        """Nodes (sets, samples, noises): one set for all, or one for each step of each iteration."""
        lanes = self.source.lanes
        blocks = in_blocks(nodes, lanes).reshape(len(nodes), -1)
        padded = np.concatenate([masses, np.zeros(-len(masses) % lanes)])
        self.call.set(
            nodes=np.append(blocks, 0.0), nodes_stride=blocks.shape[1] * each_step, samples=len(masses), masses=padded
        )

    def work(self, noise: Noise) -> float:
        job = self.call.job
        samples = (job.last_step - job.first_step) * self.mesh.size * max(job.samples, self.source.lanes)
        return super().work(noise) * (job.first_step == 0) + samples * self.source.operations

    def run(self, entry: str, work: float, watch: Callable[[], None] | None = None, parts: int = 0) -> None:
        job = self.call.job
        each_step = self.mesh.size * max(job.samples, self.source.lanes) * self.source.operations
        super().run(entry, work, watch, parts=1 + int(each_step / 1e5))  # the threads meet after every step

    def trace(self, weights: Array, noise: Noise, unrecorded: int = 0) -> tuple[Array, Array | None]:
        with self.call.using(last_step=0):
            return super().trace(weights, noise, unrecorded)

    def costs_only(self, weights: Array, noise: Noise) -> float:
        """The paths' mean cost, with no sweep over the mesh."""
        with self.call.using(last_step=0):
            return float(self.sample(weights, noise).cost.mean())

    def slope_at(self, step: int, weights: Array, noise: Noise) -> Array:
        """A surface's H_u at one time, from the Y and Z that earlier calls left at the next."""
        sums = self.prepare(weights, noise)
        with self.call.using(first_step=step, last_step=step + 1):
            self.run("sample", self.work(noise))
        width = weights.shape[1]
        return sums[0, 1 + step * width : 1 + (step + 1) * width] / self.grid.lengths[step]

    def adjoint(self) -> Controller:
        """Y and Z as functions of time and states: linear between the times, as between the points."""
        states = self.instance.system.states
        raw = self.instance.system.remember(
            "field", lambda: tuple(interpolate("weights", ROW, self.width, g.variables("x", states)))
        )
        law = Law(raw, self.field.shape[1], self.mesh.geometry)
        return Controller(
            law, self.grid.times, self.field.copy(), states, tuple(g.variables("point", self.width)), np.zeros(1)
        )

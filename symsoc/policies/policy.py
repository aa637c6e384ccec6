"""What solvers know about a policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from symsoc.arrays import Array
from symsoc.control.law import Law
from symsoc.control.mesh import Mesh
from symsoc.system.instance import Instance

# From times (n,) or (1,) and states (n, d) to controls (n, m).
Control = Callable[[Array, Array], Array]
# How often a mesh is refined, from 1: along each state, or along all. None asks for a good single choice.
Detail = tuple[int, ...] | int | None


@dataclass(frozen=True, eq=False)
class Spread:
    """Where the paths go: a small sample, (paths, times, states)."""

    times: Array
    states: Array
    baseline: Array | None = None  # the control variate that these paths suggest

    @cached_property
    def samples(self) -> tuple[Array, Array]:
        """Times and states, evenly over the horizon, and no more of them than a norm needs."""
        paths, steps, size = self.states.shape[0], len(self.times) - 1, self.states.shape[2]
        count = max(min(paths * steps, 8192, 2_000_000 // size), 2 * steps)
        times = (np.arange(count) + 0.5) * (self.times[-1] / count)
        step = np.searchsorted(self.times, times) - 1
        share = (times - self.times[step]) / (self.times[step + 1] - self.times[step])
        path = np.arange(count) % paths
        return times, self.states[path, step] + share[:, None] * (self.states[path, step + 1] - self.states[path, step])

    @cached_property
    def centre(self) -> Array:
        return self.states.mean(axis=(0, 1))

    @cached_property
    def width(self) -> Array:
        """Each state's standard deviation; or, if it does not move, its size."""
        width, size = self.states.std(axis=(0, 1)), np.abs(self.centre)
        return np.where(width > 1e-9 * size, width, np.where(size > 0, size, 1))

    def resembles(self, other: "Spread") -> bool:
        """Whether norms and meshes that were made for the other's paths also serve for these."""
        with np.errstate(all="ignore"):
            near = np.abs(self.centre - other.centre) <= self.width + 1e-3 * np.abs(self.centre)
            return bool(np.all(near & (other.width < 2 * self.width) & (self.width < 2 * other.width)))

    def near(self, knots: Array) -> Iterator[Array]:
        """For each knot, the states from halfway to the knot before to halfway to the next."""
        edges = np.concatenate([knots[:1], (knots[1:] + knots[:-1]) / 2, knots[-1:]])
        first = np.searchsorted(self.times, edges[:-1], side="right") - 1
        last = np.searchsorted(self.times, edges[1:])
        for low, high in zip(first, last, strict=True):
            yield self.states[:, low : high + 1].reshape(-1, self.states.shape[2])


class Metric:
    """How a change in each row of weights shows in the control: the Gram matrix of the law's features along the paths.

    This base class is the identity.
    """

    def apply(self, rows: Array) -> Array:
        return rows

    def solve(self, rows: Array) -> Array:
        """With the Gram matrix plus the roughness."""
        return rows

    def roughness(self, rows: Array) -> Array | None:
        """The gradient of a quadratic penalty that settles the weights which few paths reach."""
        return None


class Family(ABC):
    """A policy, sized and scaled for one problem: its law, and the geometry of its weights."""

    law: Law
    groups: Array  # for each weight in a row, the group that shares its curvature: as a rule, its control
    groups_are_controls: bool = True
    scheduled: bool = True  # a row for each time, rather than one for all
    mesh: Mesh | None = None  # if the weights are the controls at mesh points
    refinable: tuple[bool, ...] = ()  # along each state of the mesh, whether the solver may raise `detail`
    stochastic: bool = False  # too many weights for a fixed sample: train on fresh batches

    @abstractmethod
    def fit(self, control: Control, times: Array) -> Array:
        """Weights that imitate the control: a row for each time, or one for all."""

    def start(self, idle: Control, times: Array) -> Array:
        """Weights to start from when there is no guess."""
        return self.fit(idle, times)

    @property
    def offsets(self) -> Array:
        """True for the weights that, raised together, add a constant to their group's control."""
        return np.ones(self.law.width, bool)

    @property
    def sizes(self) -> Array:
        """For each weight, the typical size of the feature that it multiplies."""
        return np.ones(self.law.width)

    def metric(self, knots: Array, rows: Array) -> Metric:
        return Metric()

    def coefficients(self, rows: Array) -> dict[Any, float]:
        return {}


class Rigid(Metric):
    """Moves each group's offsets together, and nothing else: the family then acts as an open-loop one."""

    def __init__(self, family: Family) -> None:
        self._columns = np.flatnonzero(family.offsets)
        self._groups = family.groups[self._columns]

    def solve(self, rows: Array) -> Array:
        sums = np.zeros((self._groups.max() + 1, len(rows)))
        np.add.at(sums, self._groups, rows[:, self._columns].T)
        result = np.zeros_like(rows)
        result[:, self._columns] = sums[self._groups].T
        return result


class Policy(ABC):
    feedback: ClassVar[bool] = True

    @abstractmethod
    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        """The policy for this problem, with its paths where the spread says."""

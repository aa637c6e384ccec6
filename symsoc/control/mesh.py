"""A uniform mesh over the states, and the one multilinear interpolation on it."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node


@dataclass(frozen=True, eq=False)
class Mesh:
    low: Array
    high: Array
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @cached_property
    def points(self) -> Array:
        """One row a point, with the last state changing fastest."""
        axes = map(np.linspace, self.low, self.high, self.shape)
        return np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(self.size, -1)

    @cached_property
    def geometry(self) -> Array:
        """What `corners` reads from the array `law`: for each state its low end, 1 / spacing, last cell and stride."""
        cells = np.array(self.shape) - 1
        strides = [math.prod(self.shape[i + 1 :]) for i in range(len(self.shape))]
        return np.array([self.low, cells / (self.high - self.low), cells - 1, strides]).T.ravel()


def corners(x: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """The numbers of the mesh points around x, and how far x lies across its cell along each state.

    Beyond the mesh the outermost cell is used, so values extend linearly: clamping would bias even an LQ problem.
    """
    first, strides, fractions = g.ZERO, [], []
    for i, state in enumerate(x):
        low, density, last, stride = (g.gather("law", 4 * i + part) for part in range(4))
        stride = g.ONE if i == len(x) - 1 else stride
        position = (state - low) * density
        inside = g.where(0, position, position, 0)  # also turns NaN into a valid cell
        cell = g.apply("floor", g.at_most(inside, last))
        first = first + cell * stride
        strides.append(stride)
        fractions.append(position - cell)
    sides = itertools.product((0, 1), repeat=len(x))
    return [first + g.combine(zip(side, strides, strict=True)) for side in sides], fractions


def interpolate(array: str, start: Node, width: int, x: Sequence[Node]) -> list[Node]:
    """`width` values at x, from an array that lists them point by point from `start`."""
    points, fractions = corners(x)
    result = []
    for column in range(width):
        values = [g.gather(array, start + point * width, column) for point in points]
        for fraction in reversed(fractions):
            values = [a + fraction * (b - a) for a, b in zip(values[::2], values[1::2], strict=True)]
        result += values
    return result

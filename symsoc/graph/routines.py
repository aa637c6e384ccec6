"""What a graph calls where a scalar expression will not do: dense layers, and an iteration of unknown length."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np

from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.nodes import ZERO, Node

_NUDGE = 1e-7
_POINTS_AT_ONCE = 2048  # so that a layer's activations stay in the cache


@dataclass(frozen=True)
class Layer:
    """One matrix of a network, stored row by row, with each row's bias last."""

    source: int  # the activations that it reads: 0 for the network's inputs
    target: int
    columns: int  # without the bias
    rows: int
    start: int  # in the weights

    @property
    def stop(self) -> int:
        return self.start + self.rows * (self.columns + 1)


@dataclass(frozen=True)
class Network:
    """An affine map plus, if `sizes` has hidden layers, a perceptron with activation z / sqrt(1 + z²).

    Its arguments are where its weights start, then its inputs. With hidden layers it computes in float32.
    """

    sizes: tuple[int, ...]
    reads_weights: ClassVar[bool] = True

    @property
    def outputs(self) -> int:
        return self.sizes[-1]

    @property
    def single(self) -> bool:
        return len(self.sizes) > 2

    @cached_property
    def layers(self) -> list[Layer]:
        """In the order of evaluation. The affine map comes first; the last layer adds to it."""
        last = len(self.sizes) - 1
        layers: list[Layer] = []
        for source, target in [(0, last), *(pairwise(range(last + 1)) if self.single else ())]:
            start = layers[-1].stop if layers else 0
            layers.append(Layer(source, target, self.sizes[source], self.sizes[target], start))
        return layers

    def evaluate(self, args: Sequence[Any], arrays: Mapping[str, Any]) -> Any:
        starts, *inputs = np.broadcast_arrays(*args)
        x = np.array(inputs, np.float32 if self.single else float).reshape(len(inputs), -1)
        starts = starts.ravel()
        if starts.min() == starts.max():
            result = self._forward(arrays["weights"][int(starts[0]) :], x)
        else:
            result = np.empty((self.outputs, x.shape[1]))
            order = np.argsort(starts, kind="stable")
            for points in np.split(order, np.flatnonzero(np.diff(starts[order])) + 1):
                result[:, points] = self._forward(arrays["weights"][int(starts[points[0]]) :], x[:, points])
        return result.astype(float).reshape(self.outputs, *inputs[0].shape)

    def _forward(self, weights: Any, x: Any) -> Any:
        if x.shape[1] > _POINTS_AT_ONCE:
            return np.hstack(
                [self._forward(weights, x[:, i : i + _POINTS_AT_ONCE]) for i in range(0, x.shape[1], _POINTS_AT_ONCE)]
            )
        values = {0: x}
        for layer in self.layers:
            matrix = weights[layer.start : layer.stop].reshape(layer.rows, -1).astype(x.dtype)
            z = matrix[:, :-1] @ values[layer.source]
            z += matrix[:, -1:]
            if layer.target < len(self.sizes) - 1:
                root = z * z
                root += 1
                z /= np.sqrt(root, out=root)
            elif layer.target in values:
                z += values[layer.target]
            values[layer.target] = z
        return values[len(self.sizes) - 1]

    def pull_back(self, called: Node, seeds: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        adjoints = g.call(NetworkAdjoint(self), [called, *seeds])
        return [ZERO, *adjoints], [adjoints[0].args[0]]


@dataclass(frozen=True)
class NetworkAdjoint:
    """Back-propagation through a Network's call. Only kernels run it, and it adds to the gradient as it goes."""

    network: Network
    reads_weights: ClassVar[bool] = True

    @property
    def outputs(self) -> int:
        return self.network.sizes[0]

    def pull_back(self, called: Node, seeds: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        raise ProblemError("A network has no second derivative here.")


@dataclass(frozen=True, repr=False)
class Projection:
    """A Euclidean projection that is found by repeating `sweep` until its last value is zero.

    `sweep` maps the inputs named "loop" to their next values. The first `outputs` of them start as the point and end
    as the result, the others start at zero. The inputs named "given" are the call's further arguments.
    """

    outputs: int
    sweep: tuple[Node, ...]
    reads_weights: ClassVar[bool] = False
    most_sweeps: ClassVar[int] = 20_000

    def __repr__(self) -> str:
        return f"Projection({[node.rank for node in self.sweep]})"

    @cached_property
    def given(self) -> int:
        return len(g.inputs_of(self.sweep, "given"))

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.sweep)

    def evaluate(self, args: Sequence[Any], arrays: Mapping[str, Any]) -> Any:
        columns = np.array(np.broadcast_arrays(*args), float)
        shape, columns = columns.shape[1:], columns.reshape(len(args), -1)
        state = np.zeros((len(self.sweep), columns.shape[1]))
        state[: self.outputs] = columns[: self.outputs]
        busy = np.arange(columns.shape[1])
        for _ in range(self.most_sweeps):
            swept = self._evaluator.table(len(busy), loop=state[:, busy], given=columns[self.outputs :, busy])
            state[:, busy] = swept.T
            busy = busy[swept[:, -1] > 0]
            if not len(busy):
                break
        return state[: self.outputs].reshape(self.outputs, *shape)

    def pull_back(self, called: Node, seeds: Sequence[Node]) -> tuple[list[Node], list[Node]]:
        """By differences: a file holds the sweep, but not the set that `system.projection.Nearest` needs."""
        here, adjoints = g.call(self, called.args), []
        for i, value in enumerate(called.args[: self.outputs]):
            step = _NUDGE * (g.apply("fabs", value) + g.apply("fabs", here[i])) + _NUDGE**2
            there = g.call(self, [*called.args[:i], value + step, *called.args[i + 1 :]])
            adjoints.append(g.dot(seeds, [b - a for a, b in zip(here, there, strict=True)]) / step)
        return [*adjoints, *[ZERO] * self.given], []


def array_read(node: Node) -> str | None:
    """The array that a node looks its value up in, if any."""
    if node.op == "call":
        return "weights" if node.data.reads_weights else None
    return node.data[0] if node.op == "gather" else node.data if node.op == "search" else None

"""A small network of (t, x), beside an affine map."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import ROW, Law
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.routines import Network
from symsoc.model import reading
from symsoc.policies.policy import Control, Detail, Family, Policy, Spread
from symsoc.runtime.noise import CHOICES, stream
from symsoc.system.instance import Instance
from symsoc.system.system import TIME

_MOST_WEIGHTS = 10_000_000


@dataclass(frozen=True)
class Neural(Policy):
    """Feedback by a small network of (t, x), added to an affine map and projected onto the control set.

    hidden: the widths of the hidden layers, such as (32, 32). None: sized for you.
    """

    hidden: Any = None

    def __post_init__(self) -> None:
        if self.hidden is not None:
            widths = tuple(reading.count(width, "hidden") for width in reading.flat(self.hidden, "hidden"))
            if not widths:
                raise ProblemError("`hidden` needs at least one layer, such as (32,). For none, use Affine().")
            object.__setattr__(self, "hidden", widths)

    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        states = instance.system.states
        # One less than a round number, so that a layer and its biases fill whole vectors.
        hidden = self.hidden or ((31, 31) if states <= 2 or states > 30 else (47, 47))
        network = Network((states + 1, *hidden, instance.system.controls))
        limits.require_at_most(network.layers[-1].stop, _MOST_WEIGHTS, "weights in the network", "Use narrower layers.")
        levels = instance.project(np.array([instance.horizon / 2]), np.zeros((1, network.outputs)))[0]
        return _Perceptron(network, spread, levels, seed)


class _Perceptron(Family):
    """The inputs are centred and scaled to where the paths go: the array `law` holds the centres, then the factors.

    Last come the levels that are added to the outputs. In the network's float32, a bound far from zero would swallow
    a small step inside it.
    """

    scheduled = False
    stochastic = True

    def __init__(self, network: Network, spread: Spread, levels: Array, seed: int) -> None:
        self.network, self.spread, self.levels, self.seed = network, spread, levels, seed
        horizon, size = spread.times[-1], network.sizes[0]
        self.centre, self.width = np.append(horizon / 2, spread.centre), np.append(horizon / 4, spread.width)
        inputs = [TIME, *g.variables("x", size - 1)]
        scaled = [(v - g.gather("law", i)) * g.gather("law", size + i) for i, v in enumerate(inputs)]
        raw = tuple(out + g.gather("law", 2 * size + j) for j, out in enumerate(g.call(network, [ROW, *scaled])))
        data = np.concatenate([self.centre, 1 / self.width, levels])
        self.law = Law(raw, network.layers[-1].stop, data, flexible=True)
        # Hidden weights act on no one control: they form a last group, with no offset.
        self.groups = np.full(self.law.width, network.outputs)
        for layer in (network.layers[0], network.layers[-1]):
            self.groups[layer.start : layer.stop] = np.arange(layer.rows).repeat(layer.columns + 1)

    def _matrices(self, row: Array) -> list[Array]:
        return [row[layer.start : layer.stop].reshape(layer.rows, -1) for layer in self.network.layers]

    @property
    def offsets(self) -> Array:
        row = np.zeros(self.law.width, bool)
        self._matrices(row)[0][:, -1] = True
        return row

    @property
    def sizes(self) -> Array:
        """A layer's inputs act together, so each counts for the root of their number."""
        row = np.ones(self.law.width)
        for matrix in self._matrices(row):
            matrix[:, :-1] = np.sqrt(matrix.shape[1])
        return row

    def fit(self, control: Control, times: Array) -> Array:
        if isinstance(control, Controller) and control.law.raw == self.law.raw:
            return self._rescaled(control)
        row = np.zeros(self.law.width)
        direct, *hidden, last = self._matrices(row)
        rng = np.random.default_rng(stream(self.seed, CHOICES))
        for matrix in hidden:
            matrix[:] = rng.normal(size=matrix.shape) / np.sqrt(matrix.shape[1] - 1)
            matrix[:, -1] = rng.normal(size=len(matrix)) / 2
        hidden[0][:, 0] = rng.normal(size=len(hidden[0])) / 2  # time matters, however many states there are
        # The affine part and the last layer imitate the control by least squares; a constant is met exactly.
        times, states = self.spread.samples
        times, states = (part.repeat(1 + 512 // len(times), axis=0) for part in (times, states))
        states = states + rng.normal(size=states.shape) * self.spread.width / 4  # for slopes across the paths too
        wanted = control(times, states) - self.levels
        direct[:, -1] = wanted.mean(axis=0)
        if np.any(wanted != wanted[0]):
            features = inputs = (np.column_stack([times, states]) - self.centre) / self.width
            for matrix in hidden:
                features = features @ matrix[:, :-1].T + matrix[:, -1]
                features /= np.sqrt(1 + features**2)
            both = np.hstack([inputs, features, np.ones((len(times), 1))])
            # The affine part is preferred, since it keeps its slope beyond the samples.
            ridge = len(times) * np.diag([1e-9] * inputs.shape[1] + [1e-4] * features.shape[1] + [1e-9])
            found = np.linalg.solve(both.T @ both + ridge, both.T @ (wanted - direct[:, -1])).T
            direct[:, :-1], last[:] = np.split(found, [inputs.shape[1]], axis=1)
        else:
            direct[:, -1] = wanted[0]
        return row[None]

    def _rescaled(self, earlier: Controller) -> Array:
        """The same function, for this family's centres, widths and levels."""
        centre, factor, levels = np.split(earlier.law.data, [len(self.centre), 2 * len(self.centre)])
        row = earlier.rows[0].copy()
        self._matrices(row)[0][:, -1] += levels - self.levels
        for matrix in self._matrices(row)[:2]:
            matrix[:, -1] += matrix[:, :-1] @ ((self.centre - centre) * factor)
            matrix[:, :-1] *= factor * self.width
        return row[None]

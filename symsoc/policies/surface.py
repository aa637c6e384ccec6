"""u(t, x) on a mesh, as in the paper's Example 3."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.law import ROW, Law
from symsoc.control.mesh import Mesh, corners, interpolate
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.model import reading
from symsoc.policies.policy import Control, Detail, Family, Metric, Policy, Spread
from symsoc.system.instance import Instance

_USUAL_POINTS = {1: 41, 2: 15, 3: 7}  # a side, by the number of states, for a solver that does not refine
_FIRST_POINTS, _MOST_A_SIDE, _MOST_POINTS = 5, 257, 6000  # for one that does
_SMOOTHING = 5e-3  # a second difference weighs as much as this share of the paths


@dataclass(frozen=True)
class Surface(Policy):
    """Feedback u(t, x) on a mesh, for up to 3 states: multilinear between points, and extended linearly beyond them.

    points: mesh points along each state: one number, a list, or a dict by state. None: chosen for you.
    domain: state → (low, high). States that are left out follow the paths.
    """

    points: Any = None
    domain: Any = None

    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        states = instance.system.states
        limits.require_at_most(states, limits.MESH_STATES, "states on a Surface", "Use Affine() or Neural().")
        first = (_USUAL_POINTS[states] if detail is None else _FIRST_POINTS,) * states
        first = first if self.points is None else read_points(instance, self.points)
        details = np.broadcast_to(detail or 1, states).tolist()
        shape = tuple(((n - 1) << own - 1) + 1 for n, own in zip(first, details, strict=True))
        limits.require_memory(
            100 * math.prod(shape) * instance.system.controls,
            f"A mesh of {math.prod(shape):,} points",
            "Use fewer `points`.",
        )
        mesh = choose_mesh(instance, spread, shape, self.domain, wide=detail is None)
        family = MeshValues(mesh, instance.system.controls, spread)
        has_room = self.points is None and 2 * mesh.size <= _MOST_POINTS
        family.refinable = tuple(has_room and n < _MOST_A_SIDE for n in shape)
        return family


def _by_state(instance: Instance, given: dict[Any, Any], argument: str) -> dict[int, Any]:
    own = [instance.model.shown(x) for x in instance.model.states]
    for key in given.keys() - set(own):
        raise ProblemError(f"`{argument}` names {key}, which is not one of the states {own}.")
    return {own.index(key): value for key, value in given.items()}


def read_points(instance: Instance, given: Any) -> tuple[int, ...]:
    states = instance.system.states
    if hasattr(given, "items"):
        counts = [count for _, count in sorted(_by_state(instance, dict(given), "points").items())]
    else:
        counts = reading.flat(given, "points")
        counts *= states if len(counts) == 1 else 1
    if len(counts) != states:
        raise ProblemError(f"`points` needs one number, or one for each of the {states} states, not {given}.")
    return tuple(reading.count(count, "points", least=2) for count in counts)


def choose_mesh(instance: Instance, spread: Spread, shape: tuple[int, ...], domain: Any, wide: bool) -> Mesh:
    """A `wide` mesh leaves a margin around the paths, for solvers that work at every mesh point."""
    extremes = spread.states if wide else np.quantile(spread.states, [0.001, 0.999], axis=0)
    low, high = extremes.min(axis=(0, 1)), extremes.max(axis=(0, 1))
    margin = np.maximum((high - low) * (0.25 if wide else 0.02), 0.1 * spread.width)
    # A state that keeps its sign, such as a wealth, may mean nothing beyond zero.
    low = np.where(low > 0, np.maximum(low - margin, low / 2), low - margin)
    high = np.where(high < 0, np.minimum(high + margin, high / 2), high + margin)
    if domain is not None and not hasattr(domain, "items") and len(shape) == 1:
        domain = {instance.model.shown(instance.model.states[0]): domain}
    for i, pair in _by_state(instance, reading.mapping(domain, "domain", "{x: (-1, 1)}"), "domain").items():
        low[i], high[i] = (reading.number(end, "domain") for end in reading.vector(pair, "domain", 2, "ends"))
        if low[i] >= high[i]:
            raise ProblemError(f"`domain` must give (low, high) with low < high, not {pair}.")
    return Mesh(low, high, shape)


@functools.cache
def _mesh_law(states: int, controls: int) -> tuple[g.Node, ...]:
    return tuple(interpolate("weights", ROW, controls, g.variables("x", states)))


@functools.cache
def _cell_finder(states: int) -> Evaluator:
    points, fractions = corners(g.variables("x", states))
    return Evaluator([*points, *fractions])


class MeshValues(Family):
    mesh: Mesh

    def __init__(self, mesh: Mesh, controls: int, spread: Spread) -> None:
        self.mesh, self.controls, self.spread = mesh, controls, spread
        self.law = Law(
            _mesh_law(len(mesh.shape), controls),
            mesh.size * controls,
            mesh.geometry,
            holds_controls=True,
            flexible=True,
        )
        self.groups = np.tile(np.arange(controls), mesh.size)

    def fit(self, control: Control, times: Array) -> Array:
        points = self.mesh.points
        return control(times.repeat(len(points)), np.tile(points, (len(times), 1))).reshape(len(times), -1)

    def metric(self, knots: Array, rows: Array) -> Metric:
        from scipy import sparse

        states = len(self.mesh.shape)
        nearby = [x[:: 1 + len(x) // 4096] for x in self.spread.near(knots)]
        counts, x = np.array([len(x) for x in nearby]), np.concatenate(nearby)
        found = _cell_finder(states).table(len(x), x=x.T, law=self.law.data)
        shares = np.repeat(counts**-0.5, counts)[:, None]
        for fraction in found[:, -states:].T:
            shares = (shares[:, :, None] * np.array([1 - fraction, fraction]).T[:, None]).reshape(len(x), -1)
        points = found[:, :-states].astype(int) + np.repeat(np.arange(len(knots)) * self.mesh.size, counts)[:, None]
        starts = np.arange(len(x) + 1) * 2**states
        features = sparse.csr_matrix((shares.ravel(), points.ravel(), starts), (len(x), len(knots) * self.mesh.size))
        return _Visits(features.T @ features, self.mesh.shape, smoothing=_SMOOTHING)


class _Visits(Metric):
    """The Gram matrix of the mesh's hat functions at each knot, with a penalty on bending.

    Without it, a point that three paths reach would be fitted to their luck. Its bias shrinks with the spacing, faster
    than the mesh's own error.
    """

    def __init__(self, gram: Any, shape: tuple[int, ...], smoothing: float) -> None:
        from scipy import sparse
        from scipy.sparse.linalg import splu

        def differences(*orders: int) -> Any:
            factors = [
                sparse.csr_matrix(np.diff(np.eye(n), order, axis=0)) for n, order in zip(shape, orders, strict=True)
            ]
            matrix = functools.reduce(sparse.kron, factors)
            # A fine state beside a coarse one has many lines along the coarse one, which must not count as many times.
            coarsest = min(n for n, order in zip(shape, orders, strict=True) if order)
            return matrix.T @ matrix * math.prod(min(coarsest / n, 1) for n in shape)

        axes = np.eye(len(shape), dtype=int)
        bending = smoothing * sum(differences(*(a + b)) for a in axes for b in axes)
        tilting = 1e-2 * smoothing * sum(differences(*a) for a in axes)  # for paths that stay on one line
        each = sparse.identity(gram.shape[0] // math.prod(shape))
        self._gram, self._bending = gram.tocsr(), sparse.kron(each, bending).tocsr()
        whole = gram + 0.01 * sparse.diags(gram.diagonal()) + self._bending + sparse.kron(each, tilting)
        self._factors = splu(
            whole.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )

    def _by_point(self, rows: Array) -> Array:
        return rows.reshape(self._gram.shape[0], -1)

    def apply(self, rows: Array) -> Array:
        return (self._gram @ self._by_point(rows)).reshape(rows.shape)

    def solve(self, rows: Array) -> Array:
        return self._factors.solve(self._by_point(rows)).reshape(rows.shape)

    def roughness(self, rows: Array) -> Array:
        return (self._bending @ self._by_point(rows)).reshape(rows.shape)

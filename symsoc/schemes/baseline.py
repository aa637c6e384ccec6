"""The adjoint as a control variate.

For any function Ŷ of the present state, Σ Ŷ·σΔW has mean zero, so subtracting it from each path's cost changes no
expectation. If Ŷ is close to the adjoint Y, it cancels most of the noise in the cost and in its gradient. That
matters most with the control in the diffusion, where the gradient's noise would otherwise grow as the steps shrink.
Here Ŷ is a polynomial in the states, plus a power of those that scale their own noise. Its coefficients for each step
are in the array `baseline`.
"""

import itertools

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.control.law import Law
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.graph.nodes import Node
from symsoc.schemes.scheme import DT, normal
from symsoc.system.instance import Instance
from symsoc.system.system import System

_MOST_COUPLED = 6  # with more states, each adjoint is a straight line in its own state alone
_REACH = 3.5  # in standard deviations: the higher powers are held beyond it
_LOG_REACH, _MOST_POWER = 5.0, 4.0  # likewise for a logarithm; and its factor in the exponent
_MOSTLY, _SIGNIFICANT = 0.9, 20
_MOST_SQUARED = 3  # noises


def is_worthwhile(system: System, law: Law) -> bool:
    """An open-loop control that leaves the noise alone does as well with antithetic paths."""
    return bool(system.diffusion) and (law.feedback or system.control_scales_noise)


def _regressors(states: int) -> Array:
    """For each adjoint, the states that it is fitted to."""
    every = np.arange(states)
    return np.tile(every, (states, 1)) if states <= _MOST_COUPLED else every[:, None]


def _bends(states: int) -> int:
    """How many powers beyond the first of its own state each adjoint is fitted to."""
    return 2 * (states <= _MOST_COUPLED)


def _scaling(system: System) -> list[int]:
    """The states that scale their own noise, as a wealth does. Adjoints then go as powers of them."""
    own = {i for (i, _), entry in system.diffusion.items() if i in g.inputs_of([entry], "x")}
    return sorted(own) if system.states <= _MOST_COUPLED else []


def _each(system: System) -> int:
    powers = len(_scaling(system))
    return _regressors(system.states).shape[1] + _bends(system.states) + 3 + powers + bool(powers)


def width(system: System) -> int:
    """A row holds each adjoint's coefficients, powers, and its state's centre and 1 / spread.

    Then, for each state that scales its noise, its origin and its logarithm's centre and 1 / spread; then the limit.
    """
    return system.states * _each(system) + 3 * len(_scaling(system)) + 1


def _standard(value: Node, centre: Node, density: Node, reach: float) -> Node:
    return g.at_most(g.at_least((value - centre) * density, -reach), reach)


def martingale(system: System, noise: list[Node], u: list[Node]) -> Node:
    """Ŷ·σΔW for one step; and, where the control scales a few noises, the term in ΔW² as well."""
    adjoints, logs, row = [], [], (g.gather("baseline", n) for n in range(width(system)))
    own = [[next(row) for _ in range(_each(system))] for _ in range(system.states)]
    for j in _scaling(system):
        distance = g.apply("fabs", system.x[j] - next(row)) + TINY
        logs.append(_standard(g.apply("log", distance), next(row), next(row), _LOG_REACH))
    for i, used in enumerate(_regressors(system.states)):
        *coefficients, centre, density = own[i]
        z = _standard(system.x[i], centre, density, _REACH)
        features = [g.ONE, *(system.x[j] for j in used), *(g.power(z, 2 + n) for n in range(_bends(system.states)))]
        features += [g.apply("exp", g.dot(coefficients[-len(logs) :], logs))] if logs else []
        adjoints.append(g.dot(coefficients[: len(features)], features))
    # A symmetric limit keeps the mean at zero, and keeps an optimiser from gaining by it on a path that runs far out.
    limit = next(row)
    terms = [g.at_most(g.at_least(g.dot(adjoints, noise[: system.states]), -limit), limit)]
    if system.control_scales_noise and system.states <= _MOST_COUPLED and system.noises <= _MOST_SQUARED:
        x, noises = system.x[: system.states], range(system.noises)
        columns = [[system.diffusion.get((i, k), g.ZERO) for i in range(len(x))] for k in noises]
        slopes = [gradient(g.dot(adjoints, column), x) for column in columns]
        for k, j in itertools.product(noises, repeat=2):
            (size,) = system.at([g.dot(slopes[k], columns[j]) * (DT / 2)], system.x, u)
            terms.append(g.at_most(g.at_least(size, -limit), limit) * (normal(k) * normal(j) - float(k == j)))
    return g.total(terms)


def _origins(instance: Instance, scaling: list[int]) -> Array:
    """Where each such state's noise would vanish, by its slope at the start."""
    system, start = instance.system, instance.typical_start
    rows = [[entry for (i, _), entry in system.diffusion.items() if i == j] for j in scaling]
    squares = [g.dot(row, row) for row in rows]
    reaches = [2 * square / gradient(square, [system.x[j]])[0] for square, j in zip(squares, scaling, strict=True)]
    found = instance.values.table(reaches, np.array([instance.horizon / 2]), x=start, u=np.full(system.controls, np.e))[
        0
    ]
    return np.where(np.isfinite(found), start[scaling] - found, 0)


def _standardised(values: Array, reach: float) -> tuple[Array, Array, Array]:
    centre, spread = values.mean(axis=2, keepdims=True), values.std(axis=2, keepdims=True)
    density = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9 * np.abs(centre) + TINY)
    return np.clip((values - centre) * density, -reach, reach), centre, density


def _least_squares(features: Array, y: Array, weights: Array, if_significant: bool = False) -> Array:
    """The constant, then the slopes. Features are (steps, adjoints, features, paths); the rest lack the third axis."""
    weights = (weights / weights.sum(axis=2, keepdims=True))[:, :, None]
    means, level = ((weights * part).sum(axis=3, keepdims=True) for part in (features, y[:, :, None]))
    features = features - means
    weighted = weights * features
    gram = weighted @ features.swapaxes(2, 3)
    sizes = np.einsum("nijj->nij", gram)
    sizes += 1e-6 * sizes + 1e-18 * means[..., 0] ** 2 + TINY  # for a state that does not spread
    covariances = weighted @ (y[:, :, None] - level).swapaxes(2, 3)
    slopes = np.linalg.solve(gram, covariances)
    if if_significant:  # what a polynomial fits of the noise would grow in the tails
        explained = (slopes * covariances).sum(axis=2, keepdims=True)
        by_chance = features.shape[2] * (weights**2 * (y[:, :, None] - level) ** 2).sum(axis=3, keepdims=True)
        slopes *= explained > _SIGNIFICANT * by_chance
    return np.concatenate([level[..., 0] - (slopes * means).sum(axis=2), slopes[..., 0]], axis=2)


def fit(instance: Instance, states: Array, adjoints: Array) -> Array:
    """A row for each step, by least squares of the adjoints after it on the states before it."""
    x, y = states[:, :-1].transpose(1, 2, 0), adjoints[:, 1:].transpose(1, 2, 0)
    z, centre, density = _standardised(x, _REACH)
    features = [x[:, _regressors(x.shape[1])], *(z[:, :, None] ** (2 + n) for n in range(_bends(x.shape[1])))]
    weights, powers, scales = np.ones(y.shape), np.empty((*y.shape[:2], 0)), np.empty((len(x), 0))
    if scaling := _scaling(instance.system):
        origins = instance.remember("origins", lambda: _origins(instance, scaling))[:, None]
        distances = np.abs(x[:, scaling] - origins) + TINY
        logs, *moments = _standardised(np.log(distances), _LOG_REACH)
        keeps_its_sign = np.abs(np.sign(y).mean(axis=2, keepdims=True)) > _MOSTLY
        powers = _least_squares(logs[:, None], np.log(np.abs(y) + TINY), weights)[..., 1:] * keeps_its_sign
        powers = powers.clip(-_MOST_POWER, _MOST_POWER)
        curve = np.exp(powers @ logs)
        weights[:, scaling] = (distances / distances.max(axis=2, keepdims=True)) ** 2  # as their noise weighs them
        y = y * moments[1].any()  # paths that do not spread yet say nothing of how it falls off
        heights = np.sum(weights * curve * y, axis=2, keepdims=True) / np.sum(weights * curve**2, axis=2, keepdims=True)
        y, powers = y - heights * curve, np.concatenate([heights, powers], axis=2)
        scales = np.concatenate([origins + 0 * moments[0], *moments], axis=2).reshape(len(x), -1)
    polynomial = _least_squares(np.concatenate(features, axis=2), y, weights, if_significant=bool(scaling))
    table = np.concatenate([polynomial, powers, centre, density], axis=2)
    limit = 3 * np.abs(np.einsum("pni,pni->pn", adjoints[:, :-1], np.diff(states, axis=1))).max()
    return np.nan_to_num(
        np.column_stack([table.reshape(len(x), -1), scales, np.full(len(x), limit)]), posinf=0, neginf=0
    )

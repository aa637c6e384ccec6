"""The adjoint as a control variate.

For any function Ŷ of the present state, Σ Ŷ·σΔW has mean zero, so subtracting it from each path's cost changes no
expectation. If Ŷ is close to the adjoint Y, it cancels most of the noise in the cost and in its gradient. That
matters most with the control in the diffusion, where the gradient's noise would otherwise grow as the steps shrink.
Here Ŷ is a polynomial in the states, with coefficients for each step in the array `baseline`.
"""

import numpy as np

from symsoc.arrays import Array
from symsoc.control.law import Law
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node
from symsoc.system.system import System

_MOST_COUPLED = 6  # with more states, each adjoint is a straight line in its own state alone
_REACH = 3.5  # in standard deviations: the higher powers are held beyond it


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


def width(system: System) -> int:
    """A row holds, for each adjoint, its coefficients and its state's centre and 1 / spread; then the limit."""
    return system.states * (_regressors(system.states).shape[1] + _bends(system.states) + 3) + 1


def martingale(system: System, noise: list[Node]) -> Node:
    """Ŷ·σΔW for one step."""
    terms, each = [], (width(system) - 1) // system.states
    for i, used in enumerate(_regressors(system.states)):
        *coefficients, centre, density = (g.gather("baseline", i * each + n) for n in range(each))
        z = g.at_most(g.at_least((system.x[i] - centre) * density, -_REACH), _REACH)
        features = [g.ONE, *(system.x[j] for j in used), *(g.power(z, 2 + n) for n in range(_bends(system.states)))]
        terms.append(g.dot(coefficients, features) * noise[i])
    # A symmetric limit keeps the mean at zero, and keeps an optimiser from gaining by it on a path that runs far out.
    limit = g.gather("baseline", width(system) - 1)
    return g.at_most(g.at_least(g.total(terms), -limit), limit)


def fit(states: Array, adjoints: Array) -> Array:
    """A row for each step, by least squares of the adjoints after it on the states before it."""
    x, y = states[:, :-1].transpose(1, 2, 0), adjoints[:, 1:].transpose(1, 2, 0)
    centre, spread = x.mean(axis=2, keepdims=True), x.std(axis=2, keepdims=True)
    density = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-9 * np.abs(centre) + 1e-300)
    z = np.clip((x - centre) * density, -_REACH, _REACH)
    used = _regressors(x.shape[1])
    features = np.concatenate([x[:, used], *(z[:, :, None] ** (2 + n) for n in range(_bends(x.shape[1])))], axis=2)
    means, level = features.mean(axis=3, keepdims=True), y.mean(axis=2, keepdims=True)
    features -= means
    gram = features @ features.swapaxes(2, 3)
    sizes = np.einsum("nijj->nij", gram)
    sizes += 1e-6 * sizes + 1e-18 * len(states) * means[..., 0] ** 2 + 1e-300  # for a state that does not spread
    slopes = np.linalg.solve(gram, features @ (y - level)[..., None])
    table = np.concatenate([level - (slopes * means).sum(axis=2), slopes[..., 0], centre, density], axis=2)
    limit = 3 * np.abs(np.einsum("pni,pni->pn", adjoints[:, :-1], np.diff(states, axis=1))).max()
    return np.nan_to_num(np.column_stack([table.reshape(len(x), -1), np.full(len(x), limit)]), posinf=0, neginf=0)

"""Numbers that kernels read as parameters, but that symsoc works out: sides of walls, and scales of controls."""

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.system.domains import Edge
from symsoc.system.values import Values

_GENERIC = 0.37  # a nudge that lands on nothing special
_NEARER = (1e-3, 1e-5, 1e-7)  # shares of the way from a pole at which the cost is read
_STEEP = 30  # the least growth from one to the next: a pole gives 100, and a removable zero 1/100
_NEWTON_STEPS = 30
_COST_OVER_SHAPE = 100  # in weight: the cost's curvature sets the scales, and the set's shape only where it is silent


def wall_sides(values: Values, start: Array, control: Array, time: float) -> list[float]:
    """For each possible wall, the sign that its base must keep; or 0 if these values make it no wall."""
    system, times, sides = values.system, np.array([time]), []
    point = np.concatenate([start, control, np.ones(len(system.means))])
    for wall in system.walls:
        base, exponent = _at(values, [wall.base, wall.exponent], point, 0 * times)
        if wall.is_log or exponent % 1:
            sides.append(float(exponent < 1))
            continue
        holds_states = bool(g.inputs_of([wall.base], "x"))
        # A control may leap over an even pole, at no gain. At zero it takes the positive side, as the first start does.
        side = np.sign(np.nan_to_num(base)) if holds_states else (np.sign(base) or 1) * (exponent % 2)
        sides.append(float(side * (exponent < 0 and _is_pole(values, wall, point, side, times))))
    return sides


def _at(values: Values, outputs: list[g.Node], point: Array, times: Array) -> Array:
    x, u, means = np.split(point, np.cumsum([len(values.system.x), values.system.controls]))
    return values.table(outputs, times, x=x, u=u, means=means)[0]


def _is_pole(values: Values, wall: Edge, start: Array, side: float, times: Array) -> bool:
    """False where the cost stays finite as the base nears zero, as in sin(x) / x."""
    system = values.system
    outputs = [g.total([system.running_cost, system.terminal_cost, *system.inners]), wall.base]
    outputs += gradient(wall.base, [*system.x, *system.u, *system.means])
    point, costs = start + _GENERIC * np.where(start == 0, 1, start) / 2, []
    with np.errstate(all="ignore"):
        size = abs(_at(values, outputs, point, times)[1])
        for share in _NEARER:
            for _ in range(_NEWTON_STEPS):
                cost, base, *slopes = _at(values, outputs, point, times)
                if abs(miss := base - side * share * size) <= share * size / _STEEP:
                    break
                point = point - miss * np.array(slopes) / np.dot(slopes, slopes)
            costs.append(cost)
        return not abs(costs[2] - costs[1]) <= _STEEP * abs(costs[1] - costs[0]) + 1e-12 * abs(costs[0])


def control_scales(values: Values, start: Array, control: Array, time: float) -> list[float]:
    """Powers of two that make the controls alike, so that the nearest point of their set does not depend on units.

    Each monomial of a constraint, each width of the bounds and each curvature of the cost asks that its size match that
    of its neighbours. Least squares on the logarithms grants those wishes as far as it can.
    """
    system, limits = values.system, values.system.control_set
    point = np.concatenate([start, control, np.ones(len(system.means))])
    groups = [
        (1, {m: c for m, c in quadric.terms.items() if len(m) == 1 + quadric.curved}) for quadric in limits.quadrics
    ]
    groups.append((1, {(i,): 1 / (b - a) for i, (a, b) in enumerate(zip(limits.low, limits.high, strict=True))}))
    groups.append((_COST_OVER_SHAPE, {(i, i): bend for i, bend in enumerate(system.running_bends)}))
    rows, wishes = [], []
    for number, (weight, terms) in enumerate(groups):
        sizes = np.abs(_at(values, list(terms.values()), point, np.array([time])))
        for monomial, size in zip(terms, sizes, strict=True):
            if 0 < size < np.inf:
                rows.append(
                    weight * np.bincount([*monomial, system.controls + number], minlength=system.controls + len(groups))
                )
                wishes.append(-weight * np.log2(size))
    powers = np.linalg.lstsq(np.array(rows, float), np.array(wishes), rcond=None)[0][: system.controls] if rows else [0]
    return np.resize(2.0 ** np.round(powers - np.min(powers)), system.controls).tolist()

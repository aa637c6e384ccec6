"""The relative L2 distance between a solution and a reference control."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.formula import formula_controller
from symsoc.errors import ProblemError
from symsoc.estimates.simulation import Simulation
from symsoc.system.instance import Instance

Reference = Callable[[Array, Array], Array]


def read_reference(instance: Callable[[], Instance], given: Any, controls: int) -> Reference:
    """A Controller, the user's expressions, or a Python function of (t, x) with t a number and x of shape (n, d)."""
    if isinstance(given, Controller):
        return given
    if not callable(given) or hasattr(given, "free_symbols"):
        return formula_controller(instance(), given, "exact")

    def at(times: Array, states: Array) -> Array:
        count = max(len(times), len(states))
        times, states, result = (
            np.broadcast_to(times, count),
            np.broadcast_to(states, (count, states.shape[1])),
            np.empty((count, controls)),
        )
        for time in np.unique(times):
            result[times == time] = np.reshape(given(float(time), states[times == time]), (-1, controls))
        return result

    return at


def over_time(controller: Controller, reference: Reference, start: Array) -> float:
    edges = np.union1d(controller.knots, np.linspace(0, controller.horizon, 1025))
    nodes, weights = np.polynomial.legendre.leggauss(2)
    times = ((edges[1:] + edges[:-1])[:, None] + np.outer(np.diff(edges), nodes)).ravel() / 2
    return _relative(controller(times), reference(times, start[None]), np.outer(np.diff(edges), weights).ravel())


def along_paths(controller: Controller, reference: Reference, simulation: Simulation) -> float:
    count, lengths = len(simulation.costs), np.diff(simulation.times)
    # Two points in each step, so that a control that is constant on it is charged for that.
    shares = np.array([0.2113, 0.7887])[:, None, None, None]
    states = (simulation.states[:, :-1] * (1 - shares) + simulation.states[:, 1:] * shares).reshape(
        -1, simulation.states.shape[2]
    )
    times = np.broadcast_to(simulation.times[:-1] + shares[..., 0] * lengths, (2, count, len(lengths))).ravel()
    return _relative(controller(times, states), reference(times, states), np.tile(lengths, 2 * count))


def _relative(own: Array, exact: Array, weights: Array) -> float:
    size = weights @ np.sum(exact**2, axis=1)
    if not 0 < size < np.inf:
        what = "zero everywhere, so there is no relative error" if size == 0 else "undefined at some times or states"
        raise ProblemError(f"The exact control is {what}. Compare with `control` directly.")
    return float(np.sqrt(weights @ np.sum((own - exact) ** 2, axis=1) / size))

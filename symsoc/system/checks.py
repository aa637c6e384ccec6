"""What can be checked only once the parameters have values."""

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level
from symsoc.model.model import Model
from symsoc.model.reading import brief
from symsoc.system import instants
from symsoc.system.values import Values

_ASSUMPTIONS = {
    "positive": lambda low, high: low >= 0,
    "nonnegative": lambda low, high: low >= 0,
    "negative": lambda low, high: high <= 0,
    "nonpositive": lambda low, high: high <= 0,
    "integer": lambda low, high: (low == high) & (low % 1 == 0),
}


def _broken_assumption(own: sp.Basic, low: Array, high: Array) -> str | None:
    broken = (
        name for name, holds in _ASSUMPTIONS.items() if getattr(own, f"is_{name}") and not np.all(holds(low, high))
    )
    return next(broken, None)


def broken_assumption(model: Model, low: Array, high: Array) -> str | None:
    """What is wrong, if a state's lowest or highest value breaks an assumption of its symbol. NaN is passed over."""
    for state, least, most in zip(model.states, low, high, strict=False):
        own = model.names.backward[state]
        if not np.isnan([least, most]).any() and (name := _broken_assumption(own, least, most)):
            worst = least if name in ("positive", "nonnegative") or (name == "integer" and least % 1) else most
            return (
                f"The state {own} was made with {name}=True, but it takes the value {worst:.6g}. SymPy may have relied "
                f"on that, as by dropping an Abs. Make the symbol without the assumption, such as with real=True."
            )
    return None


def _check_start(values: Values) -> None:
    """A random start is left to the check of the paths."""
    system, model = values.system, values.system.model
    if any(getattr(model.names.backward[x], f"is_{name}") for x in model.states for name in _ASSUMPTIONS):
        sure = [node if node.level <= Level.TIME else g.constant(np.nan) for node in system.initial]
        start = values.table(sure, np.zeros(1))[0]
        if message := broken_assumption(model, start, start):
            raise ProblemError(f"`initial` breaks an assumption. {message}")


def check_parameters(values: Values, horizon: float, times: Array) -> None:
    model = values.system.model
    for symbol, series in values.series.items():
        if series.times[0] > series.slack * horizon or series.end < horizon * (1 - series.slack):
            raise ProblemError(
                f"The Series for {model.shown(symbol)} covers [{series.times[0]:.12g}, {series.end:.12g}], but the "
                f"problem runs on [0, {horizon:.12g}]. Extend the data, shift its times, or shorten `horizon`."
            )
    for symbol, value in zip(values.given, values.at(times), strict=False):
        own = model.names.backward[symbol]
        if symbol not in model.random_parameters and (name := _broken_assumption(own, value, value)):
            raise ProblemError(
                f"The parameter {own} was made with {name}=True, and its value is not. SymPy may have relied on that: "
                "change the value, or make the symbol without the assumption."
            )
    _check_start(values)
    instants.refuse_instants(values, horizon)


def check_control_set(values: Values, times: Array) -> None:
    system = values.system
    model, control_set = system.model, system.control_set
    low, high = (values.table(side, times) for side in (control_set.low, control_set.high))
    for n, i in np.argwhere(~(low <= high))[:1]:
        raise ProblemError(
            f"`bounds` for {model.shown(model.controls[i])} are empty at t = {times[n]:g}: "
            f"the low side is {low[n, i]:g} and the high side {high[n, i]:g}. Give (low, high) with low <= high."
        )
    for i, control in enumerate(model.controls):
        own = model.names.backward[control]
        if name := _broken_assumption(own, low[:, i], high[:, i]):
            raise ProblemError(
                f"The control {own} was made with {name}=True, which its `bounds` do not enforce. Make the symbol "
                f"without the assumption, or give bounds that imply it, such as bounds={{{own}: (0, None)}}."
            )
    if control_set.quadrics:
        distinct = np.unique(values.table(control_set.coefficients, times), axis=0, return_index=True)[1]
        _check_quadrics(values, times[distinct])


def _check_quadrics(values: Values, times: Array) -> None:
    system = values.system
    pairs = list(zip(system.model.control_set, system.control_set.quadrics, strict=True))
    for constraint, quadric in pairs:
        if quadric.curved:
            members = quadric.members
            hessians = values.table([quadric.hessian(i, j) for i in members for j in members], times)
            curvatures = np.linalg.eigvalsh(hessians.reshape(len(times), len(members), -1))
            if np.any(curvatures[:, 0] < -1e-12 * np.abs(curvatures).max(axis=1)):
                raise ProblemError(
                    f"The control set {brief(constraint.relation)} in `constraints` is not convex, so it has no "
                    "projection. Use the inside of a ball or ellipsoid, or solve on each convex part in turn."
                )
    nearest = values.table(system.control_set.project([g.ZERO] * system.controls), times)
    for constraint, quadric in pairs:
        terms = values.table(quadric.monomials(system.u), times, u=nearest.T)
        excess = np.abs(terms.sum(axis=1)) if quadric.equality else terms.sum(axis=1)
        for n in np.flatnonzero(~(excess <= 1e-9 * np.abs(terms).sum(axis=1)))[:1]:
            raise ProblemError(
                f"The control set is empty at t = {times[n]:g}: {brief(constraint.relation)} cannot hold together "
                "with `bounds` and the other `constraints`. Loosen one of them."
            )

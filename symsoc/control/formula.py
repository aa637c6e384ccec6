"""Controls that the user writes as expressions: guesses, exact answers, rules to evaluate, and Ansatz rules."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import sympy as sp

from symsoc.control.controller import Controller
from symsoc.control.law import Law, weight
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.lowering import Lowering
from symsoc.model import reading
from symsoc.model.mean import Mean
from symsoc.model.renaming import canonical
from symsoc.system.instance import Instance


def formula_law(instance: Instance, given: Any, argument: str, coefficients: Sequence[sp.Basic] = ()) -> Law:
    """One expression a control, or a dict by control, in time, states, parameters and the tunable `coefficients`."""
    model, system = instance.model, instance.system
    if hasattr(given, "items"):
        own = [model.shown(u) for u in model.controls]
        if set(given) != set(own):
            raise ProblemError(f"`{argument}` needs one entry for each of the controls {own}, but has {list(given)}.")
        given = [given[u] for u in own]
    tuned = canonical("c", len(coefficients))
    names = model.names.extended(dict(zip(coefficients, tuned, strict=True)), "coefficients") if tuned else model.names
    rules = [names(e, argument) for e in reading.vector(given, argument, system.controls, "controls")]
    for rule in rules:
        if rule.has(Mean) or rule.free_symbols & {*model.controls, *model.random_parameters}:
            raise ProblemError(
                f"`{argument}` may hold time, states and parameters that are not random, but not "
                f"{reading.brief(names.restore(rule))}. A control cannot see controls, means or random parameters."
            )
    lower = Lowering(system.symbols | {c: weight(i) for i, c in enumerate(tuned)}, frozenset(model.states))
    raw, data = instance.values.bake([lower(rule) for rule in rules], "law")
    return Law(raw, max(len(tuned), 1), data)


def formula_controller(instance: Instance, given: Any, argument: str) -> Controller:
    """The expressions as they stand, with no projection."""
    law = formula_law(instance, given, argument)
    point = tuple(g.variables("point", len(law.raw)))
    return Controller(
        law, np.array([0, instance.horizon]), np.zeros((1, 1)), instance.system.states, point, np.zeros(1)
    )


def controller_for(instance: Instance, law: Law, knots: Any, rows: Any) -> Controller:
    """A control that stays in the problem's control set."""
    return Controller(law, knots, rows, instance.system.states, *instance.projection)

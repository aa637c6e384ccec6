"""Parameters and random variables: their keys and their values."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import sympy as sp
from sympy.core.function import UndefinedFunction

from symsoc.errors import ProblemError
from symsoc.model import reading, spellings
from symsoc.model.model import Draw, Value
from symsoc.model.renaming import Renaming, is_random
from symsoc.model.series import Series


def entries(given: Any, time: sp.Symbol) -> Iterator[tuple[Any, Any]]:
    """The (variable, value) pairs of a `parameters` dict, with matrices and indexed symbols taken apart."""
    for key, value in reading.mapping(given, "parameters", "{sigma: 0.3}").items():
        if isinstance(key, sp.MatrixSymbol):
            table = np.full(key.shape, None) if value is None else _table(value)
            if table.squeeze().shape != np.empty(key.shape).squeeze().shape:
                raise ProblemError(f"`parameters` gives {key}, of shape {key.shape}, a value of shape {table.shape}.")
            yield from zip(key.as_explicit(), table.flat, strict=True)
        elif isinstance(key, sp.IndexedBase):
            yield from ((key[index], entry) for index, entry in np.ndenumerate(_table(value)))
        else:
            if isinstance(value, sp.Basic):
                reading.require_shallow(value, f"parameters[{key}]")
            yield key(time) if isinstance(key, UndefinedFunction) else key, value


def _table(value: Any) -> Any:
    return np.atleast_1d(np.array(reading.nested(value, "parameters"), dtype=object))


def read_value(key: Any, given: Any, names: Renaming) -> Value:
    argument = f"parameters[{key}]"
    if given is None or isinstance(given, Series):
        return given
    if type(given) in (int, float):
        return reading.number(given, argument)
    if np.ndim(given) and np.size(given) > 1:
        raise ProblemError(
            f'`{argument}` is an array. Say when each value holds: symsoc.Series(times, values, "step").'
        )
    value = names(reading.expression(given, argument), argument)
    return value if value.free_symbols else reading.number(value, argument)


def random_variables(things: Any) -> list[sp.Basic]:
    """The `sympy.stats` variables in the given values, in order of appearance."""
    found = []
    for parts in (sp.preorder_traversal(thing) for thing in things if isinstance(thing, sp.Basic)):
        for part in parts:
            if spellings.is_statistic(part):  # a number, for which nothing is drawn
                parts.skip()
            elif is_random(part):
                found.append(part)
    return list(dict.fromkeys(found))


def read_draw(variable: Any, symbol: sp.Symbol, names: Renaming) -> Draw:
    distribution = getattr(variable.pspace, "distribution", None)
    if distribution is None or random_variables(distribution.args) or not hasattr(variable.pspace, "value"):
        raise ProblemError(
            f"The random variable {variable} is joint, compound or conditional. Build it from independent ones, "
            "as in 0.6*a + 0.8*b with a and b from sympy.stats.Normal."
        )
    args = [names(a, f"the distribution of {variable}") if isinstance(a, sp.Expr) else a for a in distribution.args]
    return Draw(symbol, distribution.func(*args))

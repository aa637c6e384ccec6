"""The values of the parameters in one solve: numbers, expressions in time, and Series."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node
from symsoc.model.model import Value
from symsoc.model.series import Series
from symsoc.system.system import TIME, System

# Times this close to an edge, as a share of the span, count as on it: 0.1 * 3 must find the piece that starts at 0.3.
EDGE = 1e-13


class Values:
    def __init__(self, system: System, given: dict[sp.Symbol, Value], settings: Sequence[float] = ()) -> None:
        self.system, self.given = system, given
        self.settings = list(settings) or [1.0] * (len(system.parameters) - len(given))
        fixed = [s for s in given if s not in system.model.random_parameters]
        self._value = {system.symbols[s]: given[s] for s in fixed}
        self._value |= zip(system.parameters[len(given) :], self.settings, strict=True)
        self._varying = [p for p, value in self._value.items() if not isinstance(value, float)]
        self._numbers = [value if isinstance(value, float) else np.nan for value in given.values()] + self.settings

    @property
    def series(self) -> dict[sp.Symbol, Series]:
        return {symbol: value for symbol, value in self.given.items() if isinstance(value, Series)}

    def bake(self, roots: Sequence[Node], array: str) -> tuple[tuple[Node, ...], Array]:
        """The roots as functions of time alone, and the data that they now read from `array`."""
        data: list[Any] = [[0.0]]
        baked: dict[Node, Node] = {}
        size = 1

        def replace(nodes: Sequence[Node], pending: tuple[Node, ...]) -> list[Node]:
            for index in sorted(g.inputs_of(nodes, "parameter")):
                if (parameter := self.system.parameters[index]) not in baked:
                    baked[parameter] = value_of(parameter, pending)
            return g.substitute(nodes, baked)

        def value_of(parameter: Node, pending: tuple[Node, ...]) -> Node:
            nonlocal size
            value, start = self._value[parameter], size
            if parameter in pending:
                name = self.system.model.shown(list(self.given)[parameter.data[1]])
                raise ProblemError(f"The value of {name} in `parameters` depends on itself. Give it a number.")
            if isinstance(value, sp.Expr):
                return replace([self.system.lower(value)], (*pending, parameter))[0]
            data.append(np.concatenate(value.pieces()) if isinstance(value, Series) else [value])
            size += len(data[-1])
            if not isinstance(value, Series):
                return g.gather(array, start)
            return piecewise_linear(array, start, len(data[-1]) // 3, TIME, EDGE * (value.end - value.times[0]))

        return tuple(replace(roots, ())), np.concatenate(data)

    @cached_property
    def _schedule(self) -> tuple[Any, Array]:
        nodes, data = self.bake(self._varying, "set")
        return self.system.evaluator(nodes), data

    def at(self, times: Any) -> list[Any]:
        """Each parameter's value: a number, or an array like `times`."""
        values = list(self._numbers)
        if self._varying:
            evaluator, data = self._schedule
            for parameter, value in zip(self._varying, evaluator(t=[times], set=data), strict=True):
                values[parameter.data[1]] = value
        return values

    def table(self, outputs: Sequence[Node], times: Array, **inputs: Any) -> Array:
        return self.system.evaluator(outputs).table(len(times), t=[times], parameter=self.at(times), **inputs)


def piecewise_linear(array: str, start: int, count: int, at: Node, slack: float = 0.0) -> Node:
    """Reads `count` knots, then as many values, then as many slopes."""
    piece = g.search(array, start, count, at + slack)
    knot, value, slope = (g.gather(array, piece, start + part * count) for part in range(3))
    return value + slope * (at - knot)

"""Evaluating a graph with NumPy: for tables, and for controls where there may be no compiler."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.graph.nodes import Node, walk

_NUMPY_NAMES = {"pow": "power", "atan2": "arctan2"} | {
    f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")
}
_PLAIN: dict[str, Callable[..., Any]] = {
    "mul": operator.mul,
    "recip": lambda a: np.divide(1.0, a),
    "gated": lambda a, b: np.where(a == 0, 0.0, a * b),
    "index": lambda a: np.asarray(a).astype(np.intp),
}


class Evaluator:
    """A graph laid out once as a list of NumPy operations.

    Call it with the inputs and arrays by name. An input `x` with index i is read as `x[i]`, and may be a number or an
    array; they all broadcast together.
    """

    def __init__(self, outputs: Sequence[Node]) -> None:
        self._outputs = tuple(outputs)
        self._steps: list[tuple[Callable[..., Any], tuple[int, ...]]] = []
        slots: dict[Any, int] = {}  # slot 0 holds the inputs

        def add(key: Any, function: Callable[..., Any], args: Sequence[int]) -> int:
            if key not in slots:
                self._steps.append((function, tuple(args)))
                slots[key] = len(self._steps)
            return slots[key]

        for node in walk(outputs):
            args = [slots[a] for a in node.args]
            if node.op == "gather":
                args = [add(("index", args[0]), _PLAIN["index"], args)]
            add(node, operation(node), [0, *args] if node.op in ("input", "gather", "search", "call") else args)
        self._results = [slots[node] for node in outputs]
        last_use = {slot: i for i, (_, args) in enumerate(self._steps) for slot in args}
        self._expired: list[list[int]] = [[] for _ in self._steps]
        for slot in last_use.keys() - set(self._results):
            self._expired[last_use[slot]].append(slot)

    def __reduce__(self) -> tuple[Any, ...]:
        return Evaluator, (self._outputs,)

    def __call__(self, **inputs: Any) -> list[Any]:
        values: list[Any] = [inputs]
        with np.errstate(all="ignore"):  # both branches of a `where` are computed
            for (function, args), expired in zip(self._steps, self._expired, strict=True):
                values.append(function(*[values[i] for i in args]))
                for slot in expired:
                    values[slot] = None
        return [values[i] for i in self._results]

    def table(self, rows: int, **inputs: Any) -> Array:
        """The outputs as the columns of one array."""
        table = np.empty((rows, len(self._results)))
        for column, value in enumerate(self(**inputs)):
            table[:, column] = value
        return table


def operation(node: Node) -> Callable[..., Any]:
    data = node.data
    if node.op == "const":
        return lambda: data
    if node.op == "input":
        return lambda inputs: inputs[data[0]][data[1]]
    if node.op == "sum":
        return functools.partial(_sum, *data)
    if node.op == "where":
        a, b, then, otherwise = node.args
        if {then, otherwise} == {a, b}:
            pick: Callable[..., Any] = np.maximum if then is b else np.minimum
            # NumPy's own are much faster, and the f-forms treat a NaN in the varying operand as `where` does.
            if otherwise.level < then.level:
                pick = np.fmax if then is b else np.fmin
            return lambda a, b, *_: pick(a, b)
        return lambda a, b, then, otherwise: np.where(a < b, then, otherwise)
    if node.op == "math":
        return _math_function(data)
    if node.op == "special":
        return _special_function(data)
    if node.op == "gather":
        return lambda inputs, index: inputs[data[0]][data[1] :].take(index, mode="clip")
    if node.op == "search":
        return lambda inputs, start, count, value: (
            1.0 * np.searchsorted(inputs[data][int(start) + 1 : int(start + count)], value, side="right")
        )
    if node.op == "call":
        return lambda inputs, *args: data.evaluate(args, inputs)
    return operator.itemgetter(data) if node.op == "output" else _PLAIN[node.op]


def _sum(offset: float, coefficients: Sequence[float], *terms: Any) -> Any:
    result = terms[0] if coefficients[0] == 1 else coefficients[0] * terms[0]
    for c, term in zip(coefficients[1:], terms[1:], strict=True):
        result = result + term if c == 1 else result - term if c == -1 else result + c * term
    return result + offset if offset else result


def _math_function(name: str) -> Callable[..., Any]:
    if name.startswith("erf"):
        from scipy import special

        return getattr(special, name)
    return getattr(np, _NUMPY_NAMES.get(name, name))


def _special_function(function: str | sp.Lambda) -> Callable[..., Any]:
    """A function that only SymPy knows, evaluated point by point and remembered."""
    symbolic = getattr(sp.functions, function) if isinstance(function, str) else function

    @functools.lru_cache(maxsize=1 << 15)
    def at(*args: float) -> float:
        exact = [sp.Integer(int(a)) if float(a).is_integer() else sp.Float(a) for a in args]
        try:
            return float(symbolic(*exact).doit().evalf(17))
        except (TypeError, ValueError):  # complex or undefined there
            return np.nan

    return np.vectorize(at, otypes=[float])

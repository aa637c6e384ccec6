"""One expression as Cython or C."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from symsoc.errors import ProblemError
from symsoc.graph.nodes import Node

_CHOICE, _SUM, _PRODUCT, _ATOM = range(4)


def literal(value: float) -> str:
    """A double that reads back exactly, and that no division can take for an integer."""
    if math.isfinite(value):
        return repr(float(value))
    return "NAN" if math.isnan(value) else "INFINITY" if value > 0 else "-INFINITY"


@dataclass
class Printer:
    """`name` gives the text for a node that is held somewhere, or None to have it written out."""

    name: Callable[[Node], str | None]
    number: Callable[[float], str] = literal
    order: Callable[[float, Node], Any] | None = None  # of the terms of sums and products
    c: bool = False

    def __call__(self, node: Node) -> str:
        return self._operand(node, _CHOICE)

    def definition(self, node: Node) -> str:
        """The node written out, even if it has a name."""
        return self._written(node)[0]

    def _operand(self, node: Node, needed: int) -> str:
        name = self.name(node)
        if name is not None:
            return name
        text, binding = self._written(node)
        return text if binding >= needed else f"({text})"

    def _written(self, node: Node) -> tuple[str, int]:
        op, args = node.op, node.args
        if op == "const":
            return self.number(node.data), _SUM if node.data < 0 else _ATOM
        if op == "sum":
            return self._sum(node), _SUM
        if op == "mul":
            (_, left), (_, right) = self._sorted([(1.0, a) for a in args])
            return f"{self._operand(left, _PRODUCT)} * {self._operand(right, _ATOM)}", _PRODUCT
        if op == "recip":
            return f"1.0 / {self._operand(args[0], _ATOM)}", _PRODUCT
        if op == "gated":
            gate, factor = (self._operand(a, _ATOM) for a in args)
            return self._choice(f"{gate} == 0.0", "0.0", f"{gate} * {factor}"), _CHOICE
        if op == "where":
            a, b, then, otherwise = (self._operand(a, _SUM) for a in args)
            return self._choice(f"{a} < {b}", then, otherwise), _CHOICE
        if op == "gather":
            (array, offset), index = node.data, args[0]
            parts = [self._integer(index)] * (index.op != "const") + [str(offset)] * (offset != 0)
            return f"{array}[{' + '.join(parts) or 0}]", _ATOM
        if op == "search":
            start, count = (int(a.data) for a in args[:2])
            return f"search({node.data} + {start}, {count}, {self(args[2])})", _ATOM
        return f"{self._function(node)}({', '.join(map(self, args))})", _ATOM

    def _function(self, node: Node) -> str:
        if node.op == "math":
            return node.data
        name = node.data if isinstance(node.data, str) else type(node.data.expr).__name__
        if not self.c:  # in a comment: kernels read such values from the table
            return name if name.isascii() and name.isidentifier() else "function"
        if name not in ("gamma", "loggamma"):
            raise ProblemError(f"The control uses {name} of time, which C lacks. Give it as a Series instead.")
        return "tgamma" if name == "gamma" else "lgamma"

    def _sorted(self, terms: list[tuple[float, Node]]) -> list[tuple[float, Node]]:
        order = self.order
        return terms if order is None else sorted(terms, key=lambda term: order(*term))

    def _sum(self, node: Node) -> str:
        offset, coefficients = node.data
        parts = [self.number(offset)] if offset else []
        for c, term in self._sorted(list(zip(coefficients, node.args, strict=True))):
            if abs(c) == 1:
                text = self._operand(term, _PRODUCT)
            else:
                factor = self.number(c)
                text, c = f"{factor.removeprefix('-')} * {self._operand(term, _ATOM)}", -factor.startswith("-")
            parts.append(f"{'-' if c < 0 else '+'} {text}" if parts else f"-{text}" if c < 0 else text)
        return " ".join(parts)

    def _choice(self, condition: str, then: str, otherwise: str) -> str:
        return f"{condition} ? {then} : {otherwise}" if self.c else f"{then} if {condition} else {otherwise}"

    def _integer(self, node: Node) -> str:
        return f"{'(int)' if self.c else '<int>'}{self._operand(node, _ATOM)}"

"""Where the user's formulas end: below a root or a logarithm, and beyond a pole of a cost.

A cost that is steep there makes a wall, which no search may cross. At any other edge a discrete step may overshoot what
the true path only touches; the lowering guards those, and the check confirms that the overshoot shrinks with the step.
"""

from collections.abc import Iterator
from typing import NamedTuple

import sympy as sp

from symsoc.graph import nodes as g
from symsoc.graph.lowering import Lowering
from symsoc.graph.nodes import ONE, ZERO, Level, Node
from symsoc.model.model import Model


class Edge(NamedTuple):
    """`term` is a power or the logarithm of `base`."""

    argument: str
    term: sp.Expr
    base: Node
    exponent: Node  # 0 for a logarithm
    is_read: Node  # 1 where no other branch is chosen
    terminal: bool

    @property
    def is_log(self) -> bool:
        return isinstance(self.term, sp.log)

    def crossed(self, side: Node) -> Node:
        """1 where the base is not on the given side of zero. A side of 0 is never crossed."""
        if self.term.args[0].is_nonnegative:  # as in log(Max(x, 0)), where it rests on zero instead
            singular = ONE if self.is_log else g.where(self.exponent, 0, 1, 0)
            return g.where(0, self.base, 0, self.is_read * singular * side)
        return g.where(side * self.base, 0, self.is_read, 0)


def find_edges(model: Model, lower: Lowering) -> tuple[list[Edge], list[Edge]]:
    """Those that may be walls, depending on the parameters; and the others."""

    def edges(argument: str, formulas: list[sp.Expr], terminal: bool = False) -> list[Edge]:
        found = [pair for formula in formulas for pair in _singular_terms(formula, ONE, lower, set())]
        exponents = [ZERO if isinstance(term, sp.log) else lower(term.exp) for term, _ in found]
        return [
            Edge(argument, term, lower(term.args[0]), exponent, is_read, terminal)
            for (term, is_read), exponent in zip(found, exponents, strict=True)
            if exponent.level <= Level.TIME < lower(term.args[0]).level
        ]

    def is_whole(edge: Edge) -> bool:
        return not edge.is_log and edge.exponent.op == "const" and edge.exponent.data % 1 == 0

    in_drift = [edge for edge in edges("drift", list(model.drift)) if not is_whole(edge)]
    in_noise = [edge for edge in edges("diffusion", list(model.diffusion.values())) if not is_whole(edge)]
    in_cost = edges("running_cost", [model.running_cost]) + edges("terminal_cost", [model.terminal_cost], True)
    in_cost += [edge for mean in model.means for edge in edges("Mean", [mean.inner], mean.site == "terminal")]

    def is_touched(edge: Edge) -> bool:
        """A variance under a root reaches zero, and so does a tank that drains."""
        is_root = edge.exponent.op == "const" and edge.exponent.data > 0
        return edge.base in [other.base for other in in_noise + in_drift * is_root]

    walls = [edge for edge in in_cost if not is_touched(edge)]
    return walls, [edge for edge in in_drift + in_noise + in_cost if not is_whole(edge)]


def _singular_terms(expr: sp.Basic, is_read: Node, lower: Lowering, seen: set) -> Iterator[tuple[sp.Expr, Node]]:
    if expr.is_Atom or (expr, is_read) in seen or isinstance(expr, (sp.Integral, sp.Sum)):
        return
    seen.add((expr, is_read))
    if isinstance(expr, sp.Piecewise):
        for value, condition in expr.args:
            yield from _singular_terms(value, is_read * lower(condition), lower, seen)
            is_read = is_read * (1 - lower(condition))
        return
    is_plain_power = expr.is_Pow and expr.exp.is_Number and expr.exp >= 0 and expr.exp % 1 == 0
    if (isinstance(expr, sp.log) or (expr.is_Pow and not is_plain_power)) and not expr.args[0].is_positive:
        yield expr, is_read
    for part in expr.args:
        yield from _singular_terms(part, is_read, lower, seen)

"""The policy seam: how a control follows from time, the states and a row of weights."""

from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level, Node
from symsoc.graph.routines import Network

# Where, in the array `weights`, the row for the present time starts.
ROW = g.variable("row", level=Level.TIME)


@dataclass(frozen=True, eq=False)
class Law:
    """`raw` is the control before projection, in the inputs `t`, `x` and ROW and the arrays `weights` and `law`.

    Evaluating it on a block of lanes and pulling back through it both follow from the graph.
    """

    raw: tuple[Node, ...]
    width: int  # weights in a row
    data: Array = field(default_factory=lambda: np.zeros(1))  # the array `law`: what is not tuned, such as a mesh
    holds_controls: bool = False  # a row is a list of control vectors, so that P_N applies to the weights themselves
    flexible: bool = False  # the weights can bend the control at will along the states

    @cached_property
    def feedback(self) -> bool:
        return bool(g.inputs_of(self.raw, "x"))

    @property
    def plain(self) -> bool:
        """Whether a row is simply the control."""
        return self.holds_controls and not self.feedback


def weight(offset: int) -> Node:
    return g.gather("weights", ROW, offset)


@cache
def plain_values(controls: int) -> Law:
    """The law whose row is the control itself."""
    return Law(tuple(map(weight, range(controls))), controls, holds_controls=True)


@cache
def affine_map(states: int, controls: int) -> Law:
    """K x + k, from a row that lists each control's gains and then its constant."""
    x, width = g.variables("x", states), controls * (states + 1)
    if width > 48:  # large enough for a matrix product
        return Law(tuple(g.call(Network((states, controls)), [ROW, *x])), width)
    rows = [[weight(i * (states + 1) + j) for j in range(states + 1)] for i in range(controls)]
    return Law(tuple(g.dot(row, [*x, g.ONE]) for row in rows), width)

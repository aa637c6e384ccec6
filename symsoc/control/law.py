"""The policy seam: how a control follows from time, the states and a row of weights."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level, Node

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

    @cached_property
    def feedback(self) -> bool:
        return bool(g.inputs_of(self.raw, "x"))


def weight(offset: int) -> Node:
    return g.gather("weights", ROW, offset)


def plain_values(controls: int) -> Law:
    """The law whose row is the control itself."""
    return Law(tuple(map(weight, range(controls))), controls, holds_controls=True)

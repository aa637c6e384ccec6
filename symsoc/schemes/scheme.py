"""The scheme seam: a symbolic step forward and, if it is not the exact adjoint, one backward."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level, Node
from symsoc.system.system import TIME, System

DT = g.variable("dt", level=Level.TIME)
DT_BEFORE = g.variable("dt_before", level=Level.TIME)
ROOT_DT = g.apply("sqrt", DT)

# From the states to the control, at the step's time.
Control = Callable[[Sequence[Node]], list[Node]]


def normal(index: int) -> Node:
    """One of the step's standard normals. The first k drive the Brownian motions; a scheme may use more."""
    return g.variable("noise", index)


def retimed(system: System, nodes: Sequence[Node], when: str) -> list[Node]:
    """The nodes at the "start" or the "end" of the step, in place of the scheme's own time."""
    inputs = [TIME, *system.parameters]
    return g.substitute(nodes, {n: g.variable(f"{n.data[0]}_{when}", n.data[1], Level.TIME) for n in inputs})


class Move(NamedTuple):
    """One step from `system.x`."""

    x: list[Node]
    averages: list[Node]  # over the step, of each integrand that the scheme was given
    noise: list[Node]  # σ ΔW, with σ at the start of the step
    order: int  # of weak convergence


class Backward(NamedTuple):
    """A backward map from the inputs `later`, with `system.u` standing for the step's control."""

    terminal: list[Node]  # the carried values at the horizon; the first are the adjoints of the states
    earlier: list[Node]
    gradient: list[Node]  # of the cost, with respect to the step's control


@dataclass(frozen=True)
class Scheme:
    """Coefficients and the policy are frozen at one time in each step: its middle, or else its start."""

    name: str
    at_middle: bool
    step: Callable[[System, Control, list[Node]], Move]
    backward: Callable[[System], Backward] | None = None  # None: the exact adjoint of `step`


def noise_terms(system: System, entries: dict[tuple[int, int], Node]) -> list[Node]:
    """σ ΔW for each state."""
    rows: list[list[Node]] = [[] for _ in system.x]
    for (i, j), entry in entries.items():
        rows[i].append(entry * ROOT_DT * normal(j))
    return [g.total(row) for row in rows]

"""The kernel seam: all that makes one kind of kernel."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from symsoc.graph.block import Block
from symsoc.graph.nodes import Node


class Field(NamedTuple):
    """A member of the struct `Job`, through which Python and a kernel talk."""

    kind: str
    name: str
    meaning: str = ""


# Every Job starts with these.
HEAD = (
    Field("long long", "threads"),
    Field("double*", "scratch"),
    Field("long long", "scratch_size", "for each thread"),
    Field("long long*", "signals"),
)
# Slots of `signals`, each on its own cache line.
SIGNALS = {"ARRIVED": 0, "STOP": 16, "DONE": 32, "FAILED": 48}


@dataclass
class KernelSpec:
    template: str  # below templates/, without ".in"
    title: str
    fields: tuple[Field, ...]
    blocks: dict[str, Block]  # each becomes a function, which the template has under the same name
    entries: tuple[str, ...]  # the template's public functions, beside `scratch_size`
    lanes: int
    sizes: dict[str, int] = field(default_factory=dict)  # further constants for the kernel
    settings: dict[str, Any] = field(default_factory=dict)  # further values for the template
    projection: list[Node] | None = None  # of the inputs `point`, if P_N applies to the weights
    order: int = 1  # of its time step
    at_middle: bool = False  # whether the table is read at the middle of each step, or at its start

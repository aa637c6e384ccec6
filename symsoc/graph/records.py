"""A graph as plain lists, for saved files. Reading one back runs nothing that the file supplies."""

from collections.abc import Sequence
from typing import Any

import sympy as sp

from symsoc.errors import ProblemError
from symsoc.graph.adjoint import MATH_FUNCTIONS
from symsoc.graph.nodes import Node, make, walk
from symsoc.graph.routines import Network, Projection

_OPERATIONS = {"const", "input", "sum", "mul", "recip", "gated", "where", "gather", "search", "output"}


def to_record(outputs: Sequence[Node]) -> dict[str, Any]:
    position = {node: i for i, node in enumerate(walk(outputs))}
    nodes = [[node.op, [position[a] for a in node.args], _write_data(node)] for node in position]
    return {"nodes": nodes, "outputs": [position[node] for node in outputs]}


def _write_data(node: Node) -> Any:
    if isinstance(node.data, Network):
        return {"sizes": node.data.sizes}
    if isinstance(node.data, Projection):
        return {"outputs": node.data.outputs, "sweep": to_record(node.data.sweep)}
    if isinstance(node.data, sp.Lambda):
        raise ProblemError(
            f"The control depends on a {type(node.data.expr).__name__} that only SymPy can evaluate, so it cannot be "
            "saved. Give that function of time in closed form, or as a Series."
        )
    return node.data


def from_record(record: dict[str, Any]) -> tuple[Node, ...]:
    nodes: list[Node] = []
    for op, args, data in record["nodes"]:
        nodes.append(make(op, tuple(nodes[i] for i in args), _read_data(op, data)))
    return tuple(nodes[i] for i in record["outputs"])


def _read_data(op: str, data: Any) -> Any:
    if op == "call":
        if "sizes" in data:
            return Network(tuple(map(int, data["sizes"])))
        return Projection(int(data["outputs"]), from_record(data["sweep"]))
    if op == "math" and data in MATH_FUNCTIONS:
        return data
    if op == "special" and isinstance(getattr(sp.functions, data, None), sp.FunctionClass):
        return data
    if op not in _OPERATIONS:
        raise ValueError(f"unknown operation {op!r} of {data!r}")
    return _checked(op, data)


def _checked(op: str, data: Any) -> Any:
    """The data with its proper types, since a loaded graph may later be printed as code."""
    if op == "sum":
        return float(data[0]), tuple(map(float, data[1]))
    if op in ("input", "gather", "search"):
        name, *numbers = [data] if op == "search" else data
        if name not in ("t", "x", "row", "point", "loop", "given", "weights", "law", "set"):
            raise ValueError(f"unknown array {name!r}")
        return name if op == "search" else (name, *map(int, numbers))
    return float(data) if op == "const" else int(data) if op == "output" else None

"""A graph as plain scalar statements, in Cython or C: for the projection, and for `export_c`."""

import textwrap
from collections.abc import Callable, Sequence

from symsoc.codegen.printer import Printer
from symsoc.codegen.schedule import named_nodes
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node


def scalar_body(
    outputs: Sequence[Node],
    target: str,
    given: Callable[[Node], str | None],
    called: Callable[[object, str], str],
    c: bool = False,
) -> str:
    """Statements that set target[i] to each output, after all reading is done.

    `given` names what is not computed here. `called` writes the call of a routine on the named array, which holds its
    arguments and then its outputs.
    """
    order = g.walk(outputs, lambda node: given(node) is not None)
    leaves = {node for node in order if node.op == "const" or given(node) is not None}
    named = named_nodes(order, [], leaves.__contains__, rolling=False) | (set(outputs) - leaves)
    names: dict[Node, str] = {}
    printer = Printer(lambda node: names.get(node) or given(node), c=c)
    declarations, lines = [], []

    def define(name: str, value: str) -> None:
        declarations.append(name)
        lines.append(f"const double {name} = {value}" if c else f"{name} = {value}")

    arrays = []
    for node in order:
        name = f"v{len(names)}"
        if node.op == "output":
            names[node] = f"{names[node.args[0]]}[{len(node.args[0].args) + node.data}]"
        elif node.op == "call":
            arrays.append(f"double {name}[{len(node.args) + node.data.outputs}]")
            lines += [f"{name}[{i}] = {printer(a)}" for i, a in enumerate(node.args)] + [called(node.data, name)]
            names[node] = name
        elif node in named:
            define(name, printer.definition(node))
            names[node] = name
    for node in outputs:  # an output that is also an input must be read before any is written
        if node not in names and node.op != "const":
            define(f"v{len(names)}", printer(node))
            names[node] = f"v{len(names)}"
    lines += [f"{target}[{i}] = {printer(node)}" for i, node in enumerate(outputs)]
    if c:
        return "\n".join(f"    {line};" for line in [*arrays, *lines])
    arrays += [f"double {line.rstrip(',')}" for line in textwrap.wrap(", ".join(declarations), 100)]
    return "\n".join(f"    {line}" for line in [*(f"cdef {a}" for a in arrays), *lines])


def input_name(node: Node) -> str | None:
    return f"{node.data[0]}[{node.data[1]}]" if node.op == "input" else None

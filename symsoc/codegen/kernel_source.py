"""A whole kernel: the blocks of `PathGraphs`, set into the templates."""

from dataclasses import dataclass

import numpy as np

from symsoc.arrays import Array
from symsoc.codegen import job, routines
from symsoc.codegen.lanes import LaneWriter, Shared
from symsoc.codegen.printer import Printer
from symsoc.codegen.scalar import input_name, scalar_body
from symsoc.codegen.schedule import call_rows, is_given, is_long_sum
from symsoc.codegen.templating import render
from symsoc.graph import nodes as g
from symsoc.graph.block import Block
from symsoc.graph.factoring import MOST_CARRIED
from symsoc.graph.nodes import Level, Node
from symsoc.graph.routines import Network
from symsoc.schemes.path import PathGraphs
from symsoc.system.system import System

_LEGEND_LINES = 40
_INLINED = {"sin", "cos", "exp", "sinh", "cosh", "tanh", "atan"}  # in templates/elementary.pxi.in


@dataclass(frozen=True, eq=False)
class KernelSource:
    """The Cython text, and what a caller must know to run it."""

    text: str
    columns: tuple[Node, ...]  # of the table
    indices: Array
    constants: Array
    lanes: int
    at_middle: bool
    order: int
    draws: int  # rows of normals before the first step
    normals: int  # rows of normals in each step
    tape_rows: int  # in each step
    operations: int  # in a step of one path, roughly: a measure of work that does not depend on the machine
    uses_blas: bool
    has_baseline: bool
    projects: bool  # whether it can project the weights


def write_kernel(system: System, graphs: PathGraphs) -> KernelSource:
    blocks, shared = graphs.blocks, Shared(graphs.lanes)
    carried = len(blocks["start"].stores)
    taped, kept_rows = _tape(blocks["forward"], blocks["backward"])
    bodies = {
        name: LaneWriter(block, shared, taped if name in ("forward", "backward") else {}, name == "forward").body()
        for name, block in blocks.items()
    }
    nearest = None
    if graphs.projection is not None:
        # A set that is more than a box takes a call, on many points at once. The body then only gathers its arguments.
        outputs = graphs.projection
        if outputs[0].op == "output":
            call = outputs[0].args[0]
            outputs, nearest = list(call.args), (routines.function_name(call.data, shared.called), len(call.args))
        bodies["project"] = scalar_body(
            outputs,
            "point",
            lambda node: "table[{1}]".format(*shared.scalar(node)) if node.level == Level.TIME else input_name(node),
            lambda *_: "",
        )
    roots = [root for block in blocks.values() for root in block.roots] + (graphs.projection or [])
    roots += [node for routine in shared.called for node in getattr(routine, "sweep", ())]
    nodes = g.walk(roots, lambda node: node.level <= Level.TIME)
    stepping = g.walk([*blocks["forward"].roots, *blocks["backward"].roots], is_given)
    normals = max([system.noises if system.diffusion else 0, *(i + 1 for i in g.inputs_of(stepping, "noise"))])
    network = next((routine for routine in shared.called if isinstance(routine, Network)), None)
    functions = {node.data for node in nodes if node.op == "math" and node.level > Level.TIME}
    text = render(
        f"{graphs.template}.pyx",
        title=graphs.title,
        legend=_legend(system, list(shared.columns)),
        job=job,
        from_library=sorted(functions - _INLINED),
        inlined=functions & _INLINED,
        routines=[routines.definition(routine, name) for routine, name in shared.called.items()],
        helpers=shared.helpers,
        bodies=bodies,
        network=network,
        nearest=nearest,
        uses=lambda word: any(word in body for body in bodies.values()),
        records=graphs.purpose != "gradient",
        keeps_adjoints=graphs.purpose != "gradient" or graphs.has_baseline,
        lanes=graphs.lanes,
        descends=graphs.descends,
        in_registers=graphs.lanes == 1 and carried <= MOST_CARRIED,
        at_once=graphs.descends and graphs.lanes == 1 and graphs.plain,
        sobol=graphs.lanes > 1 and graphs.purpose == "gradient" and (not graphs.descends or graphs.template == "grid"),
        sizes={
            "STATES": system.states,
            "CONTROLS": system.controls,
            "CARRIED": carried,
            "ADJOINTS": max(len(blocks["backward"].stores), 1),
            "DRAWS": len(system.draws),
            "NORMALS": normals,
            "MEANS": len(system.means),
            "COLUMNS": len(shared.columns),
            "TAPE_ROWS": carried + kept_rows,
            "WORK_ROWS": max(shared.work_rows, 1),
            **graphs.settings,
        },
    )
    return KernelSource(
        text=text,
        columns=tuple(shared.columns),
        indices=np.array([*shared.indices, 0], np.intc),
        constants=np.array([*shared.constants, 0.0]),
        lanes=graphs.lanes,
        at_middle=graphs.at_middle,
        order=graphs.order,
        draws=len(system.draws),
        normals=normals,
        tape_rows=carried + kept_rows,
        operations=sum(map(_operations, stepping)) + 10 * normals,
        uses_blas=network is not None,
        has_baseline=graphs.has_baseline,
        projects=graphs.projection is not None,
    )


def _operations(node: Node) -> int:
    if node.op == "call":
        network = getattr(node.data, "network", node.data)
        return network.layers[-1].stop if isinstance(network, Network) else 40 * len(g.walk(node.data.sweep))
    return 0 if is_given(node) else 12 if _is_costly(node) and node.op != "sum" else max(len(node.args) - 1, 1)


def _is_costly(node: Node) -> bool:
    if node.op == "math":
        return node.data not in ("fabs", "floor")
    return node.op in ("recip", "call", "gather", "search") or is_long_sum(node)


def _tape(forward: Block, backward: Block) -> tuple[dict[Node, int], int]:
    """Rows for the costly values that the backward block needs again, and how many rows that takes."""
    computed = {node for node in g.walk(forward.roots, is_given) if not is_given(node) and _is_costly(node)}
    taped, rows = {}, 0
    for node in g.walk(backward.roots, lambda node: is_given(node) or node in computed):
        if node in computed:
            taped[node] = rows
            rows += call_rows(node, routines.scratch_rows) if node.op == "call" else 1
    return taped, rows


def _legend(system: System, columns: list[Node]) -> list[str]:
    """Comment lines that tie the generated names to the user's. Names are quoted and escaped, so they stay text."""
    model = system.model

    def quoted(symbol: object) -> str:
        return ascii(str(model.shown(symbol)))[:60]

    def name(node: Node) -> str | None:
        if node.op != "input":
            return None
        kind, _, when = node.data[0].partition("_")
        if kind != "parameter":
            return node.data[0]
        return quoted(list(model.values)[node.data[1]]) + (f"@{when}" if when else "")

    lines = [f"x{i}: the state {quoted(x)}" for i, x in enumerate(model.states[: _LEGEND_LINES // 4])]
    lines += [f"control {i}: {quoted(u)}" for i, u in enumerate(model.controls[: _LEGEND_LINES // 4])]
    for i, column in enumerate(columns[: _LEGEND_LINES // 2]):
        text = Printer(name)(column) if len(g.walk([column])) < 40 else "a long function of time and parameters"
        lines.append(f"table[{i}] = {text[:200]}")
    return lines

"""A whole kernel: the blocks of a `KernelSpec`, set into its template."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.codegen import routines
from symsoc.codegen.lanes import LaneWriter, Shared
from symsoc.codegen.printer import Printer
from symsoc.codegen.scalar import input_name, scalar_body
from symsoc.codegen.schedule import call_rows, is_given, is_long_sum
from symsoc.codegen.spec import HEAD, SIGNALS, Field, KernelSpec
from symsoc.codegen.templating import render
from symsoc.graph import nodes as g
from symsoc.graph.block import Block
from symsoc.graph.nodes import Level, Node
from symsoc.graph.routines import Network
from symsoc.system.system import System

_LEGEND_LINES = 40
_INLINED = {"sin", "cos", "exp", "sinh", "cosh", "tanh", "atan"}  # in templates/common/elementary.pxi.in


@dataclass(frozen=True, eq=False)
class KernelSource:
    """The Cython text, and what a caller must know to run it."""

    text: str
    fields: tuple[Field, ...]
    entries: tuple[str, ...]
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

    @cached_property
    def has_baseline(self) -> bool:
        return any(field.name == "baseline" for field in self.fields)

    @cached_property
    def projects(self) -> bool:
        return "project_weights" in self.entries


def write_kernel(system: System, spec: KernelSpec) -> KernelSource:
    blocks, shared = spec.blocks, Shared(spec.lanes)
    forward, backward = (blocks.get(name, Block()) for name in ("forward", "backward"))
    taped, kept_rows = _tape(forward, backward)
    functions = {
        name: LaneWriter(block, shared, taped if block in (forward, backward) else {}, block is forward).function(name)
        for name, block in blocks.items()
    }
    projection, nearest = _project(spec.projection, shared) if spec.projection else (None, None)
    roots = [root for block in blocks.values() for root in block.roots] + (spec.projection or [])
    roots += [node for routine in shared.called for node in getattr(routine, "sweep", ())]
    nodes = g.walk(roots, lambda node: node.level <= Level.TIME)
    stepping = g.walk([*forward.roots, *backward.roots], is_given)
    normals = max([system.noises if system.diffusion else 0, *(i + 1 for i in g.inputs_of(stepping, "noise"))])
    network = next((routine for routine in shared.called if isinstance(routine, Network)), None)
    math = {node.data for node in nodes if node.op == "math" and node.level > Level.TIME}
    fields, tape_rows = HEAD + spec.fields, spec.sizes.get("CARRIED", 0) + kept_rows
    sizes = {"STATES": system.states, "CONTROLS": system.controls, "DRAWS": len(system.draws), "NORMALS": normals}
    sizes |= {"COLUMNS": len(shared.columns), "TAPE_ROWS": tape_rows, "WORK_ROWS": max(shared.work_rows, 1)}
    text = render(
        spec.template,
        title=spec.title,
        legend=_legend(system, list(shared.columns)),
        fields=fields,
        job={field.name for field in fields},
        lanes=spec.lanes,
        sizes=sizes | spec.sizes | SIGNALS,
        from_library=sorted(math - _INLINED),
        inlined=math & _INLINED,
        routines=[routines.definition(routine, name) for routine, name in shared.called.items()],
        helpers=shared.helpers,
        needs=shared.needs,
        network=network,
        projection=projection,
        nearest=nearest,
        at_once=routines.PROJECTED_AT_ONCE,
        **functions,
        **spec.settings,
    )
    return KernelSource(
        text=text,
        fields=fields,
        entries=("scratch_size", *spec.entries, *["project_weights"] * bool(projection)),
        columns=tuple(shared.columns),
        indices=np.array([*shared.indices, 0], np.intc),
        constants=np.array([*shared.constants, 0.0]),
        lanes=spec.lanes,
        at_middle=spec.at_middle,
        order=spec.order,
        draws=len(system.draws),
        normals=normals,
        tape_rows=tape_rows,
        operations=sum(map(_operations, stepping)) + 10 * normals,
        uses_blas=network is not None,
    )


def _project(outputs: list[Node], shared: Shared) -> tuple[str, tuple[str, int] | None]:
    """The body that projects one point. For more than a box, it gathers the arguments of a routine, named beside it."""

    def given(node: Node) -> str | None:
        return f"table[{shared.scalar(node)[1]}]" if node.level == Level.TIME else input_name(node)

    nearest = None
    if outputs[0].op == "output":
        call = outputs[0].args[0]
        outputs, nearest = list(call.args), (routines.function_name(call.data, shared.called), len(call.args))
    return scalar_body(outputs, "point", given, lambda *_: ""), nearest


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
        if node.data[1] >= len(model.values):
            return f"setting{node.data[1] - len(model.values)}"
        return quoted(list(model.values)[node.data[1]]) + (f"@{when}" if when else "")

    lines = [f"x{i}: the state {quoted(x)}" for i, x in enumerate(model.states[: _LEGEND_LINES // 4])]
    lines += [f"control {i}: {quoted(u)}" for i, u in enumerate(model.controls[: _LEGEND_LINES // 4])]
    for i, column in enumerate(columns[: _LEGEND_LINES // 2]):
        text = Printer(name)(column) if len(g.walk([column])) < 40 else "a long function of time and parameters"
        lines.append(f"table[{i}] = {text[:200]}")
    return lines

"""Blocks as Cython that works on rows of lanes."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from symsoc.codegen import routines
from symsoc.codegen.printer import Printer, literal
from symsoc.codegen.schedule import Place, Schedule, Segment, Statement, is_given
from symsoc.graph import nodes as g
from symsoc.graph.block import Block
from symsoc.graph.nodes import Level, Node
from symsoc.graph.routines import array_read

_MOST_UNROLLED_TALLIES = 8
_KINDS = {"constants": "const double*", "indices": "const int*", "active": "Py_ssize_t"}


class Function(NamedTuple):
    """A block as a Cython function, for a template to define and to call."""

    name: str
    arguments: list[str]
    body: str

    def define(self, summary: str) -> str:
        head = _listed(f"cdef inline void {self.name}", [f"{_KINDS.get(a, 'rows')} {a}" for a in self.arguments], 0)
        return f'{head} noexcept nogil:\n    """{summary}"""\n{self.body}'

    def call(self, depth: int = 1, **given: str) -> str:
        """An argument that is not given is the caller's variable of that name."""
        given = {name: f"job.{name}" for name in ("constants", "indices", "quantiles")} | given
        return _listed(self.name, [given.get(name, name) for name in self.arguments], depth)


def _listed(head: str, items: list[str], depth: int) -> str:
    """head(items), on several lines if it is long."""
    lines = [line.replace("~", " ") for line in _wrapped([item.replace(" ", "~") for item in items])]
    if len(head + "".join(lines)) < 95:
        return f"{head}({''.join(lines)})"
    return "\n".join([f"{head}(", *(f"{'    ' * depth}    {line}," for line in lines), f"{'    ' * depth})"])


@dataclass
class Shared:
    """What the blocks of one kernel add to: the table's columns, the rolled loops' data, and helper functions."""

    lanes: int
    columns: dict[Node, int] = field(default_factory=dict)
    indices: list[int] = field(default_factory=list)
    constants: list[float] = field(default_factory=list)
    helpers: dict[str, str] = field(default_factory=dict)  # from a function's text, less its name, to the name
    called: dict[object, str] = field(default_factory=dict)  # from a routine to its function's name
    needs: set[str] = field(default_factory=set)  # which functions of templates/common/lanes.pxi.in are called
    work_rows: int = 0

    def scalar(self, node: Node) -> tuple[str, int]:
        """The array and index of a given value that is the same on every lane."""
        if node.level == Level.TIME:
            return "table", self.columns.setdefault(node, len(self.columns))
        return node.data[:2]


def _row(array: str, row: int | None) -> str:
    return f"{array} + {row} * LANES" if row else array


def _element(array: str, row: int | None) -> str:
    return f"{array}[{row} * LANES + lane]" if row else f"{array}[lane]"


class LaneWriter:
    """Writes the body of one function."""

    def __init__(self, block: Block, shared: Shared, taped: Mapping[Node, int], records: bool) -> None:
        self.shared = shared
        self.schedule = Schedule(block, taped, records, routines.scratch_rows)
        self._locals: dict[Node, str] = {}
        self._forms: dict[Node, str] = {}
        self._shapes: dict[Statement, tuple[list[Node], list[float]]] = {}

    def function(self, name: str) -> Function:
        writers = {"lanes": self._lane_loop, "rolled": self._rolled_loop, "sums": self._sums, "call": self._call}
        segments = self.schedule.segments(self._shape)
        lines = [line for segment in segments for line in writers[segment.kind](segment)] + self._tallies()
        self.shared.work_rows = max(self.shared.work_rows, self.schedule.work_rows)
        declarations = ["cdef Py_ssize_t lane"]
        if self.schedule.rolling or len(self.schedule.tallies) > _MOST_UNROLLED_TALLIES:
            declarations += ["cdef Py_ssize_t i", "cdef const int* at"]
        declarations += [f"cdef double {names}" for names in _wrapped(list(self._locals.values()))]
        return Function(name, self._arguments(segments), textwrap.indent("\n".join([*declarations, *lines]), "    "))

    def _arguments(self, segments: list[Segment]) -> list[str]:
        """The arrays that the block touches. Also notes the functions that it calls."""
        schedule, kinds = self.schedule, {segment.kind for segment in segments}
        names = {s.target.array for s in schedule.statements if s.target.row is not None}
        for node in schedule.order:
            if node.level == Level.TIME:
                names.add("table")
            elif node.op == "input" or array_read(node):
                names.add(array_read(node) or node.data[0])
            if node in schedule.places and schedule.places[node].row is not None:
                names.add(schedule.places[node].array)
            if node.op == "call" and node.data.reads_weights:
                names |= {"work", "gradient", "active"}
            if node.op == "search" and node.level > Level.TIME:
                self.shared.needs.add("search")
        names |= {name for tally, _, _ in schedule.tallies for name in (tally.array, "work", "active")}
        if kinds & {"rolled", "sums"} or len(schedule.tallies) > _MOST_UNROLLED_TALLIES:
            names |= {"constants", "indices", "work"}
        self.shared.needs |= {"combine"} if "sums" in kinds else set()
        return sorted(names)

    def _place(self, node: Node) -> Place | None:
        if node.op == "input" and node.level == Level.PATH:
            return Place(*node.data[:2])
        return self.schedule.places.get(node)

    def _local(self, node: Node) -> str:
        if node not in self._locals:
            is_input = node.op == "input"
            self._locals[node] = f"{node.data[0]}{node.data[1]}" if is_input else f"v{len(self._locals)}"
        return self._locals[node]

    def _lane_loop(self, segment: Segment) -> list[str]:
        lines: list[str] = []
        loaded: set[Node] = set()

        def name(node: Node) -> str | None:
            if (place := self._place(node)) is not None:
                if node not in loaded:
                    loaded.add(node)
                    lines.append(f"{self._local(node)} = {_element(place.array, place.row)}")
                return self._local(node)
            return "{}[{}]".format(*self.shared.scalar(node)) if is_given(node) and node.op != "const" else None

        printer = Printer(name)
        writes = []
        for statement in segment.statements:
            node, target = statement.node, statement.target
            if statement.kind == "value":
                text = printer.definition(node)
                lines.append(f"{self._local(node)} = {text}")
                loaded.add(node)
            if target.row is not None:
                writes.append(f"{_element(target.array, target.row)} {'+=' if statement.add else '='} {printer(node)}")
        return ["for lane in range(LANES):", *(f"    {line}" for line in [*lines, *writes])]

    def _form(self, node: Node) -> str:
        """A text that is equal for operands of equal shape, to sort the terms of sums and products by."""
        if node not in self._forms:
            if (place := self._place(node)) is not None:
                form = place.array
            elif is_given(node):
                form = "number" if node.op == "const" else "table" if node.level == Level.TIME else node.data[0]
            else:
                form = (
                    f"{node.op}{node.data if node.op == 'math' else ''}({','.join(sorted(map(self._form, node.args)))})"
                )
            self._forms[node] = form
        return self._forms[node]

    def _shape(self, statement: Statement) -> str | None:
        """The statement with {placeholders} for what it reads. Remembers the operands and numbers that fill them."""
        tops = statement.node.args if statement.kind == "value" else [statement.node]
        inner = [n for n in g.walk(tops, self.schedule.is_held) if not self.schedule.is_held(n)]
        if any(n.op in ("gather", "search") for n in [*inner, *[statement.node] * (statement.kind == "value")]):
            return None
        operands: dict[Node, str] = {}
        numbers: list[float] = []

        def name(node: Node) -> str | None:
            if node.op == "const" or not self.schedule.is_held(node):
                return None
            return operands.setdefault(node, f"a{len(operands)}{'[lane]' if self._place(node) else ''}")

        def number(value: float) -> str:
            numbers.append(value)
            return f"{{{len(numbers) - 1}}}"

        printer = Printer(name, number, lambda c, node: (self._form(node), c if abs(c) == 1 else 0))
        text = (printer.definition if statement.kind == "value" else printer)(statement.node)
        self._shapes[statement] = list(operands), numbers
        arrays = " ".join([statement.target.array, *map(self._form, operands)])
        return f"out[lane] {'+=' if statement.add else '='} {text}#{arrays}"

    def _rolled_loop(self, segment: Segment) -> list[str]:
        group, shared = segment.statements, self.shared
        text = str(self._shape(group[0])).partition("#")[0]
        operands, numbers = self._shapes[group[0]]
        varying = [i for i, value in enumerate(numbers) if any(self._shapes[s][1][i] != value for s in group)]
        filled = (
            f"c{i}" if i in varying else f"({literal(v)})" if v < 0 else literal(v) for i, v in enumerate(numbers)
        )
        parameters = ["rows out", *(f"{'rows' if self._place(n) else 'double'} a{i}" for i, n in enumerate(operands))]
        helper = (
            f"({', '.join([*parameters, *(f'double c{i}' for i in varying)])}) noexcept nogil:\n"
            f"    cdef Py_ssize_t lane\n    for lane in range(LANES):\n        {text.format(*filled)}"
        )
        arguments = [f"{group[0].target.array} + at[0] * LANES"]
        arguments += [
            f"{self._form(node)} + at[{i}] * LANES" if self._place(node) else f"{self._form(node)}[at[{i}]]"
            for i, node in enumerate(operands, 1)
        ]
        arguments += [f"constants[{len(shared.constants) + j} + {len(varying)} * i]" for j in range(len(varying))]
        table = []
        for statement in group:
            operands, numbers = self._shapes[statement]
            table.append([statement.target.row, *(self._index(node) for node in operands)])
            shared.constants += [numbers[i] for i in varying]
        function = shared.helpers.setdefault(helper, f"shape_{len(shared.helpers)}")
        return self._over_table(table, f"{function}({', '.join(arguments)})")

    def _index(self, node: Node) -> int | None:
        place = self._place(node)
        return self.shared.scalar(node)[1] if place is None else place.row

    def _over_table(self, table: list[list], statement: str) -> list[str]:
        start = len(self.shared.indices)
        self.shared.indices += [index for row in table for index in row]
        return [
            f"for i in range({len(table)}):",
            f"    at = indices + {start} + {len(table[0])} * i",
            f"    {statement}",
        ]

    def _sums(self, segment: Segment) -> list[str]:
        shared, table = self.shared, []
        for statement in segment.statements:
            table.append([statement.target.row, len(statement.operands), len(shared.indices), len(shared.constants)])
            shared.indices += [place.row or 0 for place in statement.operands]
            shared.constants += [*statement.node.data[1], statement.node.data[0]]
        out = segment.statements[0].target.array
        return self._over_table(
            table, f"combine({out} + at[0] * LANES, work, at[1], indices + at[2], constants + at[3])"
        )

    def _call(self, segment: Segment) -> list[str]:
        call = segment.statements[0].node
        blocks = [self.schedule.places[node] for node in (call, *call.args) if node.op == "call"]
        return routines.lane_call(call.data, [_row(place.array, place.row) for place in blocks], self.shared.called)

    def _tallies(self) -> list[str]:
        lines = []
        plain: dict[str, list[list]] = {}
        for tally, index, value in self.schedule.tallies:
            if index is None:
                plain.setdefault(tally.array, []).append([tally.offset, value.row])
            else:
                rows = f"{_row('work', index.row)}, {_row('work', value.row)}"
                self.shared.needs.add("scatter")
                lines.append(f"scatter({tally.array} + {tally.offset}, {rows}, active)")
        for array, table in plain.items():
            if len(table) > _MOST_UNROLLED_TALLIES:
                lines += self._over_table(table, f"{array}[at[0]] += lane_sum(work + at[1] * LANES, active)")
            else:
                lines += [f"{array}[{offset}] += lane_sum({_row('work', row)}, active)" for offset, row in table]
        return lines


def _wrapped(names: list[str]) -> list[str]:
    return [line.rstrip(",") for line in textwrap.wrap(", ".join(names), 100, break_on_hyphens=False)]

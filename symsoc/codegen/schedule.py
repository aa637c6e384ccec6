"""Ordering a block's graph as statements, and those as loops.

A small block becomes one loop over the lanes. In a large one, statements of one shape are rolled into a loop over an
index table, and long sums become rows of a sparse matrix, so that the source does not grow with the model.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from symsoc.graph import nodes as g
from symsoc.graph.block import Block
from symsoc.graph.nodes import Level, Node

ROLL_FROM = 500  # nodes in a block
LONG_SUM = 10  # terms
_SMALLEST_GROUP = 4
_LONGEST_EXPRESSION = {False: 10, True: 40}  # operations in a statement, without and with rolling


@dataclass(eq=False)
class Place:
    """A row of lanes in an array. Rows of `work` are handed out once it is known which values need one."""

    array: str
    row: int | None = None


@dataclass(eq=False)
class Statement:
    node: Node
    target: Place
    kind: Literal["value", "copy", "sum", "call"]  # a value is the node's definition; a copy may just name it
    add: bool = False
    needs: list["Statement"] = field(default_factory=list)
    operands: list[Place] = field(default_factory=list)  # of a long sum
    depth: int = 0


class Segment(NamedTuple):
    kind: Literal["lanes", "rolled", "sums", "call"]
    statements: list[Statement]


def is_given(node: Node) -> bool:
    """Whether the kernel finds this value in memory, rather than computing it."""
    return node.level <= Level.TIME or node.op == "input" or (node.op == "gather" and node.args[0].op == "const")


def named_nodes(order: list[Node], roots: list[Node], is_leaf: Callable[[Node], bool], rolling: bool) -> set[Node]:
    """The nodes that get a statement of their own."""
    inner = [node for node in order if not is_leaf(node)]
    uses = Counter([*roots, *(a for node in inner for a in node.args)])
    named = {node for node in inner if uses[node] > 1 or node.op == "call"}
    for node in inner:
        if node.op in ("where", "gated"):  # both branches are computed first, so that choosing vectorises
            named.update(node.args[2:] if node.op == "where" else node.args)
        elif rolling and is_long_sum(node):
            named.update([node, *node.args])
    size: dict[Node, int] = {}
    for node in inner:
        size[node] = 1 + sum(size.get(a, 0) for a in node.args if a not in named)
        if size[node] > _LONGEST_EXPRESSION[rolling] and node not in roots[:64]:
            named.add(node)
    return {node for node in named if not is_leaf(node) and node.op != "output"}


def is_long_sum(node: Node) -> bool:
    return node.op == "sum" and len(node.args) >= LONG_SUM


def call_rows(call: Node, scratch: Callable[[Node], int]) -> int:
    """A call owns consecutive rows: its arguments, its outputs, then any scratch space."""
    return len(call.args) + call.data.outputs + scratch(call)


class Schedule:
    """`taped` gives the tape's row for each node that lives there; the block computes those only if it `records`."""

    def __init__(self, block: Block, taped: Mapping[Node, int], records: bool, scratch: Callable[[Node], int]) -> None:
        self.work_rows = 0
        self.places: dict[Node, Place] = {node: Place("tape", row) for node, row in taped.items()}
        self._scratch = scratch
        self._is_leaf: Callable[[Node], bool] = is_given if records else lambda n: is_given(n) or n in taped
        roots = [*block.roots, *(taped if records else ())]
        self.order = order = g.walk(roots, self._is_leaf)
        self.rolling = (
            len(order) + 4 * len(roots) + sum(len(node.args) for node in order if is_long_sum(node)) > ROLL_FROM
        )
        named = named_nodes(order, roots, self._is_leaf, self.rolling) | set(taped if records else ())

        self.statements: list[Statement] = []
        self._source: dict[Node, Statement] = {}
        self._in_work: dict[Node, Statement] = {}
        for node in order:
            if node.op == "output":
                self._locate_output(node)
            elif node in named:
                self._define(node)
        for store in block.stores:
            self._add(Statement(store.value, Place(store.array, store.row), "copy", store.add))
        # Tallies are summed after the loops, from rows that hold their values and their varying indices.
        self.tallies = [
            (tally, None if tally.place.op == "const" else self._row_of(tally.place), self._row_of(tally.value))
            for tally in block.tallies
        ]

    def _locate_output(self, node: Node) -> None:
        call = node.args[0]
        block = self.places[call]
        assert block.row is not None
        self.places[node] = Place(block.array, block.row + len(call.args) + node.data)
        if call in self._source:
            self._source[node] = self._source[call]

    def _define(self, node: Node) -> None:
        place = self.places.setdefault(node, Place("work"))
        if node.op == "call":
            if place.row is None:
                place.row, self.work_rows = self.work_rows, self.work_rows + call_rows(node, self._scratch)
            arguments = [(i, a) for i, a in enumerate(node.args) if a.op != "call"]
            copies = [self._add(Statement(a, Place(place.array, place.row + i), "copy")) for i, a in arguments]
            statement = Statement(
                node,
                place,
                "call",
                needs=copies + [self._source[a] for a in node.args if a.op == "call" and a in self._source],
            )
        elif self.rolling and is_long_sum(node):
            rows = [self._in_work_row(a) for a in node.args]
            statement = Statement(node, place, "sum", needs=rows, operands=[row.target for row in rows])
        else:
            statement = Statement(node, place, "value")
        self._source[node] = self._add(statement)

    def _in_work_row(self, node: Node) -> Statement:
        if node not in self._in_work:
            source = self._source.get(node)
            at_home = source is not None and source.node is node and source.target.array == "work"
            self._in_work[node] = source if source and at_home else self._add(Statement(node, Place("work"), "copy"))
        return self._in_work[node]

    def _row_of(self, node: Node) -> Place:
        place = self._in_work_row(node).target
        if place.row is None:
            place.row, self.work_rows = self.work_rows, self.work_rows + 1
        return place

    def _add(self, statement: Statement) -> Statement:
        if statement.kind in ("value", "copy"):
            statement.needs = [self._source[n] for n in self.operands(statement) if n in self._source]
        statement.depth = 1 + max((need.depth for need in statement.needs), default=0)
        self.statements.append(statement)
        return statement

    def is_held(self, node: Node) -> bool:
        return node in self.places or is_given(node)

    def operands(self, statement: Statement) -> list[Node]:
        """The held values that a statement's expression reads."""
        tops = statement.node.args if statement.kind == "value" else [statement.node]
        return [node for node in g.walk(tops, self.is_held) if self.is_held(node)]

    def segments(self, shape: Callable[[Statement], str | None]) -> list[Segment]:
        """The loops in order. Statements of equal `shape` may be rolled together. Also hands out the rows of `work`."""
        position = {statement: i for i, statement in enumerate(self.statements)}
        by_depth: dict[int, dict[tuple[str, str], list[Statement]]] = defaultdict(lambda: defaultdict(list))
        for statement in self.statements:
            key: tuple[str, str]
            if statement.kind in ("call", "sum"):
                key = (statement.kind, str(position[statement]) if statement.kind == "call" else statement.target.array)
            else:
                key = ("shape", (shape(statement) if self.rolling else None) or "")
            by_depth[statement.depth][key].append(statement)

        segments: list[Segment] = []
        waiting: list[Statement] = []
        for depth in sorted(by_depth):
            loops = []
            single = []
            for (kind, key_text), group in by_depth[depth].items():
                if kind != "shape":
                    loops.append(Segment("call" if kind == "call" else "sums", group))
                elif key_text and len(group) >= _SMALLEST_GROUP:
                    loops.append(Segment("rolled", group))
                else:
                    single += group
            if loops and waiting:
                segments.append(Segment("lanes", sorted(waiting, key=position.__getitem__)))
                waiting = []
            segments += loops
            waiting += single
        if waiting:
            segments.append(Segment("lanes", sorted(waiting, key=position.__getitem__)))
        self._allocate(segments)
        return segments

    def _allocate(self, segments: list[Segment]) -> None:
        """A value needs a row if it leaves its loop. The row is free again after the last loop that reads it."""
        last_read = {need: i for i, segment in enumerate(segments) for s in segment.statements for need in s.needs}
        free: list[int] = []
        expiring = defaultdict(list)
        for i, segment in enumerate(segments):
            for statement in segment.statements:
                if statement.target.row is None and last_read.get(statement, i) > i:
                    if not free:
                        free.append(self.work_rows)
                        self.work_rows += 1
                    statement.target.row = free.pop()
                    expiring[last_read[statement]].append(statement.target.row)
            free += reversed(expiring.pop(i, []))

"""Nodes, and the constructors that simplify as they build.

Equal nodes are one object, so common subexpressions are shared and zeros are dropped without a separate pass.
"""

from __future__ import annotations

import math
import threading
import weakref
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from typing import Any


class Level(IntEnum):
    """How often a value changes, which decides where it is computed."""

    CONSTANT = 0
    TIME = 1  # with time and parameters alone: tabulated before a kernel runs
    SHARED = 2  # read inside the kernel, and the same for every path
    PATH = 3


# Arrays that never change during a solve, so that what is read from them can be tabulated.
FIXED_ARRAYS = ("law", "set", "knots")
# Functions that are finite wherever their argument is.
_TOTAL = {"sin", "cos", "tanh", "atan", "atan2", "erf", "erfc", "asinh", "fabs", "floor"}


class Node:
    """One scalar value. `op` says how it follows from `args` and `data`.

    const: the number `data`.                 input: `data` is (name, index, level).
    sum: `data` is (offset, coefficients).    mul, recip: product and reciprocal.
    gated: a * b, but 0 wherever a is 0.      where: c if a < b else d.
    math: the libm function `data`.           special: the SymPy function `data`, of time alone.
    gather: `data` is (array, offset).        search: the interval of a sorted stretch of the array `data`.
    call: the Routine `data`.                 output: result number `data` of a call.
    """

    __slots__ = ("__weakref__", "args", "data", "depth", "level", "op", "rank", "risky")
    op: str
    args: tuple[Node, ...]
    data: Any
    level: Level
    depth: int
    rank: int  # a hash that is the same in every process, so that generated code is too
    risky: bool  # may be infinite or NaN although the inputs are finite

    def __reduce__(self) -> tuple[Any, ...]:
        return make, (self.op, self.args, self.data)

    def __add__(self, other: Operand) -> Node:
        return combine([(1.0, self), (1.0, as_node(other))])

    def __sub__(self, other: Operand) -> Node:
        return combine([(1.0, self), (-1.0, as_node(other))])

    def __rsub__(self, other: Operand) -> Node:
        return as_node(other) - self

    def __neg__(self) -> Node:
        return combine([(-1.0, self)])

    def __mul__(self, other: Operand) -> Node:
        return multiply(self, as_node(other))

    def __truediv__(self, other: Operand) -> Node:
        return multiply(self, reciprocal(as_node(other)))

    def __rtruediv__(self, other: Operand) -> Node:
        return as_node(other) / self

    __radd__ = __add__
    __rmul__ = __mul__


Operand = Node | float

_known: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()
_lock = threading.Lock()


def make(op: str, args: tuple[Node, ...] = (), data: Any = None) -> Node:
    """The one node with these parts, unsimplified."""
    with _lock:
        node = _known.get((op, args, data))
        if node is None:
            node = _known[op, args, data] = _create(op, args, data)
    return node


def _create(op: str, args: tuple[Node, ...], data: Any) -> Node:
    node = Node()
    node.op, node.args, node.data = op, args, data
    node.level = max([_own_level(op, data), *(a.level for a in args)])
    node.depth = 1 + max(a.depth for a in args) if args and node.level > Level.TIME else 0
    label = hash(data) if op == "sum" else zlib.crc32(f"{op}{data}".encode())
    node.rank = hash((label, *(a.rank for a in args)))
    singular = op == "recip" or (op in ("math", "special") and data not in _TOTAL)
    node.risky = singular or (op != "where" and any(a.risky for a in args))
    return node


def _own_level(op: str, data: Any) -> Level:
    if op == "input":
        return Level(data[2])
    if op in ("gather", "search"):
        return Level.TIME if (data[0] if op == "gather" else data) in FIXED_ARRAYS else Level.SHARED
    if op == "call":
        return Level.PATH
    return Level.CONSTANT if op == "const" else Level.TIME


def constant(value: float) -> Node:
    return make("const", data=float(value) + 0.0)


ZERO, ONE = constant(0), constant(1)


def as_node(value: Operand) -> Node:
    return value if isinstance(value, Node) else constant(value)


def variable(name: str, index: int = 0, level: Level = Level.PATH) -> Node:
    return make("input", data=(name, index, int(level)))


def variables(name: str, count: int, level: Level = Level.PATH) -> list[Node]:
    return [variable(name, i, level) for i in range(count)]


def _order(node: Node) -> tuple[int, ...]:
    # What is ready last comes last, which keeps dependency chains short.
    return node.level, node.depth, node.data[1] if node.op == "input" else 0, node.rank


def _split(node: Node) -> tuple[float, Node]:
    """The node as a number times the rest."""
    if node.op == "const":
        return node.data, ONE
    if node.op == "sum" and len(node.args) == 1 and not node.data[0]:
        return node.data[1][0], node.args[0]
    return 1.0, node


def combine(terms: Iterable[tuple[float, Node]]) -> Node:
    """A linear combination with numeric coefficients."""
    merged: dict[Node, float] = {}
    for coefficient, term in terms:
        factor, rest = _split(term)
        merged[rest] = merged.get(rest, 0.0) + coefficient * factor
    merged = {node: c for node, c in merged.items() if c}
    timed = [node for node in merged if node.level <= Level.TIME]
    if 1 < len(timed) < len(merged):
        merged[combine([(merged.pop(node), node) for node in timed])] = 1.0
    offset = merged.pop(ONE, 0.0)
    if not merged:
        return constant(offset)
    args = tuple(sorted(merged, key=_order))
    if len(args) == 1 and not offset and merged[args[0]] == 1:
        return args[0]
    return make("sum", args, (offset, tuple(merged[a] for a in args)))


def total(terms: Iterable[Node]) -> Node:
    return combine((1.0, term) for term in terms)


def dot(left: Iterable[Node], right: Iterable[Node]) -> Node:
    return total(a * b for a, b in zip(left, right, strict=True))


def multiply(left: Node, right: Node) -> Node:
    (p, a), (q, b) = _split(left), _split(right)
    if a is ONE or b is ONE:
        return combine([(p * q, b if a is ONE else a)])
    a, b = sorted((a, b), key=_order)
    if a.level <= Level.TIME < b.level:
        # Keep all that can be tabulated in one factor.
        if b.op == "mul" and b.args[0].level <= Level.TIME:
            a, b = a * b.args[0], b.args[1]
        return make("mul", (combine([(p * q, a)]), b))
    return combine([(p * q, make("mul", (a, b)))])


def reciprocal(node: Node) -> Node:
    if node.op == "const":
        return constant(1 / node.data if node.data else math.inf)
    return make("recip", (node,))


def gated(gate: Node, factor: Node) -> Node:
    """gate * factor, where a zero gate wins over an infinite factor."""
    return make("gated", (gate, factor)) if factor.risky and gate.op != "const" else gate * factor


def where(a: Operand, b: Operand, then: Operand, otherwise: Operand) -> Node:
    """`then` if a < b, else `otherwise`."""
    args = tuple(map(as_node, (a, b, then, otherwise)))
    if args[0].op == args[1].op == "const":
        return args[2] if args[0].data < args[1].data else args[3]
    return args[2] if args[2] is args[3] else make("where", args)


def at_least(value: Node, low: Operand) -> Node:
    """The larger of the two. A NaN in `value`, and its derivative at a tie, pass through."""
    return where(value, low, low, value)


def at_most(value: Node, high: Operand) -> Node:
    return where(high, value, high, value)


def sign(value: Node) -> Node:
    return where(0, value, 1, where(value, 0, -1, 0))


def apply(name: str, *args: Operand) -> Node:
    """A function of C's math library."""
    return make("math", tuple(map(as_node, args)), name)


def power(base: Node, exponent: Operand) -> Node:
    """Small whole and half powers become products and a root, which vectorise everywhere."""
    exponent = as_node(exponent)
    if exponent.op != "const" or (2 * exponent.data) % 1 or abs(exponent.data) > 64:
        return apply("pow", base, exponent)
    p = exponent.data
    if p < 0:
        return reciprocal(power(base, -p))
    if p % 1:
        return power(base, p - 0.5) * apply("sqrt", base)
    if p <= 1:
        return base if p else ONE
    half = power(base, p // 2)
    return half * half * base if p % 2 else half * half


def gather(array: str, index: Operand, offset: int = 0) -> Node:
    """array[index + offset]."""
    index = as_node(index)
    if index.op == "const":
        index, offset = ZERO, offset + int(index.data)
    return make("gather", (index,), (array, offset))


def search(array: str, start: Operand, count: Operand, value: Node) -> Node:
    """The last i < count with array[start + i] <= value, or 0."""
    return make("search", (as_node(start), as_node(count), value), array)


def call(routine: Any, args: Sequence[Node]) -> list[Node]:
    made = make("call", tuple(args), routine)
    return [make("output", (made,), i) for i in range(routine.outputs)]


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """Every node under the roots, each after its arguments. A node where `stop` holds is listed but not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            stack.append((node, True))
            if not (stop and stop(node)):
                stack.extend((a, False) for a in reversed(node.args) if a not in seen)
    return order


def inputs_of(roots: Iterable[Node], name: str) -> set[int]:
    """The indices of the inputs of this name that the roots read."""
    return {node.data[1] for node in walk(roots) if node.op == "input" and node.data[0] == name}


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    new: dict[Node, Node] = {}
    for node in walk(roots, replacements.__contains__):
        if node in replacements:
            new[node] = replacements[node]
        else:
            args = tuple(new[a] for a in node.args)
            new[node] = node if args == node.args else _rebuild(node, args)
    return [new[root] for root in roots]


def _rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    if node.op == "sum":
        return combine([(node.data[0], ONE), *zip(node.data[1], args, strict=True)])
    if node.op == "gather":
        return gather(node.data[0], args[0], node.data[1])
    simplify: dict[str, Callable[..., Node]] = {"mul": multiply, "recip": reciprocal, "gated": gated, "where": where}
    return simplify[node.op](*args) if node.op in simplify else make(node.op, args, node.data)

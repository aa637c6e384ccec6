"""Reverse-mode differentiation of a graph. Its cost is that of the graph, however many inputs there are."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from symsoc.errors import ProblemError
from symsoc.graph.nodes import ONE, ZERO, Level, Node, apply, combine, gated, make, power, sign, walk, where

# The derivative of each function of one argument, from the argument x and the value y.
_SLOPES: dict[str, Callable[[Node, Node], Node]] = {
    "sqrt": lambda x, y: 0.5 / y,
    "exp": lambda x, y: y,
    "log": lambda x, y: 1 / x,
    "sin": lambda x, y: apply("cos", x),
    "cos": lambda x, y: -apply("sin", x),
    "tan": lambda x, y: 1 + y * y,
    "asin": lambda x, y: power(1 - x * x, -0.5),
    "acos": lambda x, y: -power(1 - x * x, -0.5),
    "atan": lambda x, y: 1 / (1 + x * x),
    "sinh": lambda x, y: apply("cosh", x),
    "cosh": lambda x, y: apply("sinh", x),
    "tanh": lambda x, y: 1 - y * y,
    "asinh": lambda x, y: power(x * x + 1, -0.5),
    "acosh": lambda x, y: power(x * x - 1, -0.5),
    "atanh": lambda x, y: 1 / (1 - x * x),
    "erf": lambda x, y: 2 / math.sqrt(math.pi) * apply("exp", -x * x),
    "erfc": lambda x, y: -2 / math.sqrt(math.pi) * apply("exp", -x * x),
    "fabs": lambda x, y: sign(x),
    "floor": lambda x, y: ZERO,
}
MATH_FUNCTIONS = (*_SLOPES, "pow", "atan2")


@dataclass
class Adjoints:
    """The result of `pull_back`."""

    inputs: list[Node] = field(default_factory=list)  # one for each node asked for
    reads: list[tuple[Node, Node]] = field(default_factory=list)  # (gather, its adjoint), to add to the gradient
    effects: list[Node] = field(default_factory=list)  # calls that add to the gradient themselves


def pull_back(seeds: Iterable[tuple[Node, Node]], inputs: Sequence[Node], weights: bool = False) -> Adjoints:
    """The derivative of sum(seed * value), over (value, seed) pairs with the seeds held fixed.

    It is taken with respect to `inputs` and, if `weights`, to all that is read from the policy's weights.
    """
    terms: dict[Node, list[tuple[float, Node]]] = defaultdict(list)
    for value, seed in seeds:
        terms[value].append((1.0, seed))
    sources = set(inputs)
    fixed = Level.CONSTANT if any(node.level == Level.TIME for node in inputs) else Level.TIME
    order = walk(list(terms), lambda node: node in sources or node.level <= fixed)
    active = set(sources)
    for node in order:
        if (weights and _reads_weights(node)) or any(a in active for a in node.args):
            active.add(node)

    result = Adjoints()
    masked: set[Node] = set()  # under a branch, where the value may be garbage while its adjoint is zero
    for node in reversed(order):
        if node not in active or node in sources:
            continue
        if node.op == "where" or node in masked:
            masked.update(node.args)
        if node.op == "call":
            seeded = [combine(terms[make("output", (node,), i)]) for i in range(node.data.outputs)]
            adjoints, effects = node.data.pull_back(node, seeded)
            result.effects += effects
            for argument, adjoint in zip(node.args, adjoints, strict=True):
                if adjoint is None and argument in active:
                    raise ProblemError(
                        "A control set's projection has no derivative in its coefficients, and no second one."
                    )
                terms[argument].append((1.0, adjoint or ZERO))
        elif node.op != "output" and (adjoint := combine(terms[node])) is not ZERO:
            if weights and _reads_weights(node):
                result.reads.append((node, adjoint))
            base, exponent = _as_power(node)
            if exponent > 2 and node not in masked:  # one product, where each factor would take its own
                terms[base].append((exponent, adjoint * power(base, exponent - 1)))
                continue
            for i, argument in enumerate(node.args):
                if argument in active:
                    terms[argument].append(_contribution(node, i, adjoint, node in masked))
    result.inputs = [combine(terms[node]) for node in inputs]
    return result


def gradient(value: Node, inputs: Sequence[Node]) -> list[Node]:
    return pull_back([(value, ONE)], inputs).inputs


def _as_power(node: Node) -> tuple[Node, int]:
    if node.op != "mul" or node.args[0].level <= Level.TIME:
        return node, 1
    a, b = node.args  # b is the deeper
    base, exponent = _as_power(b) if a is b or a in b.args else (b, 1)
    return (base, 2 * exponent) if a is b else (base, exponent + 1) if a is base else (node, 1)


def _reads_weights(node: Node) -> bool:
    return (node.op == "gather" and node.data[0] == "weights") or (node.op == "call" and node.data.reads_weights)


def _contribution(node: Node, i: int, adjoint: Node, masked: bool) -> tuple[float, Node]:
    """What the adjoint of `node` adds to that of its argument number i."""
    if node.op == "sum":
        return node.data[1][i], adjoint
    if node.op == "where":
        a, b = node.args[:2]
        return 1.0, ZERO if i < 2 else where(a, b, adjoint, 0) if i == 2 else where(a, b, 0, adjoint)
    if node.op in ("gather", "search"):
        return 1.0, ZERO
    slope = _slope(node, i)
    return 1.0, gated(adjoint, slope) if masked or node.op == "gated" else adjoint * slope


def _slope(node: Node, i: int) -> Node:
    if node.op in ("mul", "gated"):
        return node.args[1 - i]
    if node.op == "special":
        raise ProblemError(f"{node.data} is tabulated, and has no derivative here.")
    if node.op == "recip":
        return -node * node
    if node.data == "pow":
        base, exponent = node.args
        return gated(node, apply("log", base)) if i else gated(exponent, power(base, exponent - 1))
    if node.data == "atan2":
        y, x = node.args
        return (-y if i else x) / (x * x + y * y)
    return _SLOPES[node.data](node.args[0], node)

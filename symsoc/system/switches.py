"""Finding where a formula switches branch, and whether it leaps there as a state or control changes."""

from collections.abc import Callable, Sequence

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Level, Node
from symsoc.model.reading import brief
from symsoc.system.values import Values

_MAY_LEAP = (sp.Piecewise, sp.Heaviside, sp.sign, sp.floor, sp.ceiling, sp.frac, sp.Mod)


def switches_in(roots: Sequence[Node], level: Level) -> list[Node]:
    """Values that change exactly where a branch does."""
    nodes = g.walk(roots)
    if level == Level.PATH:  # the larger or smaller of two values is continuous
        nodes = [n for n in nodes if n.op != "where" or set(n.args[:2]) != set(n.args[2:])]
    found = [g.where(n.args[0], n.args[1], 1, 0) for n in nodes if n.op == "where"] + [
        n for n in nodes if n.data == "floor"
    ]
    return [node for node in dict.fromkeys(found) if node.level == level]


def _bisect(branch: Callable[[Array], Array], low: Array, high: Array) -> tuple[Array, Array]:
    """Narrows intervals, whose ends lie on different branches, to rounding."""
    first = branch(low)
    for _ in range(54):
        middle = (low + high) / 2
        same = np.all(branch(middle) == first, axis=1)
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    return low, high


def find_discontinuity(values: Values, horizon: float) -> str | None:
    """Continuity is measured: `x * Heaviside(x)` is continuous, and whether branches meet may hang on a parameter."""
    system = values.system
    for argument, term in system.remember("suspects", lambda: _suspects(values)):
        if is_discontinuous(values, system.lower(term), horizon):
            return describe_discontinuity(argument, system.model.shown(term))
    return None


def describe_discontinuity(argument: str, term: object) -> str:
    return (
        f"`{argument}` jumps as a state or control changes, in {brief(term)}. The gradient cannot see a jump, so the "
        "answer would be wrong. Use a smooth form, such as (1 + tanh(x / width)) / 2 for a step or tanh(x / width) for "
        "a sign; or a kink, such as Max(x, 0)."
    )


def _suspects(values: Values) -> list[tuple[str, sp.Expr]]:
    model = values.system.model
    formulas = [("drift", e) for e in model.drift] + [("diffusion", e) for e in model.diffusion.values()]
    formulas += [("running_cost", model.running_cost), ("terminal_cost", model.terminal_cost)]
    formulas += [("Mean", mean.inner) for mean in model.means]
    terms = [(name, sp.Add(*(a for a in sp.Add.make_args(e) if a.has(*_MAY_LEAP)))) for name, e in formulas]
    return [(name, term) for name, term in terms if switches_in([values.system.lower(term)], Level.PATH)]


def is_discontinuous(values: Values, node: Node, horizon: float, **arrays: Array) -> bool:
    """Whether the value leaps where random segments, of all lengths and near every threshold, cross a switch."""
    switches = switches_in([node], Level.PATH)
    leaves = [n for n in g.walk([node]) if n.op == "input" and n.level > Level.TIME]
    if not switches:
        return False
    rng = np.random.default_rng(0)
    count = 600
    times = rng.uniform(0, horizon, count)
    sizes = 10 ** rng.uniform(-9, 9, count) * 10 ** rng.uniform(-1, 1, (len(leaves), count))
    sizes[:, : count // 3] = 10 ** rng.uniform(-1, 1, count // 3)
    ends = sizes * rng.normal(size=(2, len(leaves), count))
    ends[:, :, ::2] = np.abs(ends[:, :, ::2])
    ends[0, :, ::4] = 0
    named = dict(zip(leaves, g.variables("point", len(leaves)), strict=True))
    evaluator = values.system.evaluator(g.substitute([node, *switches], named))
    parameters = values.at(times)

    def along(share: Array) -> Array:
        point = ends[0] + share * (ends[1] - ends[0])
        return evaluator.table(count, t=[times], parameter=parameters, point=point, **arrays)

    zero, one = np.zeros(count), np.ones(count)
    crossing = np.any(along(zero)[:, 1:] != along(one)[:, 1:], axis=1)
    low, high = _bisect(lambda share: along(share)[:, 1:], zero, one)
    with np.errstate(all="ignore"):
        # Across a discontinuity, the gap does not shrink with the interval. Across a kink or a root, it does.
        near, far = (along(high + width)[:, 0] - along(low - width)[:, 0] for width in (1e-13, 1e-7))
        size = np.abs(along(low)[:, 0]) + np.abs(along(high)[:, 0])
        return bool(np.any(crossing & (np.abs(near) > 0.5 * np.abs(far)) & (np.abs(near) > 1e-9 * size)))

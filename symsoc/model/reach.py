"""What can influence what, read off the structure of the equations."""

from collections import defaultdict
from collections.abc import Iterable

import sympy as sp

from symsoc.errors import ProblemError
from symsoc.model.model import MeanConstraint, Model
from symsoc.model.reading import brief, flat


def reached_from(model: Model, sources: Iterable[sp.Symbol], feedback: bool = False) -> set[sp.Symbol]:
    """The states and means that depend on the sources. With `feedback`, the controls depend on every state."""
    feeds = defaultdict(set)
    equations = [*zip(model.states, model.drift, strict=True), *zip(model.states, model.initial, strict=True)]
    equations += [(model.states[i], entry) for (i, _), entry in model.diffusion.items()]
    equations += [(mean.symbol, mean.inner) for mean in model.means]
    for target, expr in equations:
        for symbol in expr.free_symbols:
            feeds[symbol].add(target)
    for state in model.states if feedback else ():
        feeds[state].update(model.controls)
    reached = set(sources)
    queue = list(reached)
    while queue:
        new = feeds[queue.pop()] - reached
        reached |= new
        queue += new
    return reached


def require_controllable_cost(model: Model) -> None:
    cost = model.running_cost.free_symbols | model.terminal_cost.free_symbols
    if not cost & set(model.controls) and not cost & reached_from(model, model.controls):
        raise ProblemError(
            f"No control can change the cost: `running_cost` is {model.shown(model.running_cost)} and `terminal_cost` "
            f"is {model.shown(model.terminal_cost)}. If that should be a variance, write Mean(x**2) - Mean(x)**2 with "
            "symsoc.Mean: sympy.stats.variance of a plain symbol is 0."
        )


def require_means_where_noisy(model: Model, feedback: bool) -> None:
    if not any(constraint.bare for constraint in model.constraints):
        return
    sources = {model.states[i] for i, _ in model.diffusion} | {draw.symbol for draw in model.draws}
    noisy = reached_from(model, sources | model.random_parameters, feedback)
    for constraint in model.constraints:
        for symbol in sorted(constraint.bare & noisy, key=str):
            x = model.shown(symbol)
            average, near = _on_means(model, constraint)
            raise ProblemError(
                f"The constraint {constraint.relation} cannot hold on every path, since noise reaches {x}"
                f"{' through the feedback' if feedback else ''}. Hold it on average with {average}, or keep the "
                f"paths near the limit with {near}."
            )


def _on_means(model: Model, constraint: MeanConstraint) -> tuple[str, str]:
    """The user's relation for the average, and as a limit on how far the paths break it."""
    relation = constraint.relation
    sides = [flat(side, "constraints")[0] for side in relation.args]
    left, right = (
        f"Mean({brief(side)})" if model.names(side, "constraints").free_symbols & constraint.bare else brief(side)
        for side in sides
    )
    if constraint.equality:
        return f"Eq({left}, {right})", f"Mean(({brief(sides[0] - sides[1])})**2) <= eps"
    return f"{left} {relation.rel_op} {right}", f"Mean(Max({brief(relation.lts - relation.gts)}, 0)**2) <= eps"

"""The ways in which a rung has no answer."""

from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.solvers.trial import Trial

MOST_FAILURES = 3  # each on a finer grid, before a cost counts as unbounded or a constraint as impossible


class Breakdown(Exception):
    """A finer rung may have an answer. If none has, `error` is what the user is told."""

    def __init__(self, error: Callable[[], SolveError], diverged: bool = False) -> None:
        self.error, self.diverged = error, diverged


def unbounded(trial: Trial, weights: Array) -> Breakdown:
    model, family = trial.paths.instance.model, trial.family
    row, column = np.unravel_index(np.argmax(np.nan_to_num(np.abs(weights))), weights.shape)
    name = "a coefficient"
    if family.groups_are_controls:
        name = f"the control {model.shown(model.controls[family.groups[column]])}"
    message = (
        f"The cost is unbounded below: it keeps falling as {name} runs away, near "
        f"t = {trial.times[row]:g}. Check the cost's sign, since it is minimised; or add a running cost or `bounds`."
    )
    return Breakdown(lambda: SolveError(message))


def infeasible(trial: Trial, excess: Array, j: int, violation: float) -> Breakdown:
    row = int(np.argmax(trial.objective.violations(excess)[:, j]))
    message = (
        f"The constraints cannot be met: {trial.objective.constraints[j].relation} is still off by {violation:.3g} at "
        f"t = {trial.grid.times[min(row + 1, trial.grid.steps)]:g}, however hard it is enforced. Loosen it, widen the "
        "bounds, lengthen the horizon or, if the problem is not convex, pass a `guess` that meets it."
    )
    return Breakdown(lambda: SolveError(message))

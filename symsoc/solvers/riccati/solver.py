"""The solver for linear-quadratic problems."""

from dataclasses import dataclass

from symsoc.model.features import LINEAR_QUADRATIC
from symsoc.solvers.outcome import History, Outcome
from symsoc.solvers.riccati.exact import Exact
from symsoc.solvers.solver import Request, Solver
from symsoc.system.time_grid import TimeGrid, resolving_steps


@dataclass(frozen=True)
class Riccati(Solver):
    """The exact feedback of a linear-quadratic problem. It takes no policy, and needs no compiler."""

    supports = LINEAR_QUADRATIC
    policies = ()

    def run(self, request: Request) -> Outcome:
        instance = request.instance
        exact = instance.remember("riccati", lambda: Exact(instance))
        steps = request.steps or resolving_steps(instance, 100)
        grid = TimeGrid.over(instance.horizon, steps, instance.breaks, exactly=bool(request.steps))
        history = History.thinned([(1, exact.cost[0], 0)])
        return Outcome(exact.controller, grid.times, history, True, exact.control_error, cost=exact.cost)

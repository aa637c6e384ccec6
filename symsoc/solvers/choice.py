"""The one check that a solver fits a problem and a policy."""

from typing import Any

from symsoc.errors import ProblemError
from symsoc.model.features import first_unsupported, require_support
from symsoc.policies.policy import Policy
from symsoc.solvers.adaptive.solver import Adaptive
from symsoc.solvers.paper.grid import Grid
from symsoc.solvers.paper.sgd import SGD
from symsoc.solvers.riccati.solver import Riccati
from symsoc.solvers.solver import Solver
from symsoc.system.instance import Instance

SOLVERS: dict[str, type[Solver]] = {
    "Adaptive()": Adaptive,
    "SGD(iterations)": SGD,
    "Grid()": Grid,
    "Riccati()": Riccati,
}


def require_pair(solver: Any, policy: Any) -> None:
    name = type(solver).__name__
    if isinstance(solver, Policy):
        raise ProblemError(f"{name} is a policy, not a solver. Write solve(problem, policy={solver!r}).")
    if not isinstance(solver, Solver):
        raise ProblemError(f"`solver` must be {' or '.join(SOLVERS)}, not {solver!r}.")
    if policy is not None and not isinstance(policy, Policy):
        raise ProblemError(
            f"`policy` must be OpenLoop(), Surface(), Affine(), Ansatz(...) or Neural(), not {policy!r}."
        )
    if not solver.takes(policy):
        own = " or ".join(f"{kind.__name__}()" for kind in solver.policies) or "no policy"
        others = " or ".join(call for call, other in SOLVERS.items() if other.takes(policy))
        raise ProblemError(f"{name} takes {own}, not {type(policy).__name__}, which goes with {others}.")


def require_fit(solver: Solver, policy: Policy | None, instance: Instance) -> None:
    def fix() -> str:
        fitting = [
            call
            for call, other in SOLVERS.items()
            if other.takes(policy) and not first_unsupported(other.supports, instance.evidence)
        ]
        return f"Use {' or '.join(fitting)}." if fitting else ""

    require_pair(solver, policy)
    require_support(type(solver).__name__, solver.supports, instance.evidence, fix)

"""Solving one problem for many sets of parameter values."""

import warnings
from typing import Any

from symsoc.api import DEFAULT_SOLVER, solve_quietly
from symsoc.errors import BuildError, ConvergenceWarning, ProblemError, SymsocError
from symsoc.model import reading
from symsoc.policies.policy import Policy
from symsoc.problem import Problem, read_overrides
from symsoc.results.solution import Origin, Solution
from symsoc.runtime.paths import Resources
from symsoc.runtime.progress import Progress
from symsoc.solvers.choice import require_pair
from symsoc.solvers.outcome import Outcome
from symsoc.solvers.solver import Solver

_LONGEST_CHAIN = 8


def sweep(
    problem: Problem,
    cases: Any,
    solver: Solver = DEFAULT_SOLVER,
    executor: Any = None,
    *,
    policy: Policy | None = None,
    steps: Any = None,
    parameters: Any = None,
    guess: Any = None,
    seed: Any = 0,
    threads: Any = None,
    progress: bool | None = None,
) -> list[Any]:
    """A Solution for each dict of parameter values in `cases`, in order, on one compiled kernel.

    A case that fails has its error in its place, and a warning names it. The other arguments are as for `solve`;
    `executor` spreads the cases, and changes no bit of the results.
    """
    require_pair(solver, policy)
    if hasattr(cases, "items"):
        raise ProblemError("`cases` must be a list of dicts, one a case, such as [{sigma: v} for v in (0.1, 0.2)].")
    common, resources = read_overrides(problem, parameters), Resources.of(threads, executor)
    cases = [common | read_overrides(problem, case) for case in cases]
    # Neighbours in a chain start from each other. Chains depend on the cases alone, so an executor changes nothing.
    length = min(max(len(cases) // 8, 1), _LONGEST_CHAIN)
    chains = [cases[start : start + length] for start in range(0, len(cases), length)]
    settings = (problem, solver, policy, steps, guess, seed, threads or (1 if executor else resources.threads))
    tasks = (
        [resources.executor.submit(_solve_chain, chain, *settings) for chain in chains] if resources.executor else []
    )

    bar, results = Progress(progress, "sweep"), []
    try:
        for number, chain in enumerate(chains):
            for case, found in zip(
                chain, tasks[number].result() if tasks else _solve_chain(chain, *settings), strict=True
            ):
                origin = Origin(problem, case, solver.method(policy), reading.count(seed, "seed", 0), resources.threads)
                results.append(Solution(found, origin) if isinstance(found, Outcome) else found)
            bar.show(len(results) / len(cases))
    except BaseException as stop:
        stop.solutions = results  # type: ignore[attr-defined]
        for task in tasks:
            task.cancel()
        raise
    finally:
        bar.close(finished=len(results) == len(cases))
    _report(results)
    return results


def _solve_chain(
    chain: list[dict[Any, Any]],
    problem: Problem,
    solver: Solver,
    policy: Policy | None,
    steps: Any,
    guess: Any,
    seed: Any,
    threads: int,
) -> list[Outcome | SymsocError]:
    results: list[Outcome | SymsocError] = []
    neighbour = None
    for case in chain:
        found: Solution | SymsocError
        for start in [neighbour, guess] if neighbour else [guess]:  # a neighbour may be a poor start
            try:
                found = solve_quietly(problem, solver, policy, steps, case, start, seed, threads, False, None)
                break
            except BuildError:
                raise
            except SymsocError as error:
                found = error.with_traceback(None)
        results.append(found._outcome if isinstance(found, Solution) else found)
        # An answer that depends on its start should not depend on the order of the cases.
        neighbour = found if isinstance(found, Solution) and solver.forgets_its_start and found.converged else None
    return results


def _report(results: list[Any]) -> None:
    failed = [i for i, result in enumerate(results) if isinstance(result, SymsocError)]
    if failed:
        message = f"Cases {reading.brief(failed)} failed, and have their errors in their places."
        warnings.warn(f"{message} The first: {results[failed[0]]}", RuntimeWarning, stacklevel=3)
    short = [i for i, result in enumerate(results) if isinstance(result, Solution) and result.converged is False]
    if short:
        warnings.warn(f"Cases {reading.brief(short)} did not meet the tolerance.", ConvergenceWarning, stacklevel=3)

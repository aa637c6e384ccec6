"""The functions that users call: they read the arguments, and run the stages in order."""

import warnings
from pathlib import Path
from typing import Any

from symsoc import files, limits
from symsoc.control.controller import Controller
from symsoc.control.formula import formula_controller
from symsoc.equations.equations import Equations
from symsoc.errors import ConvergenceWarning, ProblemError
from symsoc.estimates.cost import Estimate, estimate_cost
from symsoc.estimates.running import Driven, read_hold
from symsoc.model import reach, reading
from symsoc.policies.open_loop import OpenLoop
from symsoc.policies.policy import Policy
from symsoc.problem import Problem, instantiate, read_overrides, require_problem
from symsoc.results.solution import Origin, Solution
from symsoc.runtime.paths import Resources
from symsoc.runtime.progress import Progress
from symsoc.solvers.adaptive.solver import Adaptive
from symsoc.solvers.choice import require_fit
from symsoc.solvers.solver import Request, Solver
from symsoc.solvers.starting import resting_spread
from symsoc.system.instance import Instance

DEFAULT_SOLVER = Adaptive()


def derive(problem: Problem, adjoints: Any = ("Y", "Z")) -> Equations:
    """The Hamiltonian, the adjoint equation, the gradient and any Riccati system. `adjoints` names Y and Z."""
    names = [str(name) for name in reading.flat(adjoints, "adjoints")]
    if len(set(names)) != 2 or len(names) != 2 or not all(names):
        raise ProblemError(f'`adjoints` must be two different names, such as ("p", "q"), not {adjoints!r}.')
    return Equations(require_problem(problem)._model, names)


def solve(
    problem: Problem,
    solver: Solver = DEFAULT_SOLVER,
    *,
    policy: Policy | None = None,
    steps: Any = None,
    parameters: Any = None,
    guess: Any = None,
    seed: Any = 0,
    threads: Any = None,
    progress: bool | None = None,
    executor: Any = None,
) -> Solution:
    """Finds the best control that the policy allows.

    policy: what the control may depend on. None is OpenLoop(), a function of time alone.
    steps: the number of time steps. None: Adaptive chooses, and SGD and Grid take 50.
    parameters: values in place of the problem's own. Nothing is compiled again.
    guess: where to start: a number, expressions in time and states, or an earlier Solution.
    seed: one seed gives the same bits, on any number of threads or workers.
    threads: None takes the cores that the process may use.
    progress: None shows a bar on long runs in a terminal or a notebook.
    executor: a `concurrent.futures.Executor` or a Dask `Client`, over which large batches are spread.
    """
    solution = solve_quietly(problem, solver, policy, steps, parameters, guess, seed, threads, progress, executor)
    if solution.converged is False:
        warnings.warn(solution._outcome.shortfall, ConvergenceWarning, stacklevel=2)
    return solution


def solve_quietly(
    problem: Problem, solver: Solver, policy: Policy | None, steps: Any, parameters: Any, guess: Any, seed: Any,
    threads: Any, progress: bool | None, executor: Any,
) -> Solution:  # fmt: skip
    overrides = read_overrides(problem, parameters)
    instance = instantiate(problem, overrides)
    request = _request(instance, solver, policy, steps, guess, seed, Resources.of(threads, executor), progress)
    origin = Origin(problem, overrides, solver.method(policy), request.seed, request.resources.threads)
    outcome = None
    try:
        outcome = solver.run(request)
    except KeyboardInterrupt as interrupt:
        interrupt.solution = request.best and Solution(request.best(), origin, instance)  # type: ignore[attr-defined]
        raise
    finally:
        request.progress.close(finished=outcome is not None)
        request.best = None
    return Solution(outcome, origin, instance)


def _request(
    instance: Instance, solver: Solver, policy: Policy | None, steps: Any, guess: Any, seed: Any, resources: Resources,
    progress: bool | None,
) -> Request:  # fmt: skip
    require_fit(solver, policy, instance)
    policy = policy or OpenLoop()
    if instance.model.constraints:
        instance.require_feasible_start()
    if policy.feedback:
        reach.require_means_where_noisy(instance.model, feedback=True)
    start = None if guess is None else _read_control(instance, guess, "guess")
    bar = Progress(progress, type(solver).__name__)
    instance, seed = instance if solver.is_literal else instance.natural, reading.count(seed, "seed", 0)
    return Request(instance, policy, _read_steps(steps), start, seed, resources, bar, solver.is_literal)


def _read_steps(steps: Any) -> int | None:
    if steps is not None:
        steps = reading.count(steps, "steps")
        limits.require_at_most(steps, limits.STEPS, "time steps", "Use fewer `steps`.")
    return steps


def _read_control(instance: Instance, given: Any, argument: str) -> Controller:
    if isinstance(given, Solution):
        given._controller.require_sizes(instance.system.states, instance.system.controls)
        return given._controller
    entries = [given] if hasattr(given, "items") else reading.flat(given, argument)
    one_for_all = argument == "guess" and len(entries) == 1 and not hasattr(given, "items")
    return formula_controller(instance, entries * instance.system.controls if one_for_all else given, argument)


def evaluate(
    problem: Problem, control: Any, *, steps: Any = None, parameters: Any = None, hold: Any = None, seed: Any = 0
) -> Estimate:
    """`.cost` and `.cost_error` of any control: a Solution, or expressions in time and states, which may leap.

    The control is projected onto the problem's control set. With `hold`, it is updated only at that interval.
    """
    instance = instantiate(problem, parameters)
    controller = _read_control(instance, control, "control")
    driven = Driven(instance, controller, Resources.of(None, None), read_hold(hold, instance.horizon))
    return estimate_cost(driven, reading.count(seed, "seed", 0), DEFAULT_SOLVER.tolerance, _read_steps(steps))


def emit(
    problem: Problem, folder: files.PathLike, solver: Solver = DEFAULT_SOLVER, policy: Policy | None = None
) -> Path:
    """Writes the Cython source that `solve` would compile into the folder, and returns the file's path."""
    # The source does not depend on the parameters' values, so any will do for those that have none.
    model = require_problem(problem)._model
    instance = instantiate(problem, {model.shown(p): 1.0 for p, value in model.values.items() if value is None})
    request = _request(instance, solver, policy, None, None, 0, Resources(), False)
    kernel = solver.kernel(request, request.family(resting_spread(request.instance)).law)
    name = solver.method(policy).lower().replace(" on ", "_")
    return files.write_text(Path(folder) / f"{name}.pyx", kernel.source.text)

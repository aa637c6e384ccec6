"""Whether `converged` can be believed: on traps, on problems in disguise, and on unstable plants.

python -m benchmarks.honesty [SECTION ...] prints the rows. With --write, it puts them in docs/performance.md.
"""

import collections
import warnings

import symsoc
from benchmarks import disguises, judge, report
from benchmarks.plants import PLANS
from benchmarks.traps import TRAPS
from symsoc import Problem, SolveError, solve

DRAWS = {"OpenLoop": 160, "Affine": 140, "Surface": 100, "Ansatz": 70, "Neural": 30}


def _yes(solution):
    return "yes" if solution.converged else "no"


def traps():
    yield "Problem", "Policy", "Cost error", "Converged"
    for make in TRAPS:
        case = make()
        solution = solve(Problem(**case.spec), policy=getattr(symsoc, case.policy or "OpenLoop")())
        yield make.__name__, case.policy or "OpenLoop", f"{solution.cost / case.cost - 1:+.1e}", _yes(solution)


def _outcome(seed, policy):
    drawn = disguises.draw(seed, policy)
    try:
        solution = solve(drawn.problem, policy=drawn.policy, parameters=drawn.parameters)
    except SolveError:
        return "not converged"
    if not solution.converged:
        return "not converged"
    return "right" if drawn.error(solution) <= disguises.ALLOWED[policy] else "wrong"


def disguised():
    yield "Policy", "Problems", "Converged and right", "Converged and wrong", "Not converged"
    for policy, count in DRAWS.items():
        found = collections.Counter(_outcome(seed, policy) for seed in range(1000, 1000 + count))
        yield policy, str(count), *(str(found[outcome]) for outcome in ("right", "wrong", "not converged"))


def plants():
    yield "Problem", "Converged", "Cost", "By SciPy", "Worst violation, by SciPy", "Best known cost"
    for make in PLANS:
        case = make()
        solution = solve(Problem(**case.spec))
        flown = judge.fly(case.spec, solution.control, solution.times) if solution.converged else ()
        figures = [f"{figure:.5g}" for figure in flown] or ["", ""]
        yield make.__name__, _yes(solution), f"{solution.cost:.5g}", *figures, f"{case.cost:.5g}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", symsoc.ConvergenceWarning)  # the tables say which did not converge
    report.main([traps, disguised, plants])

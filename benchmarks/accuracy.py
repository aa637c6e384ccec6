"""Default solves of the reference problems, scored by `judge`.

python -m benchmarks.accuracy [SECTION ...] prints the rows. With --write, it puts them in docs/performance.md.
"""

import time
import warnings

import numpy as np
import sympy as sp

import symsoc
from benchmarks import cases, judge, report
from symsoc import Adaptive, Grid, Problem, solve


def timed(problem, solver=None, **options):
    """A solution, and the seconds that it and its cost took. A solve that is quick gets the best of three."""
    solver, seconds = solver or Adaptive(), []
    warm = Adaptive(time_limit=0.3) if isinstance(solver, Adaptive) else solver
    assert np.isfinite(solve(problem, warm, **options).cost)  # compiles
    while len(seconds) < 3 and sum(seconds) < 2:
        start = time.perf_counter()
        solution = solve(problem, solver, **options)
        assert np.isfinite(solution.cost)
        seconds.append(time.perf_counter() - start)
    return solution, f"{min(seconds):.2g}"


def open_loop():
    yield "Problem", "Seconds", "Cost error", "Control error", "Its bound", "Worst of six rescalings: cost, control"
    units = sp.symbols("cost_unit state_unit time_unit", positive=True)
    for make in cases.OPEN_LOOP + cases.WITH_MEANS:
        case = make()

        def errors(solution, scales=(1, 1, 1), case=case):
            assert solution.converged
            control = judge.control_error(case, lambda t: solution.control(t * scales[2])) if case.control else np.nan
            return abs(solution.cost / (case.cost * scales[0]) - 1), control

        solution, seconds = timed(Problem(**case.spec))
        spec = cases.rescaled(case.spec, *units)
        rescaled = Problem(**spec | {"parameters": spec["parameters"] | dict.fromkeys(units, 1)})
        others = [
            errors(solve(rescaled, parameters=dict(zip(units, s, strict=True))), s)
            for s in np.vstack([1e6 ** np.eye(3), 1e-6 ** np.eye(3)])
        ]
        figures = [*errors(solution), solution.control_error]
        yield make.__name__, seconds, *(f"{v:.1e}" for v in figures), "{:.1e}, {:.1e}".format(*np.max(others, axis=0))


def coverage():
    yield "Problem", "Cost bound covers", "Its median / RMS error", "Control bound covers", "Its median / RMS error"
    for make in (
        cases.paper_1_noisy,
        cases.paper_2,
        cases.inventory,
        cases.square_root_noise,
        cases.ball,
        cases.variance_penalty,
    ):
        case = make()
        problem, rows = Problem(**case.spec), []
        for seed in range(100):
            s = solve(problem, seed=seed)
            rows.append(
                [[abs(s.cost - case.cost), s.cost_error], [judge.control_error(case, s.control), s.control_error]]
            )
        errors, bounds = np.transpose(rows, (2, 1, 0))
        covered, slack = (
            np.sum(errors <= bounds, axis=1),
            np.median(bounds, axis=1) / np.sqrt(np.mean(errors**2, axis=1)),
        )
        yield make.__name__, f"{covered[0]}", f"{slack[0]:.1f}", f"{covered[1]}", f"{slack[1]:.1f}"


def _scored(make, solver, policy):
    case = make()
    solution, seconds = timed(Problem(**case.spec), solver, policy=policy)
    if case.control:
        score = f"error {judge.feedback_error(case, solution.control):.2%}"
    elif isinstance(policy, symsoc.Affine):
        score = f"cost {solution.cost / case.cost - 1:+.3%} ± {solution.cost_error / case.cost:.3%}"
    else:
        paths = 100_000 if make is cases.barrier_crossing else 8000
        score = f"{judge.share_of_gain(case, solution.control, paths=paths):.3f} of the gain"
    return (
        make.__name__,
        f"{type(solver).__name__}, {type(policy).__name__}",
        seconds,
        score,
        "yes" if solution.converged else "no",
    )


HEADER = "Problem", "Solver and policy", "Seconds", "Score", "Converged"


def feedback():
    yield HEADER
    yield from (_scored(make, Adaptive(), symsoc.Surface()) for make in cases.FEEDBACK)
    yield _scored(cases.barrier_crossing, Grid(), symsoc.Surface())
    yield _scored(cases.merton, Adaptive(), symsoc.Ansatz(sp.Symbol("share") * cases.x, {sp.Symbol("share"): 0.1}))


def large():
    yield HEADER
    yield from (_scored(make, Adaptive(), symsoc.Neural()) for make in cases.FEEDBACK_LARGE)
    yield from (_scored(make, Adaptive(), symsoc.Affine()) for make in (cases.shared_control, cases.shared_control_100))


if __name__ == "__main__":
    warnings.simplefilter("ignore", symsoc.ConvergenceWarning)
    report.main([open_loop, coverage, feedback, large])

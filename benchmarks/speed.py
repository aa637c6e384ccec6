"""Times every feature through the public interface, beside its fastest peer.

python -m benchmarks.speed [SECTION ...] prints the rows. With --write, it puts them in docs/performance.md.
"""

import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.interpolate import RegularGridInterpolator

import symsoc
from benchmarks import cases, judge, more_peers, peers, report
from benchmarks.fresh_cases import FRESH, convoy, reactor
from benchmarks.timing import Row, best, each, in_new_processes, once
from symsoc import SGD, Adaptive, Grid, Problem, solve

SPECS = {
    "paper_1": (cases.paper_1().spec, 20),
    "paper_2": (cases.paper_2().spec, 20),
    "pendulum": (cases.pendulum(), 20),
}
SPECS |= {make.__name__: (make(), steps) for make, steps in FRESH.items()}
BATCH = 4096


def sgd_step(spec, steps, batch, threads, policy=None):
    """Seconds for one step of one path, forward and backward."""
    problem = Problem(**spec)
    rate = 1e-3 if batch == 1 or policy else 0.05
    return each(lambda n: solve(problem, SGD(n, rate, batch), steps=steps, threads=threads, policy=policy)) / (
        steps * batch
    )


def sgd():
    for name, (spec, steps) in SPECS.items():
        numba = peers.numba_sgd(spec, steps)
        yield Row(
            "SGD, one sample", name, sgd_step(spec, steps, 1, 1), "Numba", each(partial(numba, rate=1e-3)) / steps
        )
        for threads in (1, 2):
            ours = sgd_step(spec, steps, BATCH, threads)
            theirs = each(partial(numba, rate=0.05, batch=BATCH, threads=threads)) / (steps * BATCH)
            yield Row(f"SGD, batch, {threads} thread{'s' * (threads - 1)}", name, ours, "Numba", theirs)
        count = 1 if steps > 100 else 10
        yield Row(
            "SGD, batch, 2 threads",
            name,
            ours,
            "JAX",
            best(peers.jax_sgd(spec, steps, count, 0.05, BATCH), 2) / (count * steps * BATCH),
        )
        if name in ("paper_1", "reactor"):
            yield Row(
                "SGD, batch, 2 threads",
                name,
                ours,
                "Diffrax, Optax",
                best(more_peers.diffrax_sgd(spec, steps, 5, 0.05, BATCH)) / (5 * steps * BATCH),
            )
    spec = cases.dense_linear(100)
    theirs = best(more_peers.jax_dense_sgd(spec, 20, 2, 0.05, BATCH)) / (40 * BATCH)
    yield Row(
        "SGD, batch, 2 threads", "dense_linear(100)", sgd_step(spec, 20, BATCH, 2), "JAX, matrix products", theirs
    )


def policies():
    spec, gain = cases.barrier_crossing().spec, sp.Symbol("gain")
    theirs = best(peers.jax_neural(spec, 20, batch=BATCH)(5)) / (100 * BATCH)
    yield Row(
        "SGD, Neural, 2 threads",
        "barrier_crossing",
        sgd_step(spec, 20, BATCH, 2, symsoc.Neural((32, 32))),
        "JAX, Optax",
        theirs,
    )
    for policy in (symsoc.Affine(), symsoc.Ansatz(gain * (1 - cases.x), {gain: 0})):
        yield Row(f"SGD, {type(policy).__name__}, 2 threads", "barrier_crossing", sgd_step(spec, 20, BATCH, 2, policy))
    yield Row(
        "SGD, Surface, 2 threads", "paper_3", sgd_step(cases.paper_3().spec, 20, 4, 2, symsoc.Surface(64)) / (64 * 10.5)
    )
    for policy, case in (
        (symsoc.Surface(), cases.paper_3),
        (symsoc.Affine(), cases.shared_control),
        (symsoc.Ansatz(gain * cases.x, {gain: 0}), cases.merton),
    ):
        yield Row(
            f"Adaptive, {type(policy).__name__}",
            case.__name__,
            best(partial(solve, Problem(**case().spec), policy=policy), 1),
        )
    yield Row(
        "Grid, Surface", "barrier_crossing", best(partial(solve, Problem(**spec), Grid(), policy=symsoc.Surface()))
    )
    yield Row("Grid", "paper_2", best(partial(solve, Problem(**cases.paper_2().spec), Grid())))

    def by_hand():
        return solve_ivp(lambda _, P: P**2 / 4 - P - 1, (1, 0), [1], rtol=1e-11, atol=1e-13, dense_output=True)

    regulator = cases.paper_3().spec
    yield Row(
        "Riccati",
        "paper_3",
        best(lambda: solve(Problem(**regulator), symsoc.Riccati())),
        "SciPy, derived by hand",
        best(by_hand),
    )


def grid():
    for name, spec, domain in (
        ("paper_1", cases.paper_1().spec, (-2, 0)),
        ("paper_1_noisy", cases.paper_1_noisy().spec, (0, 10)),
    ):
        problem, numba = Problem(**spec), peers.numba_grid(spec, 20, *domain)
        theirs = each(lambda n, numba=numba: numba(n, 0.1, 50, 1000, 1000))
        for threads in (1, 2):

            def ours(n, problem=problem, domain=domain, threads=threads):
                return solve(problem, Grid(50, 1000, 1000, n, 0.1, {cases.x: domain}), steps=20, threads=threads)

            yield Row(f"Grid iteration, {threads} thread{'s' * (threads - 1)}", name, each(ours), "Numba", theirs)
        if name == "paper_1":
            errors = [
                judge.control_error(cases.paper_1(), control)
                for control in (solve(problem, Grid(), steps=20).control, stepwise(numba(100, 0.1, 50, 1000, 1000)))
            ]
            assert errors[0] < 1.01 * errors[1], errors
            yield Row(
                "Grid, default, to the same error",
                name,
                best(partial(solve, problem, Grid(), steps=20)),
                "Numba, K = 100",
                100 * theirs,
            )


def stepwise(table, horizon=1):
    return lambda times: table[(times / horizon * len(table)).astype(int)]


def cheapest_lbfgs(case, patience=8):
    """The time of the cheapest steps and paths that reach 1e-3; or, once a run outlasts the patience, a lower bound."""
    for paths in (2, 16, 256, 4096, 65536):
        for steps in (512, 768, 1024, 1536) if paths < 4096 else (1024,):
            run = peers.jax_lbfgs(case.spec, steps, paths)
            error = judge.control_error(case, stepwise(run()[0]))
            if error <= 1e-3:
                return f"JAX, L-BFGS: {steps} steps, {paths} paths", best(run)
            if error > 1e-2:
                break
        if (seconds := once(run)) > patience or paths == 65536:
            return f"JAX, L-BFGS: still {error:.0e} off after", seconds
    raise AssertionError


def adaptive():
    for make in (cases.paper_1, cases.paper_1_noisy, cases.paper_2, cases.paper_2_terminal, cases.inventory):
        case = make()
        ours = partial(solve, Problem(**case.spec))
        assert judge.control_error(case, ours().control) <= 1e-3
        yield Row("Adaptive, to 1e-3", make.__name__, best(ours), *cheapest_lbfgs(case))
    problem = Problem(**cases.paper_1().spec)
    yield Row(
        "Adaptive, to 1e-3",
        "paper_1",
        best(partial(solve, problem)),
        "our SGD, the paper's settings",
        best(partial(solve, problem, SGD(2e7, 1e-3), steps=20)),
    )
    for name, spec in (
        ("van_der_pol", cases.van_der_pol().spec),
        ("reactor, no noise", reactor()),
        ("convoy, no noise", convoy()),
    ):
        problem = Problem(**spec | {"diffusion": None})
        reference, times = more_peers.casadi_collocation(spec, 2048)(), np.linspace(0, spec["horizon"], 1001)
        for steps in (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512):
            casadi = more_peers.casadi_collocation(spec, steps)
            if np.linalg.norm(casadi()(times) - reference(times)) < 1e-3 * np.linalg.norm(reference(times)):
                break
        yield Row(
            "Adaptive, to 1e-3", name, best(partial(solve, problem)), f"CasADi, IPOPT: {steps} steps", best(casadi)
        )
    for make in FRESH:
        yield Row("Adaptive, to 1e-3", make.__name__, best(partial(solve, Problem(**make())), 1))


def neural():
    settings = (
        (cases.barrier_crossing_10, 50, (32, 32), 1e-2, 800),
        (cases.hjb_100, 20, (110, 110), 3e-3, 300),
        (cases.hjb_100, 20, (110, 110), 3e-3, 1200),
    )
    for make, steps, hidden, rate, iterations in settings:
        case = make()
        run, problem = peers.jax_neural(case.spec, steps, hidden, 256, rate)(iterations), Problem(**case.spec)
        share = judge.share_of_gain(case, run())
        theirs = once(run)
        for fraction in (24, 12, 6, 3, 1):
            ours = partial(solve, problem, Adaptive(time_limit=theirs / fraction), policy=symsoc.Neural())
            if judge.share_of_gain(case, ours().control) >= share:
                break
        yield Row(f"Adaptive, Neural, to {share:.3f} of the gain", make.__name__, once(ours), "JAX, Optax", theirs)


def results():
    for name in ("paper_1", "pendulum", "convoy"):
        spec, paths = SPECS[name][0], 100_000 if name != "convoy" else 10_000
        problem = Problem(**spec)
        solution = solve(problem)
        table = solution.control(np.arange(50) / 50)
        yield Row(
            f"simulate, {paths:,} paths",
            name,
            best(partial(solution.simulate, paths, steps=50)),
            "JAX scan",
            best(more_peers.jax_simulate(spec, table, paths)),
        )
        yield Row("evaluate, to 5e-4", name, best(partial(symsoc.evaluate, problem, solution)))

    rng, problem = np.random.default_rng(0), Problem(**cases.paper_3().spec)
    times, states = rng.random(10**6), rng.normal(size=10**6)
    curve, surface = solve(problem), solve(problem, Grid(), policy=symsoc.Surface())
    values, axes = curve.control(curve.times)[:, 0], (surface.times, np.linspace(-4, 4, 201))
    for order, at in (("random", times), ("sorted", np.sort(times))):
        yield Row(
            f"control, 1e6 {order} times",
            "open loop",
            best(partial(curve.control, at)),
            "numpy.interp",
            best(partial(np.interp, at, curve.times, values)),
        )
    lookup = RegularGridInterpolator(axes, rng.random((51, 201)), bounds_error=False, fill_value=None)
    yield Row(
        "control, 1e6 points",
        "Surface",
        best(partial(surface.control, times, states)),
        "SciPy",
        best(partial(lookup, (times, states))),
    )
    network = solve(problem, SGD(1, 1e-3, 2), policy=symsoc.Neural((32, 32)))
    layers = [rng.normal(size=shape).astype(np.float32) for shape in ((2, 32), (32, 32), (32, 1))]

    def by_numpy():
        return (
            np.tanh(np.tanh(np.column_stack([times, states]).astype(np.float32) @ layers[0] + 1) @ layers[1] + 1)
            @ layers[2]
        )

    yield Row("control, 1e6 points", "Neural", best(partial(network.control, times, states)), "NumPy", best(by_numpy))
    yield Row(
        "control, one point",
        "Surface",
        best(partial(surface.control, 0.3, 0.5)),
        "SciPy",
        best(partial(lookup, (0.3, 0.5))),
    )
    with tempfile.TemporaryDirectory() as folder:
        for name, solution in (("open loop", curve), ("Surface", surface)):
            yield Row("save", name, best(partial(solution.save, Path(folder) / "a.npz")))
            yield Row("load", name, best(partial(symsoc.load, Path(folder) / "a.npz")))
    example = Problem(**cases.paper_1().spec)
    yield Row(
        "sweep, 200 cases",
        "paper_1",
        best(partial(symsoc.sweep, example, [{cases.s: v} for v in np.linspace(0, 0.02, 200)]), 1),
    )
    yield Row(
        "solve, outside the kernel",
        "paper_1, SGD(1)",
        best(partial(solve, example, SGD(1, 1e-3), parameters={cases.s: 0.02})),
    )


SCRIPT = """
import sympy as sp
t, x, u, s = sp.symbols("t x u s")
spec = dict(time=t, horizon=1, states=[x], controls=[u], initial=[1], drift=[u * x], diffusion=[[s * x]],
            running_cost=((x - 2) ** 2 + u**2) / 2, parameters={s: 0.3})
"""


def start():
    ours = (
        SCRIPT
        + "import symsoc; print(symsoc.solve(symsoc.Problem(**spec), symsoc.SGD(1e5, 1e-3), steps=20).control(0))"
    )
    theirs = min(
        seconds
        for seconds, _ in in_new_processes(
            SCRIPT + "from benchmarks.peers import *; print(numba_sgd(spec, 20)(100_000, 1e-3)[0])", 3
        )
    )
    runs = np.min([[seconds for seconds, _ in in_new_processes(ours, 2)] for _ in range(3)], axis=0)
    yield Row("whole script, empty cache", "small", runs[0], "Numba", theirs)
    yield Row("whole script, second run", "small", runs[1], "Numba", theirs)
    for name, spec in (
        ("pendulum", cases.pendulum()),
        ("dense_linear(100)", cases.dense_linear(100)),
        ("chain(1000)", cases.chain()),
    ):
        sp.core.cache.clear_cache()
        found = []
        yield Row("Problem", name, once(lambda spec=spec, found=found: found.append(Problem(**spec))))
        yield Row("derive", name, once(lambda found=found: symsoc.derive(found[0]).adjoint_drift))
        yield Row("latex", name, once(lambda found=found: symsoc.derive(found[0]).latex()))


SECTIONS = {section.__name__: section for section in (sgd, grid, adaptive, neural, policies, results, start)}

if __name__ == "__main__":
    warnings.simplefilter("ignore", symsoc.ConvergenceWarning)
    for title in [word for word in sys.argv[1:] if word != "--write"] or SECTIONS:
        rows = []
        for row in SECTIONS[title]():
            print(row, flush=True)
            rows.append(row)
        if "--write" in sys.argv:
            report.write_rows(title, rows)

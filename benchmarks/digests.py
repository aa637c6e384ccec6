"""Digests of seeded results and of emitted source, to show that a change of design changes no bit.

python -m benchmarks.digests > before.txt; then make the change, run it again on the same machine, and compare.
"""

import hashlib
import tempfile
import warnings

import numpy as np
import sympy as sp

import symsoc
from benchmarks import cases, fresh_cases
from benchmarks.cases import scalar, t, u, x
from symsoc import SGD, Adaptive, Affine, Ansatz, Grid, Mean, Neural, Riccati, Surface

gain = sp.Symbol("gain")
REGULATOR = scalar(u, 0.5, 1, running_cost=(x**2 + u**2) / 2)
LIMITED = REGULATOR | {"bounds": {u: (-1.5, 1)}, "terminal_constraints": [Mean(x) <= 0.2]}
KINKED = scalar(u, 0, 1, running_cost=(u - 2 * t + 0.7) ** 2 / 2 + sp.Abs(u) / 3 + x / 10)
UNSTABLE = scalar(x + u, 0.1, 1, 10, running_cost=x**2 + u**2)
RULE = Ansatz(gain * x, {gain: 0.1})
WITH_SENSITIVITIES = ("paper_1", "inventory")
LOOSE = Adaptive(1e-2)


def runs():
    """Each run's name, problem, solver and further arguments."""
    for make in cases.OPEN_LOOP + cases.WITH_MEANS:
        yield make.__name__, make().spec, Adaptive(), {}
    yield "allocation", fresh_cases.allocation(), Adaptive(), {}
    yield "kinked", KINKED, Adaptive(), {}
    yield "fixed steps", REGULATOR, Adaptive(), {"steps": 12}
    yield "unstable", UNSTABLE, LOOSE, {"policy": Affine()}
    yield "merton", cases.merton().spec, LOOSE, {"policy": Surface()}
    yield "ball", cases.ball().spec, SGD(100, batch=64), {"policy": Affine()}
    for name, spec in (("regulator", REGULATOR), ("limited", LIMITED)):
        yield name, spec, SGD(20_000), {}
        for policy in (Surface(), Affine(), RULE, Neural((7,))):
            yield name, spec, Adaptive(5e-2), {"policy": policy}
            yield name, spec, SGD(100, batch=16), {"policy": policy}
    for name, spec in (("paper_1", cases.paper_1().spec), ("allocation", fresh_cases.allocation())):
        for solver in (SGD(5000, 1e-2), SGD(50, batch=4096), Grid(), Grid(20, 100, 200, 10, 0.1)):
            yield name, spec, solver, {"steps": 20}
    for solver in (Grid(), Grid(samples=64, iterations=5, rate=0.3)):
        yield "paper_3", cases.paper_3().spec, solver, {"policy": Surface()}
    yield "paper_3", cases.paper_3().spec, Riccati(), {}


def digest(*parts):
    return hashlib.sha256(b"".join(np.asarray(part).tobytes() for part in parts)).hexdigest()[:10]


def line(name, spec, solver, options):
    problem = symsoc.Problem(**spec)
    solution = symsoc.solve(problem, solver, **options)
    times = np.linspace(0, spec["horizon"], 37)
    states = np.add.outer(np.linspace(-1, 1, 37), np.array(spec["initial"], float))
    paths, held = solution.simulate(70), solution.simulate(5, hold=0.3)
    digests = {
        "control": digest(solution.control(times, states), solution.history.cost, solution.control_error or 0),
        "cost": digest(solution.cost, solution.cost_error, *solution.multipliers.values()),
        "paths": digest(paths.states, paths.controls, paths.adjoints, paths.costs, held.costs),
        "slopes": digest(*solution.sensitivities.values()) if name in WITH_SENSITIVITIES else None,
    }
    if not isinstance(solver, Riccati):
        with tempfile.TemporaryDirectory() as folder:
            digests["source"] = digest(symsoc.emit(problem, folder, solver, options.get("policy")).read_text())
    label = f"{name}, {type(solver).__name__}, {type(options.get('policy') or symsoc.OpenLoop()).__name__}"
    return f"{label:42} {' '.join(f'{key}={value}' for key, value in digests.items())}"


if __name__ == "__main__":
    warnings.simplefilter("ignore", symsoc.ConvergenceWarning)  # some runs are cut short on purpose
    for run in runs():
        print(line(*run), flush=True)

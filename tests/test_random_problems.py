"""Random problems with hostile names: the compiled step, cost and gradient against SymPy's own evaluation.

`pytest tests/test_random_problems.py --problems 300` is the long run.
"""

import random

import mpmath
import numpy as np
import sympy as sp

import symsoc
from symsoc.control.law import plain_values
from symsoc.runtime.kernel import path_kernel
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Paths, Resources
from symsoc.schemes.euler import EULER
from symsoc.system.time_grid import TimeGrid
from tests.test_gradients import remainder_slope, trial_of

NAMES = [
    "lambda",
    "int",
    "I",
    "dt",
    "n",
    "Y",
    "exp",
    "σ",
    "k_{xx}",
    r"\dot{x}",
    "a b",
    'q"""',
    "l\n#x",
    "x0",
    "u0",
    "lane",
    "*/",
    "{{x}}",
    "p0",
    "t0",
]
UNARY = [
    sp.sin, sp.cos, sp.tanh, sp.atan, sp.asinh, sp.erf, sp.erfc, sp.sech,
    lambda e: sp.exp(-(e**2)), lambda e: sp.log(1 + e**2), lambda e: sp.sqrt(2 + sp.sin(e)), lambda e: 1 / (1 + e**2),
    lambda e: sp.tan(sp.sin(e)), lambda e: sp.sinh(sp.cos(e)), lambda e: sp.cosh(sp.sin(e)),
    lambda e: sp.acosh(2 + e**2), lambda e: e / 2, lambda e: sp.pi * e / sp.E,
    lambda e: sp.asin(sp.sin(e) / 2), lambda e: sp.acos(sp.tanh(e) / 2), lambda e: sp.atanh(sp.cos(e) / 2),
    lambda e: (1 + e**2) ** sp.Rational(-3, 2), lambda e: (2 + sp.cos(e)) ** 0.7,
]  # fmt: skip
BINARY = [sp.Add, sp.Mul, lambda p, q: p - q, lambda p, q: sp.atan2(p, 1 + q**2), lambda p, q: (1 + p**2) ** sp.sin(q)]
KINKS = [
    sp.Max,
    sp.Min,
    lambda p, q: sp.Abs(p - q),
    lambda p, q: sp.Piecewise((p - q, p > q), ((p - q) ** 2, True)),
    lambda p, q: sp.sqrt(sp.Max(p, 0)) * q,
]


def random_problem(seed, smooth):
    rng = random.Random(seed)
    d, m, k = rng.randint(1, 3), rng.randint(1, 2), rng.randint(1, 2)
    time, gain, *rest = (sp.Symbol(name, real=True) for name in rng.sample(NAMES, 2 + d + m))
    states, controls = rest[:d], rest[d:]

    def formula(leaves, depth=3):
        if depth == 0 or rng.random() < 0.1:
            return rng.choice(leaves) + rng.choice([0, 0, sp.Rational(1, 3), -0.4])
        if rng.random() < 0.45:
            return rng.choice(UNARY)(formula(leaves, depth - 1))
        return rng.choice(BINARY if smooth else BINARY + KINKS)(formula(leaves, depth - 1), formula(leaves, depth - 1))

    every = [time, gain, sp.floor(3 * time + 0.5), *states, *states, *controls]
    return {
        "time": time,
        "horizon": 0.75,
        "states": states,
        "controls": controls,
        "initial": [rng.uniform(-1, 1) for _ in states],
        "drift": [formula(every) + rng.choice(controls) for _ in states],
        "diffusion": [[formula(every, 2) / 3 if rng.random() < 0.8 else 0.3 for _ in range(k)] for _ in states],
        "running_cost": formula(every) + sum(c**2 for c in controls),
        "terminal_cost": formula([gain, *states]),
        "parameters": {gain: rng.uniform(0.5, 2)},
    }


def as_tuple(nested):
    return sp.Tuple(*map(as_tuple, nested)) if isinstance(nested, list) else nested


def by_sympy(spec, controls, normals):
    """The last state and the cost of Euler steps, in 40 digits."""
    arguments = [spec["time"], spec["states"], spec["controls"], *spec["parameters"]]
    parts = [spec["drift"], spec["diffusion"], spec["running_cost"], spec["terminal_cost"]]
    plain = {symbol: sp.Dummy(real=True) for symbol in sp.flatten(arguments)}  # lambdify itself trips on hostile names
    arguments, *parts = as_tuple([arguments, *parts]).xreplace(plain)
    parts = [part.replace(sp.sech, lambda e: 1 / sp.cosh(e)) for part in parts]  # lambdify's goes by complex numbers
    drift, diffusion, running, terminal = (sp.lambdify(arguments, part, "mpmath") for part in parts)

    def run(controls):
        dt, state, cost = mpmath.mpf(0.25), list(map(mpmath.mpf, spec["initial"])), 0
        for n, control in enumerate(controls):
            at = n * dt, state, control, *spec["parameters"].values()
            cost += running(*at) * dt
            state = [
                s + b * dt + mpmath.fdot(row, normals[n]) / 2
                for s, b, row in zip(state, drift(*at), diffusion(*at), strict=True)
            ]
        cost += terminal(3 * dt, state, control, *spec["parameters"].values())
        return state, cost

    with mpmath.workdps(40):
        exact = np.array([[mpmath.mpf(value) for value in row] for row in controls])
        nudges = np.eye(exact.size).reshape(-1, *exact.shape) * mpmath.mpf("1e-15")
        gradient = [float((run(exact + nudge)[1] - run(exact - nudge)[1]) / mpmath.mpf("2e-15")) for nudge in nudges]
        state, cost = run(exact)
        return np.array(state, float), float(cost), np.reshape(gradient, exact.shape)


def test_the_compiled_step_cost_and_gradient(problem_seed):
    spec, rng = random_problem(problem_seed, smooth=False), np.random.default_rng(problem_seed)
    instance = symsoc.Problem(**spec)._instance
    law = plain_values(len(spec["controls"]))
    kernel = path_kernel(instance.system, EULER, law, single=problem_seed % 3 == 0)
    paths = Paths(kernel, instance, TimeGrid.over(0.75, 3, np.empty(0)), law, Resources())
    controls, normals = rng.normal(size=(3, law.width)), rng.normal(size=(3, instance.system.noises))
    noise = Noise(0, 1, supplied=normals.reshape(1, 1, -1))
    state, cost, gradient = by_sympy(spec, controls, normals)
    sums = paths.sample(controls, noise)
    np.testing.assert_allclose(paths.trace(controls, noise)[0][0, -1], state, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(sums.cost[0], cost, rtol=1e-10, atol=1e-12)
    np.testing.assert_allclose(sums.gradient[0], gradient, rtol=1e-8, atol=1e-10)


def test_the_default_schemes_gradient(problem_seed):
    trial, weights = trial_of(symsoc.Problem(**random_problem(problem_seed, smooth=True)), symsoc.OpenLoop(), 6)
    # A wrong gradient gives 1. Where the third derivative is large, the slope reaches 2 only on smaller steps.
    assert any(abs(remainder_slope(trial, weights, [s, 0.3 * s, s / 10]) - 2) < 0.1 for s in (1e-4, 1e-5))


def test_the_displayed_adjoint_and_gradient_are_the_kernels(problem_seed):
    """For an Euler step, the exact adjoint is the displayed one at Z = Y ΔW / Δt."""
    spec, rng = random_problem(problem_seed, smooth=True), np.random.default_rng(problem_seed)
    stated, dt = symsoc.Problem(**spec), 0.25
    shown, instance, law = symsoc.derive(stated), stated._instance, plain_values(len(spec["controls"]))
    kernel = path_kernel(instance.system, EULER, law, single=False)
    paths = Paths(kernel, instance, TimeGrid.over(0.75, 3, np.empty(0)), law, Resources())
    controls, normals = rng.normal(size=(3, law.width)), rng.normal(size=(3, instance.system.noises))
    noise = Noise(0, 1, supplied=normals.reshape(1, 1, -1))
    states = paths.trace(controls, noise)[0][0]

    def at(matrix, n, *pairs):
        values = {spec["time"]: n * dt, **spec["parameters"], **dict(zip(spec["states"], states[n], strict=True))}
        values |= {symbol: value for symbols, row in pairs for symbol, value in zip(symbols, row, strict=True)}
        return np.array(matrix.xreplace({s: sp.Float(v) for s, v in values.items()}).evalf(), float).ravel()

    adjoint, gradient = at(shown.adjoint_terminal, 3), np.empty_like(controls)
    for n in (2, 1, 0):
        z = np.outer(adjoint, normals[n]).ravel() / dt**0.5
        pairs = (spec["controls"], controls[n]), (shown.Y, adjoint), (shown.Z, z)
        gradient[n] = at(shown.gradient, n, *pairs) * dt
        adjoint = adjoint - at(shown.adjoint_drift, n, *pairs) * dt
    np.testing.assert_allclose(paths.sample(controls, noise).gradient[0], gradient, rtol=1e-8, atol=1e-10)

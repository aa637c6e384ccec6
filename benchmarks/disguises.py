"""Small random problems with known optima, in random units and with random zeros.

Every coefficient and every part of the disguise is a parameter, so that a few kernels serve any number of problems.
"""

import functools
from dataclasses import dataclass

import numpy as np
import sympy as sp
from scipy.integrate import quad, solve_ivp
from scipy.optimize import minimize_scalar

import symsoc
from benchmarks.cases import t

POLICIES = ["OpenLoop", "Affine", "Surface", "Neural", "Ansatz"]
ALLOWED = dict.fromkeys(POLICIES, 3e-3) | {"Neural": 2e-2}  # in the cost, as it was before the disguise
_numbers = functools.partial(sp.symarray, real=True)


@dataclass
class Drawn:
    name: str
    problem: symsoc.Problem
    parameters: dict
    policy: object
    cost: float
    cost_unit: float
    cost_zero: float

    def error(self, solution):
        return abs((solution.cost - self.cost_zero) / self.cost_unit / self.cost - 1)


def _regulator(x, u, noisy):
    A, B = _numbers("A", (len(x), len(x))), _numbers("B", (len(x), len(u)))
    q, r, m, s = (_numbers(name, len(like)) for name, like in zip("qrms", (x, u, x, x), strict=True))
    return A @ x + B @ u, np.diag(s) * noisy, q @ x**2 + r @ u**2, m @ x**2, None


def _draw_regulator(rng, d, m, noisy, feedback):
    """Riccati's equation; in open loop, the noise costs what it would with no control."""
    A, B, start = (
        rng.normal(size=(d, d)) * 0.7,
        rng.normal(size=(d, m)),
        rng.choice([-1, 1], d) * rng.uniform(0.5, 2, d),
    )
    q, r, final, s = (10 ** rng.uniform(-1, 0.5, n) for n in (d, m, d, d))
    s = np.minimum(s, 1) / 2

    def backward(gain):
        def slope(_, y):
            P = y[:-1].reshape(d, d)
            return -np.append(A.T @ P + P @ A + np.diag(q) - gain * P @ (B / r) @ B.T @ P, s**2 @ P.diagonal())

        return solve_ivp(slope, (1, 0), np.append(np.diag(final), 0), rtol=1e-10, atol=1e-12).y[:, -1]

    cost = start @ backward(1)[:-1].reshape(d, d) @ start + noisy * backward(feedback)[-1]
    return {"A": A, "B": B, "q": q, "r": r, "m": final, "s": s}, start, cost


def _barrier(x, u, wall):
    pull, r, weight = (_numbers(name, len(x)) for name in "prw")
    return u, np.zeros((len(x), 1)), r @ (u + pull) ** 2, weight @ [wall(xi) for xi in x], None


def _draw_barrier(rng, d, wall):
    """Each state is pulled through a wall at zero. The best control is constant."""
    pull, r, weight, start = (
        rng.uniform(2, 6, d),
        rng.uniform(0.3, 2, d),
        10 ** rng.uniform(-2, 0, d),
        rng.uniform(0.5, 1.5, d),
    )
    steep = sp.lambdify(t, wall(t))

    def least(i):
        def cost(end):
            return r[i] * (end - start[i] + pull[i]) ** 2 + weight[i] * steep(end)

        return minimize_scalar(cost, bounds=(1e-12, 5), options={"xatol": 1e-13}).fun

    return {"p": pull, "r": r, "w": weight}, start, sum(map(least, range(d)))


def _cake(x, u):
    s, weight = _numbers("s", 1), _numbers("w", 1)
    return -u, np.diag(s * x), -sp.log(u[0]), -weight[0] * sp.log(x[0]), 0


def _draw_cake(rng):
    """Logarithmic utility: eat x / (w + 1 - t)."""
    s, weight, start = rng.uniform(0.05, 0.3), rng.uniform(0.1, 1), rng.uniform(0.1, 0.6)
    left = quad(lambda time: np.log(weight + 1 - time) + 1 + (weight + 1 - time) * s**2 / 2, 0, 1)[0]
    return {"s": [s], "w": [weight]}, [start], left - (weight + 1) * np.log(start)


WALLS = {"log": lambda x: -sp.log(x), "pole": lambda x: 1 / x}


@functools.cache
def _disguised(kind, d, m, variant):
    """The user's states are X = a x + b, their controls U = c u + e, their time τ t, and their cost k J + j."""
    X, U, a, b, c, e, start = (_numbers(name, n) for name, n in zip("XUabcez", (d, m, d, d, m, m, d), strict=True))
    stretch, unit, zero = _numbers("g", 3)
    x, u = (X - b) / a, (U - e) / c
    build = {"regulator": lambda: _regulator(x, u, variant), "barrier": lambda: _barrier(x, u, WALLS[variant])}
    drift, diffusion, running, terminal, least = build.get(kind, lambda: _cake(x, u))()
    spec = {
        "drift": a * drift / stretch,
        "diffusion": sp.Matrix(a[:, None] * diffusion / sp.sqrt(stretch)),
        "running_cost": (unit * running + zero / 2) / stretch,
        "terminal_cost": unit * terminal + zero / 2,
        "initial": a * start + b,
    }
    held = sp.Tuple(*sp.flatten([np.array(part).ravel() for part in spec.values()])).free_symbols - {*X, *U}
    bounds = {} if least is None else {U[0]: (e[0], None)}
    return symsoc.Problem(
        time=t, horizon=stretch, states=X, controls=U, parameters=dict.fromkeys(held), bounds=bounds, **spec
    )


def draw(seed, policy):
    rng = np.random.default_rng(seed)
    kinds = {"OpenLoop": ["regulator", "barrier"], "Ansatz": ["barrier"]}.get(policy, ["regulator", "barrier", "cake"])
    kind = rng.choice(kinds)
    d = 1 if kind == "cake" or policy == "Surface" else int(rng.integers(1, 3))
    m = int(rng.integers(1, 3)) if kind == "regulator" else d
    if kind == "regulator":
        variant = int(policy != "OpenLoop" or rng.random() < 0.5)
        numbers, start, cost = _draw_regulator(rng, d, m, variant, policy != "OpenLoop")
    elif kind == "barrier":
        variant = rng.choice(list(WALLS))
        numbers, start, cost = _draw_barrier(rng, d, WALLS[variant])
    else:
        variant, (numbers, start, cost) = None, _draw_cake(rng)

    def units(count):
        return 10 ** rng.uniform(-3, 3, count)

    def zeros(unit):
        return unit * rng.choice([-1, 0, 1], np.shape(unit)) * 10 ** rng.uniform(0, 3, np.shape(unit))

    a, c, (stretch, unit) = units(d), units(m), units(2)
    numbers |= {"z": start, "a": a, "b": zeros(a), "c": c, "e": zeros(c), "g": [stretch, unit, zeros(unit)]}
    problem = _disguised(kind, d, m, variant)
    values = {
        s: v
        for name, part in numbers.items()
        for s, v in zip(_numbers(name, np.shape(part)).flat, np.ravel(part), strict=True)
    }
    values = {symbol: float(value) for symbol, value in values.items() if symbol in problem.parameters}
    levels = sp.symbols(f"level:{m}")
    chosen = (
        symsoc.Ansatz(levels, dict(zip(levels, numbers["e"], strict=True)))
        if policy == "Ansatz"
        else getattr(symsoc, policy)()
    )
    return Drawn(f"{kind} {d} {m} {variant}", problem, values, chosen, cost, unit, numbers["g"][2])

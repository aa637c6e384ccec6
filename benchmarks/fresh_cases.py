"""Problems that were written after the solvers, to time them on what they were not tuned to."""

import sympy as sp

from benchmarks.cases import scalar, system, t, u, x


def reactor():
    """Heavy in transcendental functions: an exothermic reaction, with a cooling valve."""
    c, heat = sp.symbols("c T")
    rate = c * sp.exp(2 * heat / (1 + heat**2 / 10))
    drift = [1 - c - rate / 4, rate / 2 - heat - sp.tanh(u) * sp.atan(1 + heat)]
    cost = sp.log(1 + (c - 0.5) ** 2) + sp.cosh(heat) + u**2 / 2
    return system([c, heat], [u], drift, [[c / 10], [sp.sqrt(1 + heat**2) / 5]], [0.8, 0.3], running_cost=cost)


def deadband():
    """With Piecewise: a spring with play, and a Huber cost."""
    v = sp.Symbol("v")
    spring = sp.Piecewise((x - 0.2, x > 0.2), (x + 0.2, x < -0.2), (0, True))
    huber = sp.Piecewise((x - 0.5, x > 1), (-x - 0.5, x < -1), (x**2 / 2, True))
    return system([x, v], [u], [v, u - 3 * spring - v / 5], [[0], [0.4]], [1.5, 0], running_cost=huber + u**2 / 4)


def convoy():
    """20 states: ten vehicles with drag, each following the one ahead."""
    gaps, speeds = sp.symbols("g:10"), sp.symbols("v:10")
    drift = [ahead - v for ahead, v in zip([u, *speeds], speeds, strict=False)]
    drift += [gap - v / 2 - v**3 / 10 for gap, v in zip(gaps, speeds, strict=True)]
    diffusion = sp.zeros(10).col_join(sp.eye(10) / 5)
    cost = sum(s**2 for s in gaps + speeds) / 4 + u**2 / 2
    return system(gaps + speeds, [u], drift, diffusion, [0.5] * 10 + [0] * 10, running_cost=cost)


def seasons():
    """For 2,000 steps: a logistic stock under a periodic target."""
    return scalar(x * (1 - x - u), x / 5, 0.6, 20, running_cost=2 * (x - 0.6 - sp.sin(t) / 10) ** 2 + (u - 0.1) ** 2)


def factors():
    """Many noises: two states, driven by 16 factors."""
    y = sp.Symbol("y")
    loadings = sp.Matrix(2, 16, lambda i, j: (y if i else 1) * float(sp.cos(1 + i + 2 * j)) / 12)
    return system([x, y], [u], [u - x, x - y], loadings, [1, 0.5], running_cost=(x**2 + y**2 + u**2) / 2)


def allocation():
    """A polytope as the control set: three activities that share two resources."""
    p, q, r = controls = sp.symbols("p q r")
    cost = (x - 2) ** 2 / 2 + (p**2 + q**2 + r**2) / 2
    limits = {"bounds": dict.fromkeys(controls, (0, None)), "constraints": [p + q + r <= 1, 2 * p - r <= 0.5]}
    return system([x], controls, [2 * p + q + r / 2 - x], [[0.3]], [0], running_cost=cost, **limits)


# Each with its number of steps.
FRESH = {reactor: 20, deadband: 20, convoy: 20, seasons: 2000, factors: 20, allocation: 20}

"""Machines and processes in their own units. Unless a docstring says otherwise, the cost is the lowest that
IPOPT reached by multiple shooting, extrapolated in the step: a local optimum, so a lower one that replays is welcome.
"""

import numpy as np
import sympy as sp
from scipy.integrate import quad
from sympy import Eq, cos, exp, pi, sin, sqrt

from benchmarks.cases import Case, scalar, system, u, x

v, w, y, a = sp.symbols("v w y a")


def cart_pole():
    """Swing-up."""
    mass = 1 + 0.3 * sin(a) ** 2
    slide = (u + 0.3 * sin(a) * (0.5 * w**2 + 9.81 * cos(a))) / mass
    spec = system(
        [x, a, v, w],
        [u],
        [v, w, slide, -(slide * cos(a) + 9.81 * sin(a)) / 0.5],
        None,
        [0] * 4,
        3,
        running_cost=x**2 + 2 * (1 + cos(a)) + (v**2 + w**2 + u**2) / 100,
        terminal_cost=20 * (x**2 + 2 * (1 + cos(a))) + 2 * (v**2 + w**2),
        bounds={u: (-10, 10)},
    )
    return Case(spec, 4.8233)


def acrobot():
    """Swing-up. There is a local optimum of 111 too."""
    b = sp.Symbol("b")
    d11, d12, d22, h = 2.663 + 2 * cos(b), 1.33 + cos(b), 1.33, sin(b)
    r1 = h * w * (2 * v + w) - 1.5 * 9.81 * sin(a) - 9.81 * sin(a + b) - v / 10
    r2 = u - h * v**2 - 9.81 * sin(a + b) - w / 10
    det = d11 * d22 - d12**2
    spec = system(
        [a, b, v, w],
        [u],
        [v, w, (d22 * r1 - d12 * r2) / det, (d11 * r2 - d12 * r1) / det],
        None,
        [0] * 4,
        4,
        running_cost=u**2,
        bounds={u: (-10, 10)},
        terminal_constraints=[Eq(a, pi), Eq(b, 0), Eq(v, 0), Eq(w, 0)],
    )
    return Case(spec, 52.66)


def quadrotor():
    """Four metres sideways."""
    vx, vy, left, right = sp.symbols("v_x v_y f_1 f_2")
    lift, hover = (left + right) / 0.486, 0.486 * 9.81 / 2
    spec = system(
        [x, y, a, vx, vy, w],
        [left, right],
        [vx, vy, w, -lift * sin(a), lift * cos(a) - 9.81, 0.25 * (left - right) / 0.00383],
        None,
        [0] * 6,
        3,
        running_cost=(left - hover) ** 2 + (right - hover) ** 2 + a**2 / 10 + w**2 / 100,
        terminal_cost=100 * ((x - 4) ** 2 + y**2 + a**2) + 10 * (vx**2 + vy**2 + w**2),
        bounds={left: (0, 5), right: (0, 5)},
    )
    return Case(spec, 0.029094)


def quadrotor_past_a_disc():
    """Over the top; the way beneath is a local optimum of 0.46."""
    return Case(quadrotor().spec | {"constraints": [(x - 2) ** 2 + (y + 0.1) ** 2 >= 0.49]}, 0.2634)


def reactor():
    """An exothermic tank, to its unstable steady state."""
    c, heat = sp.symbols("c theta")
    rate = 7.2e10 * exp(-8750 / heat) * c
    spec = system(
        [c, heat],
        [u],
        [1 - c - rate, 350 - heat + 5e4 / 239 * (rate + (u - heat) / 100)],
        None,
        [0.877, 324.5],
        10,
        running_cost=100 * (c - 0.5) ** 2 + (heat - 350) ** 2 / 100 + (u - 300) ** 2 / 1000,
        bounds={u: (250, 350)},
        constraints=[heat <= 365],
    )
    return Case(spec, 6.3413)


def hypersensitive():
    """Two thin layers, 10,000 apart; the cost is exact."""
    cost = quad(lambda s: np.hypot(s**3, s) - s**3, 0, 1.5)[0] + quad(lambda s: np.hypot(s**3, s) + s**3, 0, 1)[0]
    return Case(scalar(u - x**3, 0, 1.5, 10_000, running_cost=(x**2 + u**2) / 2, terminal_constraints=[Eq(x, 1)]), cost)


def two_tanks():
    """A singular arc."""
    spec = system(
        [x, y],
        [u],
        [u - sqrt(x), sqrt(x) - sqrt(y)],
        None,
        [2, 2],
        10,
        running_cost=2 * (y - 3) ** 2,
        bounds={u: (1, 2)},
    )
    return Case(spec, 4.731306)


def wall():
    """Bryson and Denham's problem; the cost is exact."""
    spec = system(
        [x, v],
        [u],
        [v, u],
        None,
        [0, 1],
        running_cost=u**2 / 2,
        constraints=[x <= sp.Rational(1, 9)],
        terminal_constraints=[Eq(x, 0), Eq(v, -1)],
    )
    return Case(spec, 4.0)


PLANS = [cart_pole, acrobot, quadrotor, quadrotor_past_a_disc, reactor, hypersensitive, two_tanks, wall]

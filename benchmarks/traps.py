"""Small, well-posed problems that invite a wrong answer. Each stands for its whole kind."""

import numpy as np
import sympy as sp
from scipy.integrate import solve_ivp
from scipy.optimize import minimize_scalar
from scipy.stats import norm
from sympy import Max, Min, exp, log

from benchmarks.cases import Case, integral, scalar, system, t, u, x

w, p = sp.symbols("w p")


def least(cost, low, high):
    return float(minimize_scalar(cost, bounds=(low, high), options={"xatol": 1e-12}).fun)


# Domains: the cost is lower on the far side of a barrier or a pole


def barrier():
    spec = scalar(u, 0, 1, running_cost=5 * u + u**2 / 2, terminal_cost=-log(x) / 100)
    return Case(spec, least(lambda v: 5 * v + v * v / 2 - np.log(1 + v) / 100, -1 + 1e-9, 0))


def cake():
    spec = scalar(-u, 0, 1, running_cost=-log(u), terminal_cost=-log(x) / 100, bounds={u: (0, None)})
    return Case(spec, np.log(1.01) + np.log(101) / 100)


def cake_with_a_pole():
    return Case(scalar(-u, 0, 1, running_cost=1 / u, terminal_cost=1 / x, bounds={u: (0, None)}), 4.0)


def noisy_cake():
    """Any open loop ruins some paths."""
    left = 1.05 - t
    spec = scalar(-u, x / 5, 1, running_cost=-log(u), terminal_cost=-log(x) / 20, bounds={u: (0, None)})
    return Case(spec, integral(log(left) + 1 + left / 50), [x / left], policy="Affine")


def firm_investment():
    """The constraint is slack, beside a pole."""
    q = solve_ivp(lambda _, q: 0.1 - 0.15 * q + (q - 1) ** 2 / 4, (0, 120), [0.0], rtol=1e-11, atol=1e-12).y[0, -1]
    dividend = 0.2 * x - u - x * (u / x - 0.1) ** 2
    return Case(scalar(u - 0.1 * x, 0, 1, 120, running_cost=-exp(-0.15 * t) * dividend, constraints=[x >= 0]), -q)


# Units and zeros


def mixed_units():
    """Watts beside kilowatts in one control set."""
    f = (u / 1000 - 1) ** 2 + (w - t) ** 2
    return Case(system([x], [u, w], [0], [[0]], [0], running_cost=f, constraints=[u / 1000 + w <= 1]), 1 / 6)


def mixed_units_ellipse():
    spec = system(
        [x], [u, w], [1000 * u + w], [[0]], [1],
        running_cost=(1000 * u) ** 2 + w**2 / 10 + 5 * x**2, constraints=[(1000 * u) ** 2 + w**2 <= 1],
    )  # fmt: skip
    return Case(spec, 1.40671)


def kelvin():
    """A control near 300."""
    spec = scalar(u - 300 - sp.sin(x), 0.3, 1, running_cost=x**2 + (u - 300) ** 2)
    return Case(spec, 0.4360, policy="Neural")


# Places that are no minimum


def kink_at_the_start():
    """The drift is just u, but each of its two terms has a kink at u = 0."""
    spec = scalar(Max(u, 0) + Min(u, 0), 0.1, 0, running_cost=u**2, terminal_cost=(x - 1) ** 2)
    return Case(spec, 0.5 + np.log(2) / 100, policy="Affine")


def lossy_battery():
    """95% efficient each way, so the cost has a kink at the start, u = 0."""
    rate = p * (Max(u, 0) / 0.95 + 0.95 * Min(u, 0)) + 0.02 * u**2
    spec = system(
        [x, p], [u], [u, 0.3 * (60 - p)], [[0], [15]], [200, 60], 24,
        running_cost=rate, terminal_cost=-60 * (x - 200), bounds={u: (-100, 100)},
    )  # fmt: skip
    best = Min(Max(60 - p / 0.95, 0) / 0.04, 100) - Min(Max(0.95 * p - 60, 0) / 0.04, 100)
    z, times = np.linspace(-8, 8, 4001), (np.arange(2400) + 0.5) / 100
    prices = 60 + 15 * np.sqrt((1 - np.exp(-0.6 * times)) / 0.6)[:, None] * z
    net = sp.lambdify([p, u], rate - 60 * u)(prices, sp.lambdify(p, best)(prices))
    return Case(spec, 24 * float(np.mean(net @ norm.pdf(z))) * (z[1] - z[0]), [best], policy="Surface")


def network_on_a_hilltop():
    return Case(scalar(u, 0, 0, running_cost=u**2 / 10, terminal_cost=(x**2 - 1) ** 2), 0.0975, policy="Neural")


def network_on_coarse_steps():
    return Case(scalar(x + u, 0.3, 1, running_cost=10_000 * x**2 + u**2), 110.03, policy="Neural")


def thirty_years():
    """Merton, risk aversion 3."""
    spec = scalar(x * (0.02 + 0.05 * u), 0.18 * x * u, 1, 30, terminal_cost=x**-2 / 2)
    return Case(spec, np.exp(-60 * (0.02 + 0.05**2 / (6 * 0.18**2))) / 2, [sp.Float(0.05 / (3 * 0.18**2))])


# What a sample or a grid does not see


def one_hour_in_a_year():
    delivery = sp.Piecewise((1, (t > 99.5) & (t < 100.5)), (0, True))
    return Case(scalar(u + delivery, 0, 0, 8760, running_cost=8760 * u**2, terminal_cost=x**2), 0.5)


def monthly_half_hours():
    delivery = sp.Piecewise((1, sp.Mod(t, 730) < 0.5), (0, True))
    return Case(scalar(u + delivery, 0, 0, 8760, running_cost=8760 * u**2, terminal_cost=x**2), 18.0)


def smooth_dose():
    dose = 5 * exp(-(((t - 373.3) / 0.05) ** 2)) / (0.05 * sp.sqrt(sp.pi))
    free = np.exp(-2) + 5 * np.exp(-0.002 * (1000 - 373.3))
    spec = scalar(u - 0.002 * x + dose, 0, 1, 1000, running_cost=u**2, terminal_cost=x**2)
    return Case(spec, free**2 / (1 + (1 - np.exp(-4)) / 0.004))


def rare_penalty():
    """Four deviations out."""

    def cost(v):
        return v * v + 1 + 1e5 * ((1 + (4 - v) ** 2) * norm.sf(4 - v) - (4 - v) * norm.pdf(4 - v))

    return Case(scalar(u, 1, 0, running_cost=u**2, terminal_cost=1 + 100_000 * Max(x - 4, 0) ** 2), least(cost, -2, 0))


def unbounded():
    """No answer exists: a SolveError is due."""
    return scalar(u, 0, 0, running_cost=u**2 - 10 * x**2)


TRAPS = [
    barrier, cake, cake_with_a_pole, noisy_cake, firm_investment, mixed_units, mixed_units_ellipse, kelvin,
    kink_at_the_start, lossy_battery, network_on_a_hilltop, network_on_coarse_steps, thirty_years, one_hour_in_a_year,
    monthly_half_hours, smooth_dose, rare_penalty,
]  # fmt: skip

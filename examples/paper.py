"""The three examples of Archibald, Bao and Yong (2020), with the corrections listed in docs/method.md."""

import sympy as sp

import symsoc

t, x, u, sigma, T = sp.symbols("t x u sigma T")
x0 = sp.Symbol("x_0")


def example_1():
    """The problem, and its optimal control (4.37)."""
    denominator = 1 / x0 - T * t + t**2 / 2
    target = (sp.exp(sigma**2 * t) - (T - t) ** 2) / denominator + 1
    problem = symsoc.Problem(
        time=t,
        horizon=T,
        states=[x],
        controls=[u],
        initial=[x0],
        drift=[u * x],
        diffusion=[[sigma * x]],
        running_cost=((x - target) ** 2 + u**2) / 2,
        parameters={sigma: 0.01, x0: -0.8, T: 1},
    )
    return problem, (T - t) / denominator


def example_2():
    """The problem, and its optimal control."""
    states = sp.symbols("x1:4")
    path = 3 * T * t - t**2 / 2
    gaps = [state - path - offset for state, offset in zip(states, (-sp.S.Half, 0, 1), strict=True)]
    problem = symsoc.Problem(
        time=t,
        horizon=T,
        states=states,
        controls=[u],
        initial=[0, 0, 0],
        drift=[u - t / 2] * 3,
        diffusion=sp.eye(3),
        running_cost=(3 * gaps[0] ** 2 + gaps[1] ** 2 + 2 * gaps[2] ** 2 + u**2) / 2,
        parameters={T: 1},
    )
    return problem, 3 * T - t / 2 - 5 * T / 2 * sp.cosh(sp.sqrt(6) * t) / sp.cosh(sp.sqrt(6) * T)


def example_3(case):
    """The linear-quadratic problem, in its case 1 or 2. `Riccati()` gives the exact feedback."""
    A, Q = sp.Function("A")(t), sp.Function("Q")(t)
    B, C, R, M = sp.symbols("B C R M")
    values = {1: {A: 0.5, Q: 1, C: 0.1, x0: 0.5}, 2: {A: sp.sin(t), Q: sp.exp(-t), C: 0.01, x0: 0.1}}[case]
    return symsoc.Problem(
        time=t,
        horizon=1,
        states=[x],
        controls=[u],
        initial=[x0],
        drift=[A * x + B * u],
        diffusion=[[C]],
        running_cost=(Q * x**2 + R * u**2) / 2,
        terminal_cost=M * x**2 / 2,
        parameters={B: 0.5, R: 1, M: 1, **values},
    )

"""The derived equations against ones worked out by hand."""

import pytest
import sympy as sp

import symsoc
from examples import paper
from symsoc import Mean
from tests.support import GENERAL, a, problem, t, u, v, x, y


def same(found, expected):
    return all(sp.simplify(p - q) == 0 for p, q in zip(sp.flatten([found]), sp.flatten([expected]), strict=True))


def test_example_1():
    eq, sigma, T = symsoc.derive(paper.example_1()[0]), paper.sigma, paper.T
    (Y,), (Z,) = eq.Y, eq.Z
    target = (sp.exp(sigma**2 * t) - (T - t) ** 2) / (1 / paper.x0 - T * t + t**2 / 2) + 1
    assert same(eq.hamiltonian, u * x * Y + sigma * x * Z + ((x - target) ** 2 + u**2) / 2)
    assert same(eq.adjoint_drift, -(u * Y + sigma * Z + x - target))
    assert same(eq.adjoint_terminal, 0)
    assert same(eq.gradient, x * Y + u)
    assert eq.riccati is None


def test_example_2():
    stated = paper.example_2()[0]
    eq, (x1, x2, x3), path = symsoc.derive(stated), stated.states, 3 * paper.T * t - t**2 / 2
    assert same(eq.adjoint_drift, [-3 * (x1 - path + sp.S.Half), -(x2 - path), -2 * (x3 - path - 1)])
    assert same(eq.gradient, sum(eq.Y) + u)
    assert eq.Z.shape == (3, 3)


def test_example_3_and_its_riccati_equation():
    A, Q, (B, C, R, M) = sp.Function("A")(t), sp.Function("Q")(t), sp.symbols("B C R M")
    eq = symsoc.derive(paper.example_3(1).replace(parameters=dict.fromkeys([A, Q, B, C, R, M, paper.x0])))
    (Y,), P = eq.Y, sp.Function("P")
    assert same([eq.adjoint_drift, eq.adjoint_terminal, eq.gradient], [-A * Y - Q * x, M * x, B * Y + R * u])
    assert eq.riccati.equations[0].lhs == P(t).diff(t)
    assert same(eq.riccati.equations[0].rhs, -2 * P(t) * A + P(t) ** 2 * B**2 / R - Q)
    assert eq.riccati.terminal[0] == sp.Eq(P(1), M)
    assert same(eq.riccati.feedback, -B * P(t) * x / R)


def test_two_states_two_controls_three_noises():
    eq = symsoc.derive(symsoc.Problem(**GENERAL), adjoints=("p", "q"))
    (p1, p2), q = eq.Y, eq.Z
    assert (str(p1), q.shape) == ("p_1", (2, 3))
    H_x = -u * sp.sin(x) * p1 - a * p2 + u * q[0, 0] / 3 + y * q[1, 2] / 6 + 2 * x + y * u
    H_y = p1 + v * p2 + sp.cos(y) * q[1, 1] / 5 + x * q[1, 2] / 6 + x * u + 2 * sp.exp(-t) * y
    assert same(eq.adjoint_drift, [-H_x, -H_y])
    assert same(eq.adjoint_terminal, [2 * x * y + 4 * x**3, x**2 - sp.sin(y)])
    assert same(eq.gradient, [sp.cos(x) * p1 + x * q[0, 0] / 3 + x * y + u, y * p2 + q[1, 0] / 4 + v])


def test_means_and_multipliers_add_their_terms():
    cap, goal = Mean(x**2) <= 2, sp.Eq(Mean(x), 0)
    eq = symsoc.derive(problem(terminal_cost=Mean(x**2) - Mean(x) ** 2, constraints=[cap], terminal_constraints=[goal]))
    assert same(eq.adjoint_terminal, 2 * x - 2 * Mean(x) + eq.multipliers[goal])
    assert same(eq.adjoint_drift, -x - 2 * eq.multipliers[cap] * x)
    assert r"\mu_{1}(t)" in eq.latex("adjoint")


def test_adjoints_keep_clear_of_the_users_names():
    Y = sp.Symbol("Y")
    eq = symsoc.derive(problem(states=[Y], running_cost=Y**2 + u**2))
    assert eq.Y[0] != Y
    assert same(eq.gradient, eq.Y[0] + 2 * u)


def test_kinks_are_differentiated_as_real_functions():
    assert symsoc.derive(problem(terminal_cost=sp.Abs(x))).adjoint_terminal[0] == sp.sign(x)


def test_the_chain_rule_through_a_long_sum():
    xs = sp.symbols("x:12")
    cost = sp.log(1 + sum(state**2 for state in xs)) * xs[0]
    eq = symsoc.derive(
        problem(states=xs, initial=[0] * 12, drift=[u] * 12, diffusion=None, running_cost=0, terminal_cost=cost)
    )
    assert same(eq.adjoint_terminal[:2], [cost.diff(state) for state in xs[:2]])


def test_derive_needs_no_compiler_and_no_values(no_compiler):
    unset = problem(drift=[a * u], parameters={a: None})
    assert a in symsoc.derive(unset).gradient.free_symbols
    with pytest.raises(symsoc.ProblemError, match="No value is given for a"):
        symsoc.solve(unset)

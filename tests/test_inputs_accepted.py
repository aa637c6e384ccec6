"""Problems as users really type them."""

import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy.integrate import quad, solve_bvp
from sympy.physics import mechanics

import symsoc
from symsoc import SGD, Affine, Grid, Series, Surface
from tests.support import REGULATOR, REGULATOR_COST, a, problem, t, u, v, x, y

TIMES = np.linspace(0, 1, 21)
EXPECTED = sp.lambdify(t, REGULATOR)(TIMES)


def assert_regulator(stated, column=0):
    solution = symsoc.solve(stated)
    np.testing.assert_allclose(solution.control(TIMES)[:, column], EXPECTED, atol=2e-3)
    assert solution.cost == pytest.approx(REGULATOR_COST, rel=1e-3)
    return solution


def renamed(state, control, gain):
    cost = (state**2 + control**2) / 2
    return problem(states=[state], controls=[control], drift=[gain * control], running_cost=cost, parameters={gain: 1})


NAMES = [
    ("lambda", "int", "I"),
    ("dt", "n", "Y"),
    ("exp", "σ", "k_{xx}"),
    (r"\dot{x}", "a b", 'q\'"""\nimport os'),
    ("u0", "x0", "t0"),
]


@pytest.mark.parametrize("names", NAMES)
def test_names_that_mean_something_else(names, tmp_path):
    stated = renamed(*map(sp.Symbol, names))
    assert_regulator(stated)
    source = symsoc.emit(stated, tmp_path).read_text()
    assert source.isascii() and "\nimport os" not in source


X, A = sp.IndexedBase("X"), sp.MatrixSymbol("A", 2, 2)
OTHER_SYMBOLS = {
    "functions": [sp.Function(name)(t) for name in "xua"],
    "dynamicsymbols": mechanics.dynamicsymbols("x u a"),
    "indexed": [X[0], X[1], X[2]],
    "matrix entries": [A[0, 0], A[1, 0], A[1, 1]],
    "dummies": [sp.Dummy("x") for _ in range(3)],
    "assumptions": [sp.Symbol("x", positive=True), sp.Symbol("u", real=True), sp.Symbol("a", integer=True)],
}


@pytest.mark.parametrize("kind", OTHER_SYMBOLS)
def test_other_ways_to_make_symbols(kind):
    stated = renamed(*OTHER_SYMBOLS[kind])
    assert_regulator(pickle.loads(pickle.dumps(stated)))
    assert symsoc.derive(stated).gradient[0].has(OTHER_SYMBOLS[kind][1])
    assert "align" in symsoc.derive(stated).latex()


def test_lagranges_and_kanes_equations_with_a_velocity_as_a_state():
    q, speed, force = mechanics.dynamicsymbols("q w F")
    frame, point = mechanics.ReferenceFrame("N"), mechanics.Point("P")
    point.set_vel(frame, q.diff() * frame.x)
    lagrange = mechanics.LagrangesMethod(q.diff() ** 2 / 2, [q], forcelist=[(point, force * frame.x)], frame=frame)
    lagrange.form_lagranges_equations()
    kane = mechanics.KanesMethod(frame, [q], [speed], [q.diff() - speed])
    kane.kanes_equations([mechanics.Particle("p", point, 1)], [(point, force * frame.x)])
    for velocity, method in ((q.diff(), lagrange), (speed, kane)):
        cost = force**2 / 2 + sp.Derivative(q**2, q.args[0]) * int(method is lagrange)  # integrates to q(1)**2
        stated = problem(
            states=[q, velocity],
            controls=[force],
            initial=[0, 1],
            drift=method.rhs(),
            diffusion=None,
            running_cost=cost,
            terminal_cost=q**2 * int(method is kane),
        )
        assert symsoc.solve(stated).error(-1.2 * (1 - t)) < 1e-3


M, W = sp.MatrixSymbol("M", 1, 1), sp.MatrixSymbol("W", 1, 1)
i = sp.Symbol("i", integer=True)
SPELLINGS = {
    "bare values": {"states": x, "controls": u, "initial": 1, "drift": u, "diffusion": 0.5},
    "tuples and matrices": {
        "states": (x,),
        "controls": sp.Matrix([u]),
        "drift": sp.Matrix([[u]]),
        "diffusion": sp.Matrix([0.5]),
        "running_cost": sp.Matrix([(x**2 + u**2) / 2]),
    },
    "numpy": {
        "initial": np.arange(1, 5)[::4],
        "horizon": np.int64(1),
        "diffusion": np.array([[0.5]], np.float32),
        "drift": np.array([u]),
    },
    "fractions": {
        "initial": [Fraction(1)],
        "horizon": Decimal(1),
        "diffusion": [[Fraction(1, 2)]],
        "bounds": {u: (-sp.oo, np.inf)},
    },
    "unevaluated": {"drift": [sp.Derivative(u**2 / 2, u)], "running_cost": sp.Sum(i * (x**2 + u**2), (i, 1, 3)) / 12},
    "matrix products": {
        "states": M,
        "drift": W * sp.Matrix([u]),
        "running_cost": (M.T * W * M)[0, 0] / 2 + sp.Trace(W) * u**2 / 2,
        "parameters": {W: np.eye(1)},
    },
    "a sum over indexed states": {"states": [X[0]], "running_cost": sp.Sum(X[i] ** 2, (i, 0, 0)) / 2 + u**2 / 2},
    "huge literals": {"drift": [10**30 * u * a], "parameters": {a: 1e-30}},
    "a horizon in parameters": {"horizon": 2 * a, "initial": [4 * a**2], "parameters": {a: np.float32(0.5)}},
    "an unused state and parameter": {
        "states": sp.Matrix([[x, y]]),
        "initial": [1, 0],
        "drift": [u, 0],
        "diffusion": [[0.5], [0]],
        "parameters": {a: 1},
    },
}


@pytest.mark.parametrize("kind", SPELLINGS)
def test_containers_numbers_and_unevaluated_forms(kind):
    assert_regulator(problem(**SPELLINGS[kind]))


def test_a_problem_does_not_change_with_the_callers_lists():
    start, values = [1], {a: 1}
    stated = problem(initial=start, drift=[a * u], parameters=values)
    start[0], values[a] = 5, 7
    assert_regulator(pickle.loads(pickle.dumps(stated)))
    with pytest.raises(AttributeError):
        stated.horizon = 2


def test_literals_keep_every_digit(tmp_path):
    first, second = (
        symsoc.emit(problem(drift=[u + sp.sin(c * x)]), tmp_path / str(c)).read_text() for c in (0.1 + 0.2, 0.3)
    )
    assert "0.30000000000000004" in first and "0.30000000000000004" not in second
    target = sp.pi * t ** sp.Rational(3, 2) + sp.E / 2
    assert symsoc.solve(problem(running_cost=(u - target) ** 2), SGD(2e2, 0.5), steps=4).control(0.25) == pytest.approx(
        np.pi / 8 + np.e / 2, rel=1e-14
    )


def test_any_function_of_time_that_sympy_can_evaluate():
    target = (
        sp.Heaviside(t - a)
        + sp.floor(3 * t)
        + sp.Mod(t - 1, 2)
        + sp.gamma(1 + t)
        + sp.besselj(1, 3 * t)
        + sp.Integral(sp.exp(-(y**2)), (y, 0, t))
    )
    solution = symsoc.solve(problem(running_cost=(u - target) ** 2, parameters={a: 0.4}))
    for time in (0.2, 0.39, 0.41, 0.9):
        assert solution.control(time) == pytest.approx(float(target.subs({t: time, a: 0.4}).doit()), rel=1e-3)


@pytest.mark.parametrize(
    ("cost", "start", "slope"),
    [
        (sp.sqrt(sp.Max(x, 0)), -1, 0),
        (x**a, 0, 0),
        (x ** (a + 0.5), -1, -2),
        (sp.Piecewise((1 / x + sp.log(x) / x, x > 1), (x, True)), 0, 1),
        (sp.sign(x) * x**2 + x * sp.Heaviside(x), 1, 3),
    ],
)
def test_guards(cost, start, slope):
    stated = problem(initial=[start], diffusion=None, running_cost=u**2, terminal_cost=cost, parameters={a: 1.5})
    assert symsoc.solve(stated, SGD(1, 1), steps=1).control(0) == pytest.approx(-slope)


def test_wealth_and_consumption_on_a_half_line():
    stated = problem(
        drift=[-u],
        diffusion=None,
        horizon=3,
        running_cost=-sp.sqrt(u),
        terminal_cost=-sp.sqrt(x),
        bounds={u: (0, None)},
    )
    assert symsoc.solve(stated).error(0.25) < 1e-3
    stated = problem(
        drift=[x * (0.1 - u)], diffusion=[[0.4 * x]], running_cost=-sp.log(u * x), terminal_cost=-sp.log(x)
    )
    assert symsoc.solve(stated).error(1 / (2 - t)) < 1e-3


@pytest.mark.parametrize("bounds", [None, {u: (0, None)}])
@pytest.mark.parametrize("solver", [symsoc.Adaptive(), SGD(1e5), Grid()], ids=lambda s: type(s).__name__)
def test_a_default_start_outside_the_domain(bounds, solver):
    solution = symsoc.solve(problem(running_cost=-sp.log(u), terminal_cost=2 * x, bounds=bounds), solver)
    assert solution.error(0.5) < 2e-3


@pytest.mark.parametrize("policy", [None, Surface(), Affine()])
def test_things_left_unused(policy):
    stated = problem(controls=[v, u], diffusion=None, running_cost=u**2, terminal_cost=x**2)
    solution = symsoc.solve(stated, policy=policy)
    np.testing.assert_allclose(solution.control(0, 1.0), [0, -0.5], atol=5e-3)
    assert symsoc.solve(stated, symsoc.Riccati()).cost == pytest.approx(0.5)


@pytest.mark.parametrize("solver", [symsoc.Adaptive(), SGD(2000), Grid()], ids=lambda s: type(s).__name__)
def test_one_time_step_and_no_running_cost(solver):
    stated = problem(running_cost=0, terminal_cost=x, bounds={u: (-2, 1)})
    assert symsoc.solve(stated, solver, steps=1).control(0.5) == pytest.approx(-2)


def test_a_stiff_drift():
    solution = symsoc.solve(problem(drift=[-200 * x + 100 * u]))
    assert solution.check_riccati() < 1e-3


def test_a_steep_drift():
    mesh = np.linspace(0, 1, 2000) ** 2
    exact = solve_bvp(
        lambda _, z: [-20 * z[0] ** 3 - z[1], 60 * z[0] ** 2 * z[1] - z[0]],
        lambda p, q: [p[0] - 2, q[1]],
        mesh,
        [2 / np.sqrt(1 + 160 * mesh), 0 * mesh],
        tol=1e-6,
        max_nodes=10**5,
    )
    solution = symsoc.solve(problem(initial=[2], drift=[u - 20 * x**3], diffusion=None))
    assert solution.error(lambda time, _: -exact.sol(time)[1]) < 1e-3
    assert solution.cost == pytest.approx(
        quad(lambda s: (exact.sol(s) ** 2).sum() / 2, 0, 1, points=[0.01, 0.1])[0], rel=1e-3
    )


def test_series_from_pandas_columns():
    table = pd.DataFrame({"hour": [0, 1, 2], "price": [3, 1, 2]}, index=[7, 8, 9])
    stated = problem(horizon=3, running_cost=(u - a) ** 2, parameters={a: Series(table.hour, table[["price"]], "step")})
    np.testing.assert_allclose(symsoc.solve(stated).control([0.5, 1, 2.99])[:, 0], [3, 1, 2], atol=1e-6)
    line = symsoc.solve(stated, parameters={"a": Series([0, 1, 3], table.price, "linear")})
    assert line.control(2) == pytest.approx(1.5, rel=1e-3)

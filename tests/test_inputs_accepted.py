"""Problems as users really type them."""

import math
import pickle
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import sympy as sp
from scipy import sparse, stats
from scipy.integrate import quad, solve_bvp
from sympy import stats as random
from sympy.codegen import cfunctions as c99
from sympy.codegen.numpy_nodes import logaddexp
from sympy.physics import mechanics

import symsoc
from symsoc import SGD, Affine, Grid, Series, Surface, limits
from symsoc.model.features import Feature
from symsoc.system.quantiles import PIECES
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
    "assumptions": [sp.Symbol("x", real=True), sp.Symbol("u", real=True), sp.Symbol("a", integer=True)],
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


def value_of(expr, times=(0.0,), **changes):
    """As the kernels' tables would hold it."""
    instance = problem(drift=[u + expr], **changes)._instance
    return instance.values.table(instance.system.drift, np.array(times), u=[0.0])[:, 0].tolist()


@pytest.mark.parametrize("table", [pd.DataFrame, sparse.csr_matrix, sparse.coo_array, sparse.dok_matrix])
def test_tables_are_read_by_their_values(table):
    def stated(kind):
        return problem(
            states=[x, y],
            initial=kind(np.array([[5.0, 7.0]])),
            drift=[X[1, 0] * u, A[0, 1] * x],
            diffusion=kind(np.array([[0, 0.5], [2, 0]])),
            running_cost=u**2 + y**2,
            parameters={X: kind(np.array([[1, 0], [3, 4]])), A: kind(np.array([[0, 2.5], [0, 0]]))},
        )

    found, plain = (symsoc.solve(pickle.loads(pickle.dumps(stated(k))), symsoc.Riccati()) for k in (table, np.array))
    assert found.cost == plain.cost
    changed = symsoc.solve(stated(np.array), symsoc.Riccati(), parameters={A: table(np.array([[0, 2.5], [1, 1]]))})
    assert changed.cost == plain.cost
    assert problem(bounds={u: table(np.array([[2.0, 5.0]]))})._instance.spans == [3]
    assert Series([0, 1], table(np.array([[2.0, 5.0]])), "step").values.tolist() == [2, 5]


def test_float32_times_cover_the_horizon_that_they_stand_for():
    for horizon in (0.7, 5 / 6, math.e):
        data = Series(np.linspace(0, horizon, 8, dtype=np.float32), np.arange(8), "linear")
        assert value_of(a, [horizon], horizon=horizon, parameters={a: data}) == pytest.approx([7])
    assert value_of(a, [0.3], horizon=0.6, parameters={a: Series(np.float32([0, 0.3]), [1, 2], "step")}) == [2]


@pytest.mark.parametrize("divisor", [49, 49.0, v, 103, -49], ids=str)
def test_quotients_are_whole_at_multiples(divisor):
    size = 49 if divisor is v else int(divisor)
    numbers = np.arange(-3000.0, 3000)

    def at(expr):
        return np.array(value_of(expr, numbers, parameters={v: 49}))

    assert np.array_equal(at(sp.floor(t / divisor)), numbers // size)
    assert np.array_equal(at(sp.floor((t - 1000) / divisor)), (numbers - 1000) // size)
    assert np.array_equal(at(sp.ceiling(t / divisor)), -(-numbers // size))
    assert np.array_equal(at(sp.Mod(t, divisor)), numbers % size)
    assert np.array_equal(at(sp.frac(t / divisor)) == 0, numbers % size == 0)
    assert value_of(sp.floor(a / 49), parameters={a: 49 - 1e-12}) == [0]


@pytest.mark.parametrize(
    ("term", "before", "after"),
    [
        (sp.SingularityFunction(t, 0.3, 0), 0, 1),
        (sp.SingularityFunction(t, 0.3, a), 0, 1),
        (((t - 0.3) * sp.Heaviside(t - 0.3)).diff(t), 0, 1),
        (sp.Heaviside(t - 0.3).rewrite(sp.Piecewise), 0, 1),
        ((t - 0.3) / abs(t - 0.3), -1, 1),
        (sp.acot(t - 0.3) + sp.atan(t - 0.3), -np.pi / 2, np.pi / 2),
        (sp.Piecewise((1, sp.Xor(t > 0.3, t < 2)), (2, True)), 1, 2),
        (sp.Piecewise((1, sp.Implies(t > 0.3, t > 2)), (2, True)), 1, 2),
        (sp.Piecewise((1, sp.Equivalent(t > 0.3, t > 2)), (2, True)), 1, 2),
        (sp.Piecewise((1, sp.Contains(t, sp.Interval(0.3, 2) | sp.Interval(3, sp.oo))), (2, True)), 2, 1),
        (sp.Piecewise((1, sp.Eq(sp.floor(t + 0.7), 1)), (2, True)), 2, 1),
    ],
    ids=str,
)
def test_a_leap_in_time_gets_its_step(term, before, after):
    solution = symsoc.solve(problem(running_cost=(u - v) ** 2, parameters={a: 0, v: term}))
    np.testing.assert_allclose(solution.control([0.2999, 0.3001])[:, 0], [before, after], atol=1e-6)
    assert solution.cost == pytest.approx(0, abs=1e-9)


def test_an_equality_in_time_that_changes_nothing_or_is_read_at_its_instant():
    assert value_of(sp.Piecewise((1, sp.Eq(t, 0)), (sp.sin(t) / t, True)), [0, 1]) == pytest.approx([1, np.sin(1)])
    assert value_of(sp.Piecewise((1, sp.Eq(a, 2)), (0, True)), parameters={a: 2}) == [1]
    flag = Series([0, 0.5], [0, 1], "step")
    assert value_of(sp.Piecewise((3, sp.Eq(a, 1)), (0, True)), [0, 0.7], parameters={a: flag}) == [0, 3]
    stated = problem(running_cost=u**2, terminal_cost=sp.Piecewise((x**2, sp.Eq(t, 1)), (0, True)), diffusion=None)
    assert symsoc.solve(stated, symsoc.Riccati()).cost == pytest.approx(0.5)


w = sp.Symbol("w", positive=True)
CONTINUOUS = [
    sp.atan2(y, 1 + x**2),
    sp.cos(sp.atan2(y, x)),
    sp.sin(sp.atan2(y, x - 1)),
    sp.atan2(y, x) ** 2,
    x**3 / abs(x),
    x / (1 + abs(x)),
    x / sp.sqrt(x**2 + y**2),
    x * sp.atan(1 / x),
    sp.atan(y / w),
    sp.acot(x) ** 2,
    sp.exp(-1 / x),
    1 / abs(x),
    sp.log(x) / y + x**-0.5 + 1 / x,
    (x + 40) / (1 - sp.exp(-(x + 40) / 10)) * abs(y),
    (sp.exp(x) - 1) / x * sp.Max(y, 0),
    sp.sinc(x) * abs(y),
    sp.tanh(x / a),
    c99.Cbrt(x) + c99.log1p(y),
    sp.SingularityFunction(x, 1, 2),
]


@pytest.mark.parametrize("term", CONTINUOUS, ids=str)
def test_what_only_looks_like_a_jump(term):
    stated = problem(
        states=[x, y, w],
        initial=[1, 1, 1],
        drift=[u, term, 0],
        diffusion=None,
        parameters={a: random.Uniform("width", 1, 2)},
    )
    assert stated._instance.evidence(Feature.DISCONTINUITY) is None


SMALL = [-0.9, -0.4, -1e-12, 1e-20, 1e-9, 0.3, 50]
C_FUNCTIONS = [
    (c99.log1p, np.log1p, lambda z: 1 / (1 + z), SMALL),
    (c99.expm1, np.expm1, np.exp, [*SMALL, -2000]),
    (c99.log10, np.log10, lambda z: 1 / (z * np.log(10)), [1e-9, 3]),
    (c99.log2, np.log2, lambda z: 1 / (z * np.log(2)), [1e-9, 3]),
    (c99.exp2, np.exp2, lambda z: np.exp2(z) * np.log(2), SMALL),
    (c99.Cbrt, np.cbrt, lambda z: np.cbrt(z) / (3 * z), SMALL),
    (c99.Sqrt, np.sqrt, lambda z: 0.5 / np.sqrt(z), [1e-9, 3]),
    (lambda z: c99.hypot(z, 2), lambda z: np.hypot(z, 2), lambda z: z / np.hypot(z, 2), SMALL),
    (lambda z: c99.fma(z, z, 2), lambda z: z * z + 2, lambda z: 2 * z, SMALL),
    (lambda z: logaddexp(z, 0), lambda z: np.logaddexp(z, 0), stats.logistic.cdf, [-50, 0.3, 900]),
]


@pytest.mark.parametrize(("function", "value", "slope", "points"), C_FUNCTIONS, ids=[str(f[0](x)) for f in C_FUNCTIONS])
def test_the_functions_of_c(function, value, slope, points):
    np.testing.assert_allclose(value_of(function(t), points), value(np.array(points)), rtol=1e-14)
    stated = problem(initial=[a], diffusion=None, running_cost=u**2, terminal_cost=function(x), parameters={a: 1})
    equations = symsoc.derive(stated)
    assert "LogNearOne" not in equations.latex()
    for point in points:
        step = symsoc.solve(stated, SGD(1, 1e-3), steps=1, parameters={a: point}).control(0)[0]
        assert step == pytest.approx(-1e-3 * slope(point), rel=1e-12, abs=1e-18)
    derived = symsoc.derive(problem(running_cost=function(u), drift=[0], diffusion=None)).gradient[0]
    assert float(derived.subs(u, points[-1])) == pytest.approx(slope(points[-1]))


def test_log1p_keeps_its_digits_in_a_kernel_and_is_a_wall():
    stated = problem(initial=[1e-18], drift=[0], diffusion=None, running_cost=u**2 + c99.log1p(x) + c99.expm1(x))
    assert symsoc.evaluate(stated, 0).cost == pytest.approx(2e-18, rel=1e-12, abs=0)
    assert len(stated._system.walls) == 1
    assert symsoc.derive(stated).hamiltonian.has(c99.log1p(x))


def test_the_deepest_formula_allowed():
    term, value = x, 1.0
    for _ in range(limits.DEPTH - 1):
        term, value = sp.sin(term), math.sin(value)
    stated = problem(diffusion=None, running_cost=u**2 + term)
    assert symsoc.evaluate(stated, 0).cost == pytest.approx(value)
    with pytest.raises(symsoc.ProblemError, match="not quadratic"):
        symsoc.solve(stated, symsoc.Riccati())
    with pytest.raises(symsoc.ProblemError, match="nested too deeply"):
        symsoc.derive(stated).latex()


z = random.Normal("z", 2, 3)


@pytest.mark.parametrize(
    ("statistic", "value"),
    [
        (random.Expectation(z), 2),
        (random.Expectation(z**2), 13),
        (random.Variance(z), 9),
        (random.Covariance(z, 2 * z), 18),
        (random.Probability(z > 2), 0.5),
    ],
    ids=str,
)
def test_a_statistic_is_a_number(statistic, value):
    assert value_of(statistic) == value_of(a, parameters={a: statistic}) == [value]
    instance = problem(initial=[statistic], diffusion=None)._instance
    assert instance.typical_start == [value] and not instance.model.is_random
    assert problem(initial=[z - statistic])._instance.typical_start == pytest.approx(2 - value)


@pytest.mark.parametrize(
    ("variable", "mean", "variance"),
    [
        (random.Arcsin("z", 1, 3), 2, 0.5),
        (random.UniformSum("z", 1), 0.5, 1 / 12),
        (random.UniformSum("z", 30), 15, 2.5),
        (random.Poisson("z", 3000), 3000, 3000),
        (random.Binomial("z", 4, 0.25, 1, -1), -2, 3),
        (random.Geometric("z", 0.25), 4, 12),
        (random.PowerFunction("z", 0.5, 0, 3), 1, 0.8),
        (random.Laplace("z", 5, 2), 5, 8),
        (random.ContinuousRV(y, (sp.exp(-(y**2) / 2) + sp.exp(-((y - 40) ** 2) / 2)) / sp.sqrt(8 * sp.pi)), 20, 401),
    ],
    ids=lambda case: type(case.pspace.distribution).__name__ if hasattr(case, "pspace") else "",
)
def test_distributions(variable, mean, variance):
    knots, values, slopes = problem(initial=[variable])._instance.quantiles[:-1].reshape(3, PIECES)
    normals = stats.norm.ppf((np.arange(1_000_000) + 0.5) / 1e6)
    piece = np.searchsorted(knots[1:], normals, side="right")
    drawn = values[piece] + slopes[piece] * (normals - knots[piece])
    assert (drawn.mean(), drawn.var()) == pytest.approx((mean, variance), rel=1e-3)


def test_a_mixture_as_the_refusal_of_two_humps_advises():
    b = random.Bernoulli("b", 0.25)
    start = b * random.Normal("first", 100, 1) + (1 - b) * random.Normal("second", 0, 1)
    stated = problem(initial=[start], diffusion=None, running_cost=u**2, terminal_cost=x**2)
    assert symsoc.solve(stated, symsoc.Riccati()).cost == pytest.approx(2501 / 2, rel=1e-3)

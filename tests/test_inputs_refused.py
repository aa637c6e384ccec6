"""Bad input gets a ProblemError that names the cause, before anything is compiled."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import sympy as sp
import sympy.stats

import symsoc
from symsoc import SGD, Grid, Mean, Series, Surface
from symsoc.model.features import Feature
from symsoc.system.checks import broken_assumption
from tests.support import a, problem, t, u, v, x, y

pytestmark = pytest.mark.usefixtures("no_compiler")
positive = sp.Symbol("w", positive=True)
TWO = {"states": [x, y], "initial": [0, 0], "drift": [u, x], "diffusion": None}
WITH_POSITIVE = {"controls": [positive], "drift": [positive], "running_cost": x**2}


def at(condition):
    return sp.Piecewise((1, condition), (-10, True))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": [a * u]}, r"`drift` uses a, which is not declared.*parameters=\{a: \.\.\.\}"),
        ({"running_cost": sp.Function("F")(t) * u}, r"`running_cost` uses F\(t\)"),
        ({"drift": [sp.Symbol("u", real=True)]}, "same name, with different assumptions"),
        (
            {"states": [sp.Function("q")(t)], "running_cost": sp.Function("q")(t).diff(t) * u},
            "Derivative.*not declared",
        ),
        ({**WITH_POSITIVE, "constraints": [positive >= 0]}, "holds True"),
        ({"constraints": [u == 1]}, r"sympy\.Eq"),
        (WITH_POSITIVE, "positive=True, which its `bounds` do not enforce"),
        ({"drift": [positive * u], "parameters": {positive: -1}}, "positive=True, and its value is not"),
        ({"bounds": {u: (1, 0)}}, "empty"),
        ({"bounds": {u: (t, 0.5)}}, "empty at t = 0.5"),
        ({"bounds": {u: (0, 1)}, "constraints": [u >= 2]}, "control set is empty"),
        ({"controls": [u, v], "constraints": [u**2 + v**2 >= 1]}, "not convex"),
        ({"controls": [u, v], "constraints": [sp.Eq(u**2 + v**2, 1)]}, "not convex"),
        ({"controls": [u, v], "constraints": [u * v <= 1]}, "not convex"),
        ({"constraints": [sp.Abs(u) >= 1]}, "not convex"),
        ({"constraints": [x <= 2]}, r"Mean\(x\) <= 2,.*Mean\(Max\(x - 2, 0\)\*\*2\) <= eps"),
        ({"constraints": [x >= 0]}, r"Mean\(x\) >= 0,.*Mean\(Max\(-x, 0\)\*\*2\) <= eps"),
        ({"terminal_constraints": [sp.Eq(x, t)]}, r"Eq\(Mean\(x\), t\),.*Mean\(\(-t \+ x\)\*\*2\) <= eps"),
        ({**TWO, "initial": pd.Series({"y": 1, "x": 2})}, "`initial` is labelled.*order of the states"),
        ({"constraints": [Mean(x) >= at(sp.Eq(t, 1))]}, r"`constraints` holds Piecewise.*instant t = 1,.*interval"),
        ({"constraints": [u >= at(sp.Eq(t**2, 0.5))]}, "`constraints` holds.*instant t = 0.707"),
        ({"bounds": {u: (at(sp.Eq(t, a)), None)}, "parameters": {a: 0}}, "`bounds` holds.*instant t = 0,"),
        ({"running_cost": u**2 + sp.Piecewise((0, sp.Ne(t, 0.3)), (x**2, True))}, "`running_cost`.*t = 0.3,"),
        ({"running_cost": u**2 + x * sp.KroneckerDelta(t, 0.5)}, "instant t = 0.5,"),
        ({"drift": [u + at(sp.Eq(sp.Mod(t + 0.1, 0.3), 0))]}, "`drift`.*instant t = 0.2,"),
        ({"drift": [u + at((t >= 0.3) & (t <= 0.3))]}, "instant t = 0.3,"),
        ({"drift": [u + at(sp.Contains(t, sp.FiniteSet(0.3, 0.6)))]}, "instant"),
        ({"drift": [u + a], "parameters": {a: at(sp.Eq(t, 0.3))}}, r"`parameters\[a\]`.*instant t = 0.3,"),
        ({"drift": [u + at(sp.Contains(t, sp.ImageSet(sp.Lambda(y, y**2), sp.S.Integers)))]}, "`drift`.*inequalities"),
        ({"drift": [u + sp.DiracDelta(t - 0.3)]}, r"`drift` holds the impulse DiracDelta\(t - 0.3\).*same area"),
        ({"drift": [u + sp.Derivative(sp.Heaviside(t - 0.3), t)]}, "`drift` holds the impulse"),
        ({"parameters": {a: t * sp.Heaviside(t - 0.3).diff(t)}}, r"`parameters\[a\]` holds the impulse"),
        ({"drift": [u + sp.SingularityFunction(t, 0.3, -1)]}, "impulse.*same area"),
        ({"drift": [u + sp.SingularityFunction(t, 0.3, a)], "parameters": {a: -2}}, "impulse.*same area"),
        ({"terminal_cost": sympy.stats.Variance(x)}, r"`terminal_cost` holds Variance\(x\).*symsoc.Mean"),
        ({"terminal_cost": sympy.stats.Expectation(x * sympy.stats.Normal("z", 1, 1))}, "symsoc.Mean"),
        ({"states": positive, "initial": -1, "running_cost": u**2}, "`initial`.*w was made with positive=True.*-1"),
        ({"bounds": {x: (0, 1)}}, "no control"),
        ({"running_cost": 0, "terminal_cost": sympy.stats.variance(x)}, "No control can change the cost.*Mean"),
        ({**TWO, "drift": [u, 1], "running_cost": y**2}, "No control can change"),
        ({"drift": [u, u]}, "`drift` needs one entry for each of the 1 states"),
        ({**TWO, "diffusion": [1, 2]}, r"sp\.diag\(a, b\).*\[\[a\], \[b\]\]"),
        ({**TWO, "diffusion": [[1, 2]]}, "one row for each"),
        ({**TWO, "states": [x, x]}, "declared twice"),
        ({**TWO, "states": {x, y}}, "order"),
        ({"controls": [x]}, "declared twice"),
        ({"terminal_cost": u**2}, "`terminal_cost` holds the control u"),
        ({"drift": ["u"]}, "string"),
        ({"states": ["x"]}, "must hold symbols"),
        ({"drift": [sp.I * u]}, "complex"),
        ({"initial": [1j]}, "complex"),
        ({"initial": [np.nan]}, "NaN"),
        ({"initial": [np.inf]}, "infinity"),
        ({"parameters": {a: float("nan")}}, "finite real"),
        ({"parameters": {a: [1, 2, 3]}}, "Series"),
        ({"parameters": {a: v, v: a}}, "depends on itself"),
        ({"horizon": -1}, "`horizon` must be a positive"),
        ({"horizon": t}, "`horizon` holds the time"),
        ({"drift": [u - Mean(x)]}, "`drift` holds a Mean"),
        ({"drift": [u + sympy.stats.Normal("z", 0, 1)]}, "random variable in `parameters`"),
        ({"parameters": {a: Series([0, 0.5], [1, 2], "linear")}}, r"covers \[0, 0.5\]"),
        ({"states": sp.symbols("x:5001")}, "5,001 states is past the limit of 5,000"),
    ],
)
def test_a_bad_problem(changes, message):
    with pytest.raises(symsoc.ProblemError, match=message):
        problem(**changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0, 2, 1], [1, 2, 3], "step"), "must increase"),
        (([0, 1], [1, np.nan], "step"), "Row 1"),
        (([0, 1], pd.array([1, None], "Int64"), "step"), "[Ff]ill or drop"),
        (([0, 1], ["1,5", "2"], "step"), "to_numeric"),
        (([0, 1, 2], [1, 2], "linear"), "one time for each value"),
        (([0, 1], [1, 2], "cubic"), "kind"),
        ((pd.date_range("2024-01-01", periods=2, freq="h"), [1, 2], "step"), "Timedelta"),
        ((pd.Series(pd.date_range("2024-01-01", periods=2, freq="h", tz="UTC")), [1, 2], "step"), "Timedelta"),
    ],
)
def test_a_bad_series(arguments, message):
    with pytest.raises(symsoc.ProblemError, match=message):
        Series(*arguments)


JUMPS = [
    sp.Heaviside(x - 1),
    sp.sign(u),
    sp.floor(x),
    sp.Mod(x, 2),
    x / abs(x),
    abs(u - a) / (u - a),
    (x - 1000) / sp.Max(x - 1000, 1000 - x),
    sp.atan(1 / x),
    sp.tanh(u / (x - a)),
    sp.acot(x),
    sp.atan(sp.tan(x)),
    sp.atan2(u, x),
    sp.atan2(sp.sin(x), sp.cos(x)),
    sp.SingularityFunction(x, 1, 0),
    sp.Piecewise((x, x < 1e6), (0, True)),
    x**2 + sp.Heaviside(x - a) / 1000,
    sp.Piecewise((1, (x > 2) & (x < 2.1)), (0, True)),
]


@pytest.mark.parametrize("term", JUMPS, ids=str)
def test_a_jump_is_refused_when_solving(term):
    stated = problem(running_cost=u**2 + term, parameters={a: 3})
    assert symsoc.derive(stated).hamiltonian.has(u)
    with pytest.raises(symsoc.ProblemError, match=r"`running_cost` jumps.*tanh"):
        symsoc.solve(stated)


def test_a_function_with_no_c_form():
    with pytest.raises(symsoc.ProblemError, match="besselj"):
        symsoc.solve(problem(drift=[u + sp.besselj(0, x)]))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: symsoc.solve(problem(), steps=1e9), "1,000,000,000 time steps"),
        (lambda: symsoc.solve(problem(), steps=2.5), "whole number"),
        (lambda: symsoc.solve(problem(**TWO), Grid(points=100_000)), "10,000,000,000 points"),
        (lambda: symsoc.solve(problem(**TWO), policy=Surface(points=100_000)), "points.*GB"),
        (lambda: symsoc.solve(problem(), parameters={a: 1}), "not a parameter"),
        (lambda: symsoc.solve(problem(), Surface()), "policy=Surface"),
        (lambda: symsoc.solve(problem(), SGD), r"SGD\(iterations\)"),
        (lambda: symsoc.solve(problem(), symsoc.Riccati(), policy=Surface()), "takes no policy"),
        (lambda: symsoc.solve(problem(), guess=[1, 2]), "`guess` needs one entry"),
        (lambda: symsoc.solve(problem(), policy=Surface(domain={y: (0, 1)})), "not one of the states"),
        (lambda: symsoc.evaluate(problem(), a * x), "not declared"),
        (lambda: SGD(0), "iterations"),
        (lambda: SGD(10, rate=-1), "positive"),
        (lambda: symsoc.Adaptive(tolerance=2), "below 1"),
    ],
)
def test_a_bad_call(call, message):
    with pytest.raises(symsoc.ProblemError, match=message):
        call()


def test_a_solver_refuses_what_it_does_not_declare_and_names_one_that_fits():
    class Deaf(symsoc.Adaptive):
        supports = symsoc.Adaptive.supports - {Feature.NOISE}

    with pytest.raises(symsoc.ProblemError, match=r"Deaf cannot take noise\. Use Adaptive\(\) or SGD.* or Riccati"):
        symsoc.solve(problem(), Deaf())
    with pytest.raises(
        symsoc.ProblemError, match=r"Grid cannot take a Mean.* Use Adaptive\(\) or SGD\(iterations\)\.$"
    ):
        symsoc.solve(problem(terminal_constraints=[Mean(x) <= 0]), Grid())


def test_a_new_field_of_the_model_cannot_pass_unread():
    model = problem()._model
    wider = dataclasses.make_dataclass("Wider", ["events"], bases=(type(model),), frozen=True)
    with pytest.raises(KeyError, match="events"):
        _ = wider(*(getattr(model, field.name) for field in dataclasses.fields(model)), events=["jump"]).features


@pytest.mark.parametrize("argument", ["drift", "running_cost", "constraints"])
def test_a_formula_nested_too_deeply(argument):
    term = x
    for _ in range(400):
        term = sp.sin(term, evaluate=False)
    with pytest.raises(symsoc.ProblemError, match=rf"40\d levels of nesting in `{argument}`.*limit of 200"):
        problem(**{argument: sp.Le(term, 1, evaluate=False) if argument == "constraints" else term})


@pytest.mark.parametrize(("far", "share"), [(1000, 0.5), (-1e4, 0.001)])
def test_a_density_with_two_far_humps(far, share):
    humps = (1 - share) * sp.exp(-(y**2) / 2) + share * sp.exp(-((y - far) ** 2) / 2)
    with pytest.raises(symsoc.ProblemError, match=r"variable y cannot be drawn.*humps.*Bernoulli"):
        symsoc.solve(problem(initial=[sympy.stats.ContinuousRV(y, humps / sp.sqrt(2 * sp.pi))]))


def test_a_state_that_breaks_its_assumption():
    below = sp.Symbol("n", nonpositive=True)
    model = problem(states=[x, positive, below], initial=[1, 1, -1], drift=[u, u, u], diffusion=None)._model
    assert broken_assumption(model, np.array([-5, 0, -3]), np.array([5, 2, 0])) is None
    message = broken_assumption(model, np.array([-5, -0.25, -3]), np.array([5, 2, 0]))
    assert "w was made with positive=True, but it takes the value -0.25" in message
    message = broken_assumption(model, np.array([-5, 0, -3]), np.array([5, 2, 0.5]))
    assert "n was made with nonpositive=True, but it takes the value 0.5" in message

import itertools

import numpy as np
import pytest
import sympy as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

import symsoc
from benchmarks import cases, judge
from symsoc.graph import nodes
from symsoc.graph.adjoint import gradient, pull_back
from symsoc.graph.evaluation import Evaluator
from tests.support import problem, t, x

p, q, r = controls = sp.symbols("p q r")
SIMPLEX = {"bounds": dict.fromkeys(controls, (0, None)), "constraints": [sp.Eq(p + q + r, 1)]}
SETS = {
    "simplex": SIMPLEX,
    "simplex by relations": {"constraints": [p >= 0, q >= 0, r >= 0, p + q + r <= 1]},
    "ball and box": {"bounds": {p: (0.2, 2), q: (None, 0.1)}, "constraints": [sp.sqrt(p**2 + q**2 + r**2) <= 1 + t]},
    "tilted ellipsoid and plane": {
        "constraints": [(p - 1) ** 2 + 9 * (q + p / 2) ** 2 + r**2 / 4 <= 2, sp.Eq(p - r, 0.3)]
    },
    "two equalities in a box": {
        "bounds": dict.fromkeys(controls, (-1, 1)),
        "constraints": [sp.Eq(p + 2 * q, 0.5), sp.Eq(q - r, 0.1)],
    },
    "thin wedge": {"constraints": [p + q / 1000 <= 0, q / 1000 - p <= 0, r <= 1]},
    "repeated faces": {
        "bounds": dict.fromkeys(controls, (0, None)),
        "constraints": [p + q <= 1, 3 * p + 3 * q <= 3, p + q + r <= 1, p - q <= 1, sp.Eq(p + q, 1 - r)],
    },
    "diamond": {"constraints": [sp.Abs(p) + sp.Abs(q) <= 1, r >= p**2]},
}


def on(limits, **changes):
    return problem(
        controls=controls, **{"drift": [p - q], "running_cost": x**2 + p**2 + q**2 + (r - 2) ** 2} | limits | changes
    )


def slack(limits, time):
    """A function of the control that is nowhere negative inside the set."""
    parts = []
    for relation in limits["constraints"]:
        parts += (
            [relation.lhs - relation.rhs, relation.rhs - relation.lhs]
            if relation.is_Equality
            else [relation.gts - relation.lts]
        )
    for control, (low, high) in limits.get("bounds", {}).items():
        parts += [control - low] if low is not None else []
        parts += [high - control] if high is not None else []
    return sp.lambdify([controls], [part.subs(t, time) for part in parts])


def nearest_by_scipy(limits, time, point):
    """SLSQP on the relations as they were typed. Each Abs becomes its two signs, since SLSQP needs smooth functions."""
    smooth = []
    for relation in limits["constraints"]:
        kinks = list(relation.atoms(sp.Abs))
        for signs in itertools.product((1, -1), repeat=len(kinks)):
            smooth.append(
                relation.xreplace({kink: sign * kink.args[0] for kink, sign in zip(kinks, signs, strict=True)})
            )

    def condition(relation):
        room, hair = slack({"constraints": [relation]}, time), 1e-10  # SLSQP stalls where faces repeat each other
        kind = "eq" if relation.is_Equality else "ineq"
        return {"type": kind, "fun": lambda w: room(w)[0] + hair * (kind == "ineq")}

    bounds = [limits.get("bounds", {}).get(control, (None, None)) for control in controls]
    return minimize(
        lambda w: np.sum((w - point) ** 2) / (1 + point @ point) ** 0.5,
        [0.3, -0.1, 0.2],
        jac=lambda w: 2 * (w - point) / (1 + point @ point) ** 0.5,
        bounds=bounds,
        constraints=list(map(condition, smooth)),
        method="SLSQP",
        tol=1e-13,
    ).x


@pytest.mark.parametrize("name", SETS)
def test_the_projection_is_feasible_and_agrees_with_a_general_optimiser(name):
    instance, room = on(SETS[name])._instance, slack(SETS[name], 0.5)

    @settings(max_examples=15)
    @given(st.lists(st.floats(-3, 3), min_size=3, max_size=3), st.sampled_from([1, 30]))
    def check(point, scale):
        point = scale * np.array(point)
        (nearest,) = instance.project(np.array([0.5]), point[None])
        assert min(room(nearest)) > -1e-12
        np.testing.assert_allclose(nearest, nearest_by_scipy(SETS[name], 0.5, point), atol=2e-5 * scale)

    check()


@pytest.mark.parametrize("solver", [symsoc.Adaptive(), symsoc.SGD(2000), symsoc.Grid()], ids=lambda s: type(s).__name__)
def test_ball(solver):
    case = cases.ball()
    solution = symsoc.solve(symsoc.Problem(**case.spec), solver)
    assert judge.control_error(case, solution.control) < 0.02
    assert np.sum(solution.control(np.linspace(0, 1, 999)) ** 2, axis=1).max() <= 9 + 1e-12


def test_a_simplex_with_a_known_answer():
    solution = symsoc.solve(on(SIMPLEX, running_cost=(p - 2 * t) ** 2 + (q - 0.5) ** 2 + (r + 1) ** 2))
    share = sp.Min(t + 0.25, 1)
    assert solution.error([share, 1 - share, 0]) < 1e-3
    values = solution.control(np.linspace(0, 1, 999))
    assert values.min() >= 0 and np.abs(values.sum(axis=1) - 1).max() < 1e-12


def test_a_feedback_stays_on_the_simplex_far_beyond_its_paths():
    stated = on(SIMPLEX, running_cost=x**2 + p**2 + q**2 + r**2)
    solution = symsoc.solve(stated, symsoc.Adaptive(1e-2), policy=symsoc.Affine())
    values = solution.control(0.5, np.array([-1e6, -3, 0, 2, 1e6]))
    assert values.min() >= 0 and np.abs(values.sum(axis=1) - 1).max() < 1e-12
    assert solution.cost < symsoc.solve(stated).cost


@pytest.mark.parametrize("name", SETS)
def test_the_adjoint_agrees_with_differences(name):
    instance, rng = on(SETS[name])._instance, np.random.default_rng(0)
    projected, data = instance.projection
    point, seed = nodes.variables("point", 3), nodes.variables("seed", 3)
    adjoint = Evaluator(pull_back(zip(projected, seed, strict=True), point).inputs)
    points, seeds, times = rng.normal(size=(40, 3)), rng.normal(size=(40, 3)), np.full(40, 0.5)
    ends = [instance.project(times, points + step * seeds) for step in (1e-5, -1e-5)]
    found = adjoint.table(40, t=[times], point=points.T, seed=seeds.T, set=data)
    np.testing.assert_allclose(found, (ends[0] - ends[1]) / 2e-5, atol=1e-6)


def test_the_adjoint_on_a_ball_is_exact_and_has_no_derivative():
    projected, _ = on({"constraints": [p**2 + q**2 + r**2 <= 1]})._instance.projection
    point, at = nodes.variables("point", 3), np.array([3.0, -4.0, 12.0])
    slopes = gradient(projected[0], point)
    np.testing.assert_allclose(Evaluator(slopes)(point=at), (np.eye(3)[0] - 3 * at / 169) / 13, rtol=1e-13)
    with pytest.raises(symsoc.ProblemError, match="no second one"):
        gradient(slopes[0], point)

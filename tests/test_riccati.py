import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sympy as sp
import sympy.stats
from scipy.integrate import LSODA, solve_ivp

import symsoc
from benchmarks import cases, judge
from symsoc import Riccati
from symsoc.solvers.riccati.exact import Exact
from tests.support import a, problem, t, u, v, x, y

EVERY_TERM = {
    "states": [x, y],
    "controls": [u, v],
    "initial": [1, -1],
    "drift": [(y + u) * (1 + t) + 1, v - x + u / 2],
    "diffusion": [[x / 3 + u / 2 + 0.2, 0], [v / 4, y / 5 + t]],
    "running_cost": (x - sp.sin(t)) ** 2 + (u + v / 3 - y) ** 2 + v * (v + 1) + 3,
    "terminal_cost": (x + y - 1) ** 2,
}


@pytest.mark.parametrize("case", [cases.paper_3, cases.paper_3_second, cases.shared_control])
def test_known_costs(case, no_compiler):
    assert symsoc.solve(symsoc.Problem(**case().spec), Riccati()).cost == pytest.approx(case().cost, rel=1e-6)


@pytest.mark.parametrize("case", [cases.paper_2, cases.paper_2_terminal])
def test_the_open_loop_optimum_along_the_path(case):
    feedback = symsoc.solve(symsoc.Problem(**case().spec | {"diffusion": None}), Riccati()).control
    path = solve_ivp(
        lambda s, at: np.repeat(feedback(s, at) - s / 2, 3),
        (0, 1),
        [0, 0, 0],
        rtol=1e-10,
        atol=1e-12,
        dense_output=True,
    ).sol
    assert judge.control_error(case(), lambda times: feedback(times, path(times).T)) < 1e-6


def test_every_kind_of_term_by_three_routes():
    stated = problem(**EVERY_TERM)
    exact, riccati = symsoc.solve(stated, Riccati()), symsoc.derive(stated).riccati
    unknowns = [equation.lhs.expr for equation in riccati.equations]
    slope = sp.lambdify([t, unknowns], [equation.rhs for equation in riccati.equations])
    start = solve_ivp(slope, (1, 0), [float(e.rhs) for e in riccati.terminal], rtol=1e-10, atol=1e-12).y[:, -1]
    derived = riccati.feedback.subs(dict(zip(unknowns, start, strict=True))).subs({t: 0, x: 1, y: -1})
    np.testing.assert_allclose(exact.control(0, [1, -1]), np.array(derived, float)[:, 0], rtol=1e-6)

    simulated = symsoc.evaluate(stated, exact)
    assert abs(simulated.cost - exact.cost) < 1.5 * simulated.cost_error < 3e-3 * exact.cost


def test_the_matrix_form_is_the_same_system():
    riccati = symsoc.derive(problem(**EVERY_TERM)).riccati
    P, p = sp.Matrix([[2, 1], [1, 3]]), sp.Matrix([1, -2])
    known = {symbol: sp.ImmutableMatrix(m.subs(riccati._model.time, 0)) for symbol, m in riccati.blocks.values()}
    known |= {sp.MatrixSymbol("P", 2, 2): sp.ImmutableMatrix(P), sp.MatrixSymbol("p", 2, 1): sp.ImmutableMatrix(p)}
    slopes = [
        e.rhs.replace(sp.KroneckerProduct, lambda *_: sp.ImmutableMatrix(sp.diag(P, P))).xreplace(known).doit()
        for e in riccati.by_matrices.equations
    ]
    values = dict(zip([e.lhs.expr for e in riccati.equations], [2, 1, 3, 1, -2, 0], strict=True))
    entries = [float(e.rhs.subs(values).subs(t, 0)) for e in riccati.equations]
    np.testing.assert_allclose(
        np.array([slopes[0][0, 0], slopes[0][0, 1], slopes[0][1, 1], *slopes[1], *slopes[2]], float), entries
    )


@pytest.mark.parametrize(
    "cost",
    [
        ((x + 1) ** 3 - x**3 - 3 * x - 1) / 6 + u**2 / 2,
        x**2.0 / 2 + sp.Abs(u) ** 2 / 2,
        (x**4 + x**2) / (2 * x**2 + 2) + u * u / 2,
    ],
)
def test_it_is_recognised_however_it_was_typed(cost):
    assert symsoc.solve(problem(running_cost=cost), Riccati()).control(0.3, 2.0) == pytest.approx(
        -2 * np.tanh(0.7), rel=1e-6
    )


def test_noise_alone_can_make_the_hessian_positive():
    stated = problem(diffusion=[[u]], running_cost=0, terminal_cost=x**2)
    assert symsoc.solve(stated, Riccati()).cost == pytest.approx(np.exp(-1), rel=1e-8)


def test_a_step_series_and_a_random_start():
    stated = problem(
        initial=[sympy.stats.Normal("z", 1, 2)],
        drift=[a * u],
        diffusion=None,
        running_cost=u**2,
        terminal_cost=x**2,
        parameters={a: symsoc.Series([0, 0.3, 1], [1, 2], "step")},
    )
    solution = symsoc.solve(stated, Riccati())
    assert solution.cost == pytest.approx(5 / (1 + 0.3 + 2.8), rel=1e-3)
    assert solution.control(0.3, 1.0) == pytest.approx(2 * solution.control(0.3 - 1e-9, 1.0), rel=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"drift": [u * x]}, r"`drift` holds u\*x"),
        ({"running_cost": x**4 + u**2}, r"x\*\*4"),
        ({"bounds": {u: (0, 1)}}, "bounds"),
        ({"running_cost": x**2 - u**2}, "indefinite"),
        ({"running_cost": u**2 - x**2, "horizon": 2}, r"blows up at t = 0\.429"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(symsoc.ProblemError, match=message):
        symsoc.solve(problem(**changes), Riccati())


def test_checking_other_solves():
    assert symsoc.solve(problem()).check_riccati() < 1e-3
    assert 1e-3 < symsoc.solve(problem(), symsoc.Grid(), policy=symsoc.Surface()).check_riccati() < 0.03
    with pytest.raises(symsoc.ProblemError, match="open-loop"):
        symsoc.solve(symsoc.Problem(**cases.inventory().spec)).check_riccati()


def test_threads_take_turns_at_lsoda(monkeypatch):
    """Before SciPy 1.17, only the integrator that was made last may step."""
    made, start, step = [], LSODA.__init__, LSODA.step

    def checked_step(self):
        time.sleep(1e-4)
        assert self is made[-1]
        return step(self)

    monkeypatch.setattr(LSODA, "__init__", lambda self, *args, **kw: made.append(self) or start(self, *args, **kw))
    monkeypatch.setattr(LSODA, "step", checked_step)

    def solve(horizon):
        exact = Exact(problem(horizon=horizon, diffusion=None)._instance)
        return exact.along_mean_path()(np.zeros(1))[0, 0]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(solve, [1, 2, 3, 4])) == pytest.approx(-np.tanh([1, 2, 3, 4]))

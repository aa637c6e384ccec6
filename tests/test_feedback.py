import numpy as np
import pytest
import sympy as sp

import symsoc
from benchmarks import cases, judge
from symsoc import SGD, Adaptive, Affine, Ansatz, Mean, Neural, Surface
from tests.support import a, problem, t, u, x, y

BEST = np.tanh(1) / 2 + np.log(np.cosh(1)) / 8  # of `problem()`, by feedback


@pytest.mark.parametrize("make", [cases.paper_3, cases.paper_3_second], ids=lambda make: make.__name__)
def test_a_surface_with_nothing_to_tune(make):
    solution = symsoc.solve(symsoc.Problem(**make().spec), policy=Surface())
    assert judge.feedback_error(make(), solution.control) < solution.control_error <= 0.01


@pytest.mark.parametrize("make", [cases.merton, cases.mean_variance], ids=lambda make: make.__name__)
def test_a_surface_with_the_control_in_the_diffusion(make):
    solution = symsoc.solve(symsoc.Problem(**make().spec), Adaptive(1e-2), policy=Surface())
    assert judge.feedback_error(make(), solution.control) < min(solution.control_error, 0.05)


def test_a_nonlinear_surface():
    case = cases.barrier_crossing()
    solution = symsoc.solve(symsoc.Problem(**case.spec), Adaptive(1e-2), policy=Surface())
    assert (case.idle - solution.cost) / (case.idle - case.cost) > 0.99


def test_affine_meets_the_riccati_cost():
    case = cases.shared_control()
    solution = symsoc.solve(symsoc.Problem(**case.spec), Adaptive(1e-2), policy=Affine())
    assert solution.cost == pytest.approx(case.cost, rel=5e-3)
    assert solution.check_riccati() < solution.control_error


def test_affine_under_a_constraint_on_a_mean():
    case = cases.mean_variance()
    solution = symsoc.solve(symsoc.Problem(**case.spec), Adaptive(3e-3), policy=Affine())
    assert judge.feedback_error(case, solution.control) < 0.02
    assert next(iter(solution.multipliers.values())) == pytest.approx(-2 * (1.9962813 - 1.2), rel=0.02)


def test_an_ansatz_recovers_mertons_fraction():
    solution = symsoc.solve(symsoc.Problem(**cases.merton().spec), policy=Ansatz([a * x], {a: 0.1}))
    assert solution.coefficients[a] == pytest.approx(20 / 27, rel=0.01)


def test_an_ansatz_that_jumps_is_refused():
    with pytest.raises(symsoc.ProblemError, match="`rule` jumps"):
        symsoc.solve(problem(), policy=Ansatz(sp.sign(a - x), {a: 0}))


def test_a_network_in_ten_dimensions():
    case = cases.barrier_crossing_10()
    solution = symsoc.solve(symsoc.Problem(**case.spec), Adaptive(0.02), policy=Neural())
    assert (case.idle - solution.cost) / (case.idle - case.cost) > 0.97


def test_a_network_with_bounds_and_a_constraint():
    stated = problem(bounds={u: (-1.2, 0)}, terminal_constraints=[Mean(x) <= 0.2])
    simulation = symsoc.solve(stated, Adaptive(0.02), policy=Neural()).simulate(50_000)
    assert simulation.states[:, -1].mean() == pytest.approx(0.2, abs=0.02)
    assert simulation.controls.min() == -1.2 and simulation.controls.max() <= 0


@pytest.mark.parametrize(
    "policy", [Affine(), Ansatz(a * (1 - t) * x, {a: 0}), Neural((8,))], ids=lambda p: type(p).__name__
)
def test_sgd_trains_every_policy(policy):
    solution = symsoc.solve(problem(), SGD(3000, batch=64), policy=policy)
    assert solution.cost == pytest.approx(BEST, rel=0.01)


def test_a_state_that_feedback_makes_noisy_needs_a_mean():
    stated = symsoc.Problem(**cases.liquidation().spec | {"terminal_constraints": [sp.Eq(sp.Symbol("q"), 0)]})
    with pytest.raises(symsoc.ProblemError, match="through the feedback"):
        symsoc.solve(stated, policy=Affine())


UNSTABLE = {"horizon": 20, "drift": [x + u], "diffusion": [[0.1]]}
UPRIGHT = {"horizon": 5, "states": [x, y], "initial": [0.1, 0], "drift": [y, 20 * x + u], "diffusion": [[0], [0.1]]}


@pytest.mark.parametrize(
    ("changes", "policy"),
    [(UNSTABLE, Affine()), (UNSTABLE, Surface()), (UNSTABLE, Ansatz(a * x, {a: 0})), (UPRIGHT, Affine())],
    ids=["Affine", "Surface", "Ansatz", "inverted pendulum"],
)
def test_feedback_tames_unstable_dynamics_with_no_guess(changes, policy):
    stated = problem(**changes, running_cost=x**2 + u**2)
    solution = symsoc.solve(stated, Adaptive(3e-3), policy=policy)
    assert solution.cost == pytest.approx(symsoc.solve(stated, symsoc.Riccati()).cost, rel=0.01)
    assert isinstance(policy, Ansatz) or solution.check_riccati() < solution.control_error


def test_a_network_tames_unstable_dynamics_with_no_guess():
    stated = problem(**UNSTABLE | {"horizon": 10}, running_cost=x**2 + u**2)
    solution = symsoc.solve(stated, Adaptive(3e-2), policy=Neural((7,)))
    assert solution.cost == pytest.approx(symsoc.solve(stated, symsoc.Riccati()).cost, rel=0.05)

"""The check behind `converged`, `violations`, and what a warning says."""

import numpy as np
import pytest
import sympy as sp

import symsoc
from benchmarks import judge, plants
from symsoc import Adaptive, ConvergenceWarning, Mean, Problem, solve
from symsoc.control.formula import controller_for
from symsoc.control.law import plain_values
from symsoc.solvers.check import Claim, check
from tests.support import problem, request, u, x


@pytest.mark.parametrize("make", [plants.wall, plants.quadrotor])
def test_a_converged_plan_replays_in_scipy(make):
    case = make()
    solution = solve(Problem(**case.spec))
    cost, broken = judge.fly(case.spec, solution.control, solution.times)
    assert solution.converged and cost == pytest.approx(case.cost, rel=3e-3) and broken < 2e-3
    assert solution.cost == pytest.approx(cost, rel=1e-3)
    assert solution.simulate(1).costs[0] == pytest.approx(cost, rel=1e-2)


def test_a_warning_gives_the_true_reason_and_every_broken_constraint(tmp_path):
    spec = plants.wall().spec
    limit = spec["terminal_constraints"][1]
    with pytest.warns(
        ConvergenceWarning, match=r"`steps` that were given.*Eq\(x, 0\) is off by.*Eq\(v, -1\) is off by"
    ):
        solution = solve(Problem(**spec), steps=3)
    _, broken = judge.fly(spec, solution.control, np.linspace(0, 1, 200))
    assert not solution.converged and solution.violations[limit] == pytest.approx(broken, rel=0.1)
    solution.save(tmp_path / "wall.npz")
    assert symsoc.load(tmp_path / "wall.npz").violations[limit] == solution.violations[limit]


def test_slack_constraints_have_no_violation():
    loose = Mean(x) <= 5
    assert solve(problem(constraints=[loose])).violations[loose] == 0


def test_simulate_tells_the_truth_of_a_stiff_plant():
    stiff = problem(drift=[u - 50 * x], diffusion=None, running_cost=x**2 + u**2)
    paths = solve(stiff, symsoc.SGD(1, rate=1e-12), steps=4).simulate(1)
    assert paths.states[0, :, 0] == pytest.approx(np.exp(-50 * paths.times), abs=2e-3)
    assert len(paths.times) == 5 and paths.costs[0] == pytest.approx(0.01, rel=2e-2)


def _verdict(cost, scale):
    """On the claim that u = -1/2 costs this much. Without noise, it truly costs 5/12."""
    asked = request(problem(diffusion=None), Adaptive())
    half = controller_for(asked.instance, plain_values(1), np.array([0.0, 1.0]), np.array([[-0.5]]))
    return check(asked, Claim(half, 8, cost, 0.0, scale, 1e-3), None)


def test_the_check_bears_out_a_true_cost_only():
    assert not _verdict(5 / 12, 0.4).failures
    assert "but it is 0.4166" in _verdict(0.40, 0.4).failures[0]


def test_a_vast_scale_does_not_excuse_a_false_cost():
    assert _verdict(-3000.0, 5e7).failures


def test_a_guess_does_not_hold_the_search_in_a_hollow_above_doing_nothing():
    two_wells = problem(diffusion=None, initial=[0], running_cost=u**2 / 10, terminal_cost=x**2 * (x - 4) ** 2 + 1)
    assert solve(two_wells, guess=[sp.Integer(4)]).cost == pytest.approx(1, rel=1e-3)

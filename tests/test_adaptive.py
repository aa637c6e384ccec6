import warnings

import numpy as np
import pytest
import sympy as sp
import sympy.stats

import symsoc
from benchmarks import cases, judge
from symsoc import Adaptive, Mean, Series
from tests.support import REGULATOR, REGULATOR_COST, a, problem, t, u, x, y


@pytest.mark.parametrize("make", cases.OPEN_LOOP + cases.WITH_MEANS, ids=lambda make: make.__name__)
def test_reference_problems_with_nothing_but_the_problem(make):
    case = make()
    solution = symsoc.solve(symsoc.Problem(**case.spec))
    assert solution.converged
    assert abs(solution.cost - case.cost) < min(
        2e-3 * abs(case.cost), 2 * solution.cost_error + 1e-3 * abs(case.cost) * bool(solution.multipliers)
    )
    if case.control:
        assert judge.control_error(case, solution.control) < min(2e-3, 1.5 * solution.control_error)


@pytest.mark.parametrize("make", [cases.paper_1, cases.liquidation], ids=lambda make: make.__name__)
def test_units_do_not_matter(make):
    case, (cost, state, time) = make(), sp.symbols("cost_unit state_unit time_unit", positive=True)
    spec = cases.rescaled(case.spec, cost, state, time)
    stated = symsoc.Problem(**spec | {"parameters": spec["parameters"] | {cost: 1, state: 1, time: 1}})
    for unit in (cost, state, time):
        for size in (1e-6, 1e6):
            solution = symsoc.solve(stated, parameters={unit: size})
            assert solution.cost == pytest.approx(case.cost * (size if unit is cost else 1), rel=2e-3)
            stretch = size if unit is time else 1
            assert (
                judge.control_error(case, lambda s, found=solution, stretch=stretch: found.control(s * stretch)) < 2e-3
            )


def test_error_bounds_cover_the_truth():
    case = cases.paper_1_noisy()
    stated, covered = symsoc.Problem(**case.spec), np.zeros(2)
    for seed in range(30):
        solution = symsoc.solve(stated, Adaptive(3e-3), seed=seed)
        covered += (
            judge.control_error(case, solution.control) <= solution.control_error,
            abs(solution.cost - case.cost) <= solution.cost_error,
        )
    assert covered.min() >= 27


def test_too_few_steps_show_in_the_error_bound():
    with pytest.warns(symsoc.ConvergenceWarning, match="steps"):
        solution = symsoc.solve(problem(), steps=3)
    assert len(solution.times) == 4 and solution.converged is False
    assert solution.error(REGULATOR) < solution.control_error < 4 * solution.error(REGULATOR)


def test_a_bang_bang_control_has_a_true_bound():
    stated = problem(running_cost=(t - 1 / np.pi) * u, bounds={u: (-1, 1)})
    with pytest.warns(symsoc.ConvergenceWarning):
        solution = symsoc.solve(stated, Adaptive(1e-5, time_limit=0.5))
    assert solution.converged is False
    assert solution.error(-sp.sign(t - 1 / np.pi)) < solution.control_error < 0.2


def test_a_cost_on_the_size_of_the_control_leaves_it_at_zero():
    stated = problem(diffusion=None, running_cost=(u - 2 * t + 0.7) ** 2 / 2 + sp.Abs(u) / 3 + x / 10)
    wanted = 2 * t - 0.7 - (1 - t) / 10
    solution = symsoc.solve(stated)
    assert solution.error(sp.Max(wanted - 1 / 3, 0) + sp.Min(wanted + 1 / 3, 0)) < min(
        2e-3, 1.5 * solution.control_error
    )


def test_multipliers():
    goal, floor = sp.Eq(Mean(x), 0), Mean(x) >= 0.8
    assert symsoc.solve(problem(running_cost=u**2 / 2, terminal_constraints=[goal])).multipliers[goal] == pytest.approx(
        1, rel=1e-3
    )
    solution = symsoc.solve(problem(constraints=[floor]))
    density = solution.multipliers[floor]
    assert density.shape == solution.times.shape and density.min() >= 0
    assert np.median(density[solution.times > 0.8]) == pytest.approx(0.8, rel=0.02)  # it balances the cost's slope


@pytest.mark.parametrize("variance", [Mean((x - Mean(x)) ** 2), (x - Mean(x)) ** 2])
def test_a_variance_however_it_is_written(variance):
    case = cases.variance_penalty()
    solution = symsoc.solve(symsoc.Problem(**case.spec | {"terminal_cost": variance - x}), Adaptive(3e-3))
    assert judge.control_error(case, solution.control) < 3e-3


def test_a_limit_that_starts_with_no_slope():
    limit = Mean(sp.Max(x - 2.5, 0) ** 2) <= 0.01
    solution = symsoc.solve(
        problem(running_cost=u**2 / 2, terminal_cost=-3 * x, terminal_constraints=[limit]), Adaptive(1e-2)
    )
    assert np.mean(np.maximum(solution.simulate(400_000).states[:, -1] - 2.5, 0) ** 2) == pytest.approx(0.01, rel=0.04)


@pytest.mark.parametrize(
    ("variable", "mean", "variance"),
    [
        (sympy.stats.Normal("z", 1, 0.5), 1, 0.25),
        (sympy.stats.Uniform("z", 0, 3), 1.5, 0.75),
        (sympy.stats.Die("z", 6), 3.5, 35 / 12),
        (sympy.stats.Poisson("z", 2), 2, 2),
        (sympy.stats.Triangular("z", 0, 3, 1), 4 / 3, 7 / 18),
    ],
    ids=["normal", "uniform", "die", "poisson", "triangular"],
)
def test_random_starts_and_parameters(variable, mean, variance):
    start = symsoc.solve(problem(initial=[variable], diffusion=None))
    assert start.error(mean * REGULATOR) < 2e-3
    assert start.cost == pytest.approx(mean**2 * np.tanh(1) / 2 + variance / 2, rel=1e-3)
    gain = symsoc.solve(problem(drift=[a * u], running_cost=u**2, terminal_cost=x**2, parameters={a: variable}))
    assert gain.error(-mean / (1 + mean**2 + variance)) < 2e-3


def test_steps_fall_on_the_jumps_of_a_series(builds):
    stated = problem(running_cost=u**2 / 2 + a * u, parameters={a: Series([0, 0.1, 0.37, 1], [3, -1, 2], "step")})
    solution = symsoc.solve(stated)
    assert np.abs(solution.times - 0.37).min() < 1e-15
    np.testing.assert_allclose(
        solution.control([0, 0.0999, 0.1, 0.3699, 0.37, 1])[:, 0], [-3, -3, 1, 1, -2, -2], atol=1e-6
    )
    longer = symsoc.solve(stated, parameters={a: Series(np.arange(50) / 50, np.arange(50), "step")})
    assert longer.cost == pytest.approx(-np.mean(np.arange(50) ** 2) / 2)
    assert len(builds) == 1


def test_a_narrow_pulse_is_not_missed():
    pulse = sp.exp(-(((t - 0.4) / 0.004) ** 2))
    assert symsoc.solve(problem(running_cost=(u - 1 - 10 * pulse) ** 2)).error(1 + 10 * pulse) < 1e-3


def test_evaluate():
    assert symsoc.evaluate(problem(), REGULATOR).cost == pytest.approx(REGULATOR_COST, rel=1e-3)
    relay = symsoc.evaluate(problem(diffusion=None, horizon=2), -sp.sign(x) / 4 - sp.Heaviside(t - 1.3) / 4)
    exact = sp.integrate((1 - t / 4) ** 2 + 1 / 16, (t, 0, 1.3)) + sp.integrate(
        (0.675 - (t - 1.3) / 2) ** 2 + 1 / 4, (t, 1.3, 2)
    )
    assert abs(relay.cost - exact / 2) <= relay.cost_error < 1e-3
    held = symsoc.evaluate(problem(diffusion=None), -x, hold=1)
    assert held.cost == pytest.approx(2 / 3, rel=1e-3)
    coarse = symsoc.evaluate(problem(), REGULATOR, steps=2)
    assert 1e-3 < abs(coarse.cost - REGULATOR_COST) <= coarse.cost_error


def test_a_guess_picks_the_local_minimum():
    stated = problem(diffusion=None, initial=[0], running_cost=u**2 / 2, terminal_cost=(x**2 - 1) ** 2)
    for sign in (1, -1):
        solution = symsoc.solve(stated, guess=sign)
        assert solution.error(sign * 0.75**0.5) < 1e-3
        assert symsoc.solve(stated, guess=solution).error(solution) < 1e-3
    assert symsoc.solve(stated).cost == pytest.approx(0.4375, rel=1e-3)  # zero is stationary, and no minimum


def test_a_hanging_pendulum_swings_up():
    stated = problem(
        states=[x, y],
        initial=[0, 0],
        drift=[y, u - sp.sin(x)],
        diffusion=None,
        horizon=5,
        running_cost=u**2 / 10,
        terminal_cost=10 * (1 + sp.cos(x)),
    )
    assert np.cos(symsoc.solve(stated).simulate(1).states[0, -1, 0]) < -0.99


def test_one_seed_gives_the_same_bits_on_any_thread_count():
    stated = symsoc.Problem(**cases.paper_1_noisy().spec)
    one, two = (symsoc.solve(stated, threads=n) for n in (1, 3))
    assert np.array_equal(one._controller.rows, two._controller.rows) and one.cost == two.cost


def test_a_tiny_time_limit_still_returns_a_control():
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        solution = symsoc.solve(problem(), Adaptive(time_limit=1e-9))
    assert "time limit" in str(caught[0].message)
    assert solution.converged is False and np.isfinite(solution.cost)


@pytest.mark.parametrize("horizon", [8, 12])
def test_unstable_dynamics(horizon):
    solution = symsoc.solve(problem(horizon=horizon, drift=[x + u], diffusion=None, running_cost=x**2 + u**2))
    assert solution.cost == pytest.approx(1 + np.sqrt(2), rel=2e-3)
    assert solution.check_riccati() < solution.control_error


def test_dynamics_too_unstable_for_an_open_loop_are_not_called_solved():
    with pytest.warns(symsoc.ConvergenceWarning):
        symsoc.solve(
            problem(horizon=30, drift=[x + u], diffusion=None, running_cost=x**2 + u**2), Adaptive(time_limit=1)
        )


@pytest.mark.parametrize(
    ("changes", "exact"),
    [
        ({"drift": [-u], "running_cost": -sp.log(u), "terminal_constraints": [x >= 0]}, 1),
        ({"drift": [-u], "running_cost": -sp.sqrt(u), "constraints": [x >= 0], "bounds": {u: (0, None)}}, 1),
        ({"initial": [0], "drift": [u**2], "running_cost": -t * u, "terminal_constraints": [x <= 1]}, sp.sqrt(3) * t),
        (
            {
                "drift": [u / 10],
                "diffusion": [[u / 5]],
                "running_cost": 0,
                "terminal_cost": -x,
                "terminal_constraints": [Mean(x**2) - Mean(x) ** 2 <= 0.04],
            },
            1,
        ),
    ],
    ids=["cake", "cake along the way", "energy budget", "variance budget"],
)
def test_a_cost_that_only_its_constraint_bounds(changes, exact):
    assert symsoc.solve(problem(**{"diffusion": None} | changes)).error(exact) < 2e-3


def test_a_singular_arc_has_a_true_bound():
    with pytest.warns(symsoc.ConvergenceWarning):
        stated = problem(horizon=2, diffusion=None, running_cost=x**2, bounds={u: (-1, 1)})
        solution = symsoc.solve(stated, Adaptive(time_limit=2))
    assert solution.error(sp.Heaviside(t - 1) - 1) < solution.control_error


@pytest.mark.parametrize("limit", [0.07, 0.09, 0.16])
def test_a_limit_on_a_state_converges_with_a_true_bound(limit):
    spec = cases.bryson_denham().spec | {"constraints": [Mean(x) <= a], "parameters": {a: limit}}
    solution = symsoc.solve(symsoc.Problem(**spec))
    assert solution.error(-2 * sp.Max(0, 3 * limit - t, t - 1 + 3 * limit) / (9 * limit**2)) < solution.control_error


def test_sampling_noise_is_not_mistaken_for_an_error_of_the_steps():
    stated = symsoc.Problem(**cases.inventory().spec)
    assert max(len(symsoc.solve(stated, seed=seed).times) for seed in range(60, 100)) < 300


@pytest.mark.parametrize("start", [1, 1 + 1e-15, 1 + 1e-12, 1 - 1e-9])
def test_a_constraint_that_the_idle_control_just_meets(start):
    floor = Mean(x) >= 1
    solution = symsoc.solve(problem(terminal_constraints=[floor], initial=[a], parameters={a: start}))
    assert solution.error(sp.sinh(t - 0.5) / np.cosh(0.5)) < 1e-3
    assert solution.multipliers[floor] == pytest.approx(np.tanh(0.5), rel=3e-3)


def test_the_cost_bound_holds_under_heavy_tails():
    case = cases.variance_penalty()
    stated = symsoc.Problem(**case.spec)
    found = [symsoc.evaluate(stated, case.control, seed=seed) for seed in range(100)]
    assert sum(abs(cost - case.cost) <= error for cost, error in found) >= 92

"""Well-posed problems that invite a wrong answer, each against a closed form."""

import numpy as np
import pytest
import sympy as sp
from scipy.stats import norm
from sympy import Abs, Max, Min, exp, log, sqrt

import symsoc
from benchmarks import disguises, traps
from benchmarks.cases import scalar, system, t, u, x
from benchmarks.traps import least
from symsoc import SGD, Affine, Grid, Neural, Problem, Riccati, Series, SolveError, Surface, solve

y, w, a = sp.symbols("y w a")
SLOW = (traps.network_on_coarse_steps,)  # benchmarks/honesty.py runs it too


@pytest.mark.parametrize("make", [make for make in traps.TRAPS if make not in SLOW])
def test_a_trap_is_solved_with_nothing_set(make):
    case = make()
    solution = solve(Problem(**case.spec), policy=getattr(symsoc, case.policy or "OpenLoop")())
    assert solution.converged
    assert solution.cost == pytest.approx(case.cost, rel=2e-2 if case.policy == "Neural" else 3e-3)


def _delivery(pulse, horizon, **more):
    """With a total delivery of D, the best cost is D² / 2."""
    return scalar(u + pulse, 0, 0, horizon, running_cost=horizon * u**2, terminal_cost=x**2, **more)


KIN = {
    "corridor": lambda: (
        scalar(u + 3, 0, 0, running_cost=u**2, terminal_cost=-log(1 - x**2) / 10),
        least(lambda z: (z - 3) ** 2 - np.log(1 - z * z) / 10, -1 + 1e-7, 1 - 1e-7),
    ),
    "roots": lambda: (
        scalar(-u, 0, 1e4, 30, running_cost=-2 * sqrt(u), terminal_cost=-2 * sqrt(x), bounds={u: (0, None)}),
        -2 * np.sqrt(1e4 * 31),
    ),
    "even pole": lambda: (
        scalar(u, 0, 1, running_cost=(u + 4) ** 2, terminal_cost=1 / x**2 / 100),
        least(lambda z: (z + 3) ** 2 + 0.01 / z**2, 1e-6, 2),
    ),
    "entropy": lambda: (
        scalar(u, 0, 1, running_cost=(u + 3) ** 2, terminal_cost=x * log(x)),
        least(lambda z: (z + 2) ** 2 + z * np.log(z), 1e-9, 2),
    ),
    "plateau": lambda: (scalar(u, 0, 0, running_cost=u**2 / 100, terminal_cost=Min((x - 3) ** 2, 1)), 9 / 101),
    "dead zone": lambda: (scalar(Max(u - 1, 0), 0, 0, running_cost=u**2 / 100, terminal_cost=(x - 2) ** 2), 9 / 101),
    "saddle in one control": lambda: (
        system(
            [x, y], [u, w], [u, w], None, [1, 0], running_cost=x**2 + u**2 + w**2 / 10, terminal_cost=(y**2 - 1) ** 2
        ),
        np.tanh(1) + 0.0975,
    ),
    "Arrhenius from 0 K": lambda: (
        scalar(4000 * exp(-2500 / u) * (1 - x), 0, 0, terminal_cost=-x, bounds={u: (0, 300)}),
        np.exp(-4000 * np.exp(-2500 / 300)) - 1,
    ),
    "two flat controls": lambda: (
        system(
            [x],
            [u, w],
            [Max(u - 50, 0) * Max(w - 50, 0)],
            None,
            [0],
            terminal_cost=-x,
            bounds=dict.fromkeys([u, w], (0, 60)),
        ),
        -100,
    ),
    "rare shortage": lambda: (
        system(
            [x, y],
            [u],
            [u, 0],
            [[0], [y / 2]],
            [0, 1],
            running_cost=2 * u + u**2 / 10,
            terminal_cost=5e4 * Max(y - x, 0),
        ),
        least(
            lambda k: 2 * k + k * k / 10 + 5e4 * (norm.cdf(0.25 - 2 * np.log(k)) - k * norm.cdf(-0.25 - 2 * np.log(k))),
            1,
            30,
        ),
    ),
    "optimum of zero": lambda: (scalar(u, 0.3, 0, running_cost=u**2 + x**2), 0.045),
    "Lorentzian": lambda: (_delivery(1e-3 / ((t - 37.3) ** 2 + 1e-6), 100), np.pi**2 / 2),
    "triangle": lambda: (_delivery(100 * Max(0, 1 - Abs(t - 500.3) / 0.01), 1000), 0.5),
    "one row of a Series": lambda: (
        _delivery(a, 8760, parameters={a: Series(np.arange(8761), 1.0 * (np.arange(8761) == 4001), "linear")}),
        0.5,
    ),
    "lognormal tail": lambda: (
        scalar(u, 1, 0, running_cost=u**2, terminal_cost=exp(3 * x) / 100),
        least(lambda m: m * m + np.exp(3 * m + 4.5) / 100, -3, 0),
    ),
}


@pytest.mark.parametrize("name", KIN)
def test_so_are_its_kin(name):
    spec, cost = KIN[name]()
    solution = solve(Problem(**spec))
    assert solution.converged and solution.cost == pytest.approx(cost, rel=3e-3)


def test_riccati_sees_a_narrow_pulse():
    dose = 5 * exp(-(((t - 373.3) / 0.05) ** 2)) / (0.05 * sqrt(sp.pi))
    assert solve(Problem(**_delivery(dose, 1000)), Riccati()).cost == pytest.approx(12.5, rel=1e-4)


def test_too_many_switches_are_refused():
    with pytest.raises(symsoc.ProblemError):
        solve(Problem(**_delivery(sp.floor(1e7 * t), 1)))


def test_evaluate_sees_a_rare_penalty():
    found = symsoc.evaluate(Problem(**traps.rare_penalty().spec), [0])
    assert found.cost == pytest.approx(1 + 1e5 * (17 * norm.sf(4) - 4 * norm.pdf(4)), rel=3e-3)


def test_a_control_that_passes_a_wall_costs_infinity():
    assert symsoc.evaluate(Problem(**traps.barrier().spec), [-5]).cost == np.inf


WAYS = {
    "open loop": {},
    "Affine": {"policy": Affine()},
    "Surface": {"policy": Surface()},
    "Neural": {"policy": Neural()},
    "Grid": {"solver": Grid()},
    "SGD": {"solver": SGD(20_000)},
}


@pytest.mark.parametrize("way", WAYS)
def test_every_solver_leaves_a_hilltop(way):
    case = traps.network_on_a_hilltop()
    assert solve(Problem(**case.spec), **WAYS[way]).cost == pytest.approx(case.cost, rel=2e-2)


@pytest.mark.parametrize("way", WAYS)
def test_every_solver_finds_an_unbounded_direction(way):
    with pytest.raises(SolveError):
        solve(Problem(**traps.unbounded()), **WAYS[way])


@pytest.mark.parametrize("make", [traps.thirty_years, traps.kink_at_the_start])
def test_grid_finds_a_surface(make):
    case = make()
    solution = solve(Problem(**case.spec), Grid(), policy=Surface())
    assert solution.converged and solution.cost == pytest.approx(case.cost, rel=2e-2)


@pytest.mark.parametrize("policy", ["OpenLoop", "Affine", "Ansatz"])
@pytest.mark.parametrize("seed", range(4))
def test_no_disguise_changes_an_answer(seed, policy):
    drawn = disguises.draw(seed, policy)
    solution = solve(drawn.problem, policy=drawn.policy, parameters=drawn.parameters)
    assert solution.converged and drawn.error(solution) <= disguises.ALLOWED[policy]


def test_a_network_starts_just_inside_a_bound_that_is_far_from_zero():
    spec = scalar(3000 - u, 0, 1, running_cost=-log(u - 3000), terminal_cost=-log(x), bounds={u: (3000, None)})
    assert solve(Problem(**spec), policy=Neural()).cost == pytest.approx(2 * np.log(2), rel=2e-2)


def test_merton_in_dollars_with_consumption():
    """Risk aversion 3, for 20 years. Only consumption must leave zero at the start."""
    rate = (0.03 + 2 * (0.02 + 0.04**2 / (6 * 0.2**2))) / 3
    annuity, weight = (1 + (rate - 1) * np.exp(-20 * rate)) / rate, exp(-0.03 * t) / 2
    spec = system(
        [x],
        [u, w],
        [(0.02 + 0.04 * w) * x - u],
        [[0.2 * w * x]],
        [5e5],
        20,
        running_cost=weight / u**2,
        terminal_cost=weight / x**2,
        bounds={u: (0, None)},
    )
    solution = solve(Problem(**spec), policy=Affine())
    assert solution.converged and solution.cost == pytest.approx(annuity**3 / 5e5**2 / 2, rel=3e-3, abs=0)

"""Exact adjoints by Taylor remainders, and the order of the default scheme."""

import numpy as np
import pytest
import sympy as sp

import symsoc
from benchmarks import cases
from symsoc import Adaptive, Affine, Ansatz, Mean, Neural, OpenLoop, Surface
from symsoc.graph.adjoint import gradient
from symsoc.graph.evaluation import Evaluator
from symsoc.runtime.noise import Noise
from symsoc.solvers.adaptive.trials import Trials
from symsoc.solvers.starting import first_weights
from tests.support import GENERAL, problem, request, t, u, v, x, y

g, h = sp.symbols("g h")
POLICIES = [OpenLoop(), Surface(), Affine(), Ansatz([g * sp.tanh(x) + h, h * y * t], {g: 0.3, h: -0.2}), Neural((7, 5))]


def trial_of(stated, policy, steps, guess=None):
    asked = request(stated, Adaptive(), policy, steps, guess)
    trials = Trials(asked, Adaptive().kernel)
    trials.stabilise(Noise(1, 512, 8), 1)
    trial = trials.at(0, 1)
    return trial, first_weights(asked, trial)


def remainder_slope(trial, weights, sizes):
    rng, noise = np.random.default_rng(0), Noise(1, 512, 8)
    weights = weights + 0.2 * rng.normal(size=weights.shape)
    direction, point = rng.normal(size=weights.shape), trial(weights, noise)
    remainders = [
        abs(trial(weights + e * direction, noise).value - point.value - e * np.vdot(point.gradient, direction))
        for e in sizes
    ]
    return np.polyfit(np.log(sizes), np.log(remainders), 1)[0]


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
def test_policy_gradients_with_bounds_active(policy):
    trial, weights = trial_of(symsoc.Problem(**GENERAL, bounds={u: (-0.1, 0.15)}), policy, 6)
    sizes = [8e-3, 4e-3, 2e-3] if isinstance(policy, Neural) else [1e-5, 3e-6, 1e-6]  # a network rounds to float32
    assert remainder_slope(trial, weights, sizes) > 1.6  # a wrong gradient gives 1; paths that cross a kink blur the 2


def test_the_gradient_through_a_ball():
    trial, weights = trial_of(symsoc.Problem(**GENERAL, constraints=[u**2 + v**2 <= 0.04]), Affine(), 4)
    assert remainder_slope(trial, weights, [1e-5, 3e-6, 1e-6]) == pytest.approx(2, abs=0.05)


def test_the_gradient_with_nested_means_and_constraints():
    spec = GENERAL | {
        "running_cost": u**2 + v**2 + sp.sin(x * Mean(y * u)),
        "terminal_cost": sp.sqrt(1 + Mean((x - Mean(x * Mean(y))) ** 2)),
        "constraints": [Mean(x**2) <= 0.17 - t / 5, Mean(x * u) + Mean(y) ** 2 <= -1],
        "terminal_constraints": [sp.Eq(Mean(x) * Mean(y), 1)],
    }
    trial, weights = trial_of(symsoc.Problem(**spec), OpenLoop(), 5)
    trial.objective.penalties[:], trial.objective.multipliers[:] = 3, 0.5
    assert remainder_slope(trial, weights, [1e-3, 1e-4, 1e-5]) == pytest.approx(2, abs=0.05)


@pytest.mark.parametrize("spec", [cases.chain(40), cases.dense_linear(30)], ids=["chain", "dense"])
def test_rolled_loops_agree_with_unrolled_code(spec, monkeypatch):
    def evaluated():
        trial, weights = trial_of(symsoc.Problem(**spec), OpenLoop(), 8, guess=0.3)
        return trial(weights, Noise(1, 256, 8)), trial.paths.source.text

    rolled, short = evaluated()
    monkeypatch.setattr("symsoc.codegen.schedule.ROLL_FROM", 10**9)
    plain, long = evaluated()
    assert "shape_0" in short and "shape_0" not in long
    assert rolled.value == pytest.approx(plain.value, rel=1e-12)
    np.testing.assert_allclose(rolled.gradient, plain.gradient, rtol=1e-10, atol=1e-13)


def test_a_large_models_source_does_not_grow(tmp_path):
    small, large = (symsoc.emit(symsoc.Problem(**cases.chain(n)), tmp_path / str(n)).read_text() for n in (60, 180))
    assert len(large) < 1.1 * len(small)


def test_the_default_scheme_has_weak_order_2_with_noises_that_do_not_commute():
    A, noises = np.array([[-0.5, 1], [-1, 0.2]]), [np.array([[0, 0.9], [0, 0]]), np.array([[0.3, 0], [0.8, 0]])]
    state = sp.Matrix([x, y])
    stated = problem(
        states=[x, y],
        initial=[1, 0.5],
        drift=A @ state + sp.Matrix([u, 0]),
        diffusion=sp.Matrix.hstack(*(C @ state for C in noises)),
        running_cost=u**2,
        terminal_cost=x**2 + x * y,
    )
    from scipy.linalg import expm

    generator = np.kron(A, np.eye(2)) + np.kron(np.eye(2), A) + sum(np.kron(C, C) for C in noises)
    exact = (expm(generator) @ np.kron([1, 0.5], [1, 0.5]))[:2].sum()
    errors = []
    for steps in (2, 4, 8):
        trial, weights = trial_of(stated, OpenLoop(), steps)
        errors.append(trial(weights, Noise(1, 1 << 23, 8), backward=False).value - exact)
    assert np.log2(errors[1] / errors[2]) == pytest.approx(2, abs=0.3)
    assert np.log2(errors[0] / errors[1]) == pytest.approx(2, abs=0.5)


def test_a_slope_in_a_parameter():
    system = problem(running_cost=sp.exp(-g * t) * u, parameters={g: 1})._system
    (slope,) = Evaluator(gradient(system.running_cost, system.parameters))(t=[2.0], parameter=[0.5], u=[3.0])
    assert slope == pytest.approx(-6 / np.e)

"""Using a Solution: `control`, `simulate`, sensitivities and plots."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
import sympy as sp

import symsoc
from symsoc import Adaptive, Mean, Riccati
from tests.support import GENERAL, REGULATOR, a, problem, t, u, x, y


@pytest.fixture(scope="module")
def feedback():
    return symsoc.solve(problem(diffusion=[[a]], parameters={a: 0.5}), Riccati())


def test_the_shapes_of_control(feedback):
    two = symsoc.solve(problem(states=[x, y], initial=[1, 0], drift=[y, u], diffusion=None), Riccati())
    assert (
        feedback.control(0.5, 1.0).shape == feedback.control(0.5, [1.0]).shape == two.control(0.5, [1, 2]).shape == (1,)
    )
    assert feedback.control(0.5, np.ones(4)).shape == feedback.control(np.zeros(4), 1.0).shape == (4, 1)
    assert two.control(np.zeros(4), np.ones((4, 2))).shape == two.control(0, np.ones((4, 2))).shape == (4, 1)
    assert feedback.control(-1, 1.0) == feedback.control(0, 1.0)
    for arguments, message in (((0.5,), "needs the 2 states"), ((0, [1, 2, 3]), "shape"), ((np.nan, [1, 2]), "NaN")):
        with pytest.raises(symsoc.ProblemError, match=message):
            two.control(*arguments)


def test_simulate(feedback):
    run = feedback.simulate(50_001, steps=20)
    assert (run.states.shape, run.adjoints.shape, run.controls.shape, run.costs.shape) == ((50_001, 21, 1),) * 2 + (
        (50_001, 20, 1),
        (50_001,),
    )
    np.testing.assert_allclose(run.controls[:, 7], feedback.control(run.times[7], run.states[:, 7]), rtol=1e-12)
    assert abs(run.costs.mean() - feedback.cost) < 4 * run.costs.std() / np.sqrt(len(run.costs))
    assert np.polyfit(run.states[:, 10, 0], run.adjoints[:, 10, 0], 1)[0] == pytest.approx(
        np.tanh(0.5), rel=0.02
    )  # Y = P x
    assert np.array_equal(run.states, feedback.simulate(50_001, steps=20).states)
    assert not np.array_equal(run.states, feedback.simulate(50_001, steps=20, seed=1).states)


def test_simulate_another_plant_and_a_held_control(feedback):
    calm = feedback.simulate(2, parameters={a: 0})
    np.testing.assert_allclose(calm.states[0, :, 0], np.cosh(1 - calm.times) / np.cosh(1), rtol=1e-4)
    held = feedback.simulate(3, steps=20, hold=0.25)
    assert np.array_equal(held.controls, held.controls[:, ::5].repeat(5, axis=1))
    np.testing.assert_allclose(held.controls[:, 5], feedback.control(0.25, held.states[:, 5]), rtol=1e-12)
    open_loop = symsoc.solve(problem())
    np.testing.assert_allclose(
        open_loop.simulate(1, steps=4, hold=0.5).controls[0], open_loop.control([0, 0, 0.5, 0.5])
    )
    with pytest.raises(symsoc.ProblemError, match="GB"):
        feedback.simulate(1e12)


def test_sensitivities_match_re_solved_problems():
    T, start, noise, limit, goal = sp.symbols("T x_0 sigma c g")
    values = {a: 0.8, T: 1.2, start: 1.0, noise: 0.4, limit: 0.7, goal: 0.55}
    stated = problem(
        horizon=T,
        initial=[start],
        drift=[a * u],
        diffusion=[[noise]],
        bounds={u: (-limit, None)},
        terminal_constraints=[Mean(x) <= goal],
        parameters=values,
    )
    found = symsoc.solve(stated).sensitivities
    for parameter, value in values.items():
        up, down = (
            symsoc.solve(stated, Adaptive(1e-4), parameters={parameter: value + step}).cost for step in (0.01, -0.01)
        )
        slope, error = found[parameter]
        assert abs(slope - (up - down) / 0.02) < error + 1e-3 * abs(slope) + 2e-4, parameter
        assert error < 5e-3


def test_the_sensitivity_of_a_feedback(feedback):
    slope, error = feedback.sensitivities[a]
    assert abs(slope - 0.5 * np.log(np.cosh(1))) < 1.5 * error < 1e-3


def test_the_summary_and_pickling():
    solution = symsoc.solve(problem())
    assert "open-loop" in str(solution) and "0.443" in str(solution) and r"\pm" in solution._repr_latex_()
    assert pickle.loads(pickle.dumps(solution)).error(REGULATOR) == solution.error(REGULATOR)


def test_plots_carry_the_users_symbols(feedback):
    figure = symsoc.solve(problem()).plot(exact=REGULATOR)
    assert (figure.axes[0].get_xlabel(), figure.axes[0].get_ylabel(), len(figure.axes[0].lines)) == ("$t$", "$u$", 2)
    mine, axes = plt.subplots(1, 4)
    for draw, ax in zip(
        (feedback.plot, feedback.plot_states, feedback.plot_costs, feedback.plot_convergence), axes, strict=True
    ):
        assert draw(ax=ax) is mine
    assert axes[0].get_ylabel() == "$x$"
    feedback.plot_control(plt.figure().add_subplot(projection="3d"), exact=-sp.tanh(1 - t) * x).canvas.draw()
    plt.close("all")


def test_plots_of_hostile_names_and_several_states():
    odd = sp.Symbol("$ 50% \\oops{")
    symsoc.solve(problem(states=[odd], running_cost=odd**2 + u**2)).plot().canvas.draw()
    figure = symsoc.solve(
        symsoc.Problem(**GENERAL | {"terminal_cost": x**2}), symsoc.SGD(10), policy=symsoc.Affine(), steps=8
    ).plot()
    figure.canvas.draw()
    assert figure.axes[0].get_xlabel() == "$y$"
    plt.close("all")


def test_repr_computes_nothing_and_print_shows_the_cost():
    solution = symsoc.solve(problem(drift=[u - x / 7]), symsoc.SGD(100, 0.1))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("symsoc.compiling.library.load", None)
        assert "not computed" in repr(solution)
    assert "±" in str(solution) and repr(solution) == str(solution)

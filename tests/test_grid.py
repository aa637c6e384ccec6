import itertools

import numpy as np
import pytest
import sympy as sp
from scipy.interpolate import RegularGridInterpolator

import symsoc
from benchmarks import cases, judge
from symsoc import SGD, Grid, Surface
from tests.support import GENERAL, Transcription, problem, relative, request, t, u, x

SCALAR = cases.scalar(u * x + sp.sin(t), (x + u) / 3, 0.5, running_cost=x**4 + u**2, terminal_cost=sp.cos(x))


def transcribed(spec, axes, steps, rate, for_paths, for_samples):
    """(3.21) and (3.24)."""
    paper = Transcription(spec)
    p = paper.p
    dt, control, points = p.horizon / steps, np.zeros((steps, p.m)), np.array(list(itertools.product(*axes)))

    def interpolant(pairs):
        table = np.array([np.append(Y, Z) for Y, Z in pairs]).reshape(*map(len, axes), -1)
        lookup = RegularGridInterpolator(axes, table, bounds_error=False, fill_value=None)
        return lambda at: np.split(lookup(at[None])[0], [p.d])

    for paths, samples in zip(for_paths, for_samples, strict=True):
        fields = {steps: interpolant(paper.terminal(point, control[-1]) for point in points)}
        for n in reversed(range(steps)):
            pairs = []
            for point in points:
                Y, Z = 0, 0
                for normals in samples[n]:
                    there = paper.step(n * dt, dt, point, control[n], normals)
                    later = fields[n + 1](there)
                    Y += later[0] + paper.H_x((n + 1) * dt, there, control[min(n + 1, steps - 1)], *later) * dt
                    Z += np.outer(later[0], normals) / dt**0.5
                pairs.append((Y / len(samples[n]), Z / len(samples[n])))
            fields[n] = interpolant(pairs)
        gradient = np.zeros_like(control)
        for path in paths:
            state = p.x0
            for n in range(steps):
                gradient[n] += paper.H_u(n * dt, state, control[n], *fields[n](state))
                state = paper.step(n * dt, dt, state, control[n], path[n])
        control = control - rate * gradient / len(paths)
    return control


@pytest.mark.parametrize("spec", [SCALAR, GENERAL], ids=["one state", "two states"])
def test_the_kernel_is_the_papers_scheme(spec):
    d, k = np.shape(spec["diffusion"])
    steps, iterations, samples, paths, points = 3, 2, 19, 21, 5
    rng = np.random.default_rng(1)
    for_paths, for_samples = (
        rng.normal(size=(iterations, paths, steps, k)),
        rng.normal(size=(iterations, steps, samples, k)),
    )
    expected = transcribed(spec, [np.linspace(-0.5, 0.7, points)] * d, steps, 0.3, for_paths, for_samples)

    solver = Grid(points, samples, paths, iterations, 0.3, dict.fromkeys(spec["states"], (-0.5, 0.7)))
    supplied = for_paths.reshape(iterations, paths, -1), for_samples.reshape(-1, samples, k)
    found = solver.run(request(symsoc.Problem(**spec), solver, steps=steps), supplied)
    np.testing.assert_allclose(found.controller.rows, expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("case", [cases.paper_1, cases.paper_2])
def test_grid_and_sgd_approach_the_same_control_at_first_order(case):
    stated = symsoc.Problem(**case().spec)
    grids = [symsoc.solve(stated, Grid(), steps=steps) for steps in (10, 20, 40)]
    errors = [judge.control_error(case(), solution.control) for solution in grids]
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 2, rtol=0.08)
    assert all(solution.converged for solution in grids)
    assert symsoc.solve(stated, SGD(2000, batch=4096), steps=20).error(grids[1]) < 2e-3


@pytest.mark.parametrize("case", [cases.paper_3, cases.paper_3_second])
@pytest.mark.parametrize("solver", [Grid(), SGD(300)], ids=["grid", "sgd"])
def test_example_3_approaches_the_riccati_feedback_at_first_order(case, solver):
    stated, exact, states = symsoc.Problem(**case().spec), case().control, np.linspace(-1, 1, 41)
    errors = []
    for steps in (5, 10, 100):
        solution = symsoc.solve(stated, solver, policy=Surface(21, {x: (-1.5, 1.5)}), steps=steps)
        times = solution.times[:-1]
        errors.append(relative([solution.control(s, states)[:, 0] for s in times], [exact(s, states) for s in times]))
    assert errors[0] / errors[1] == pytest.approx(2, rel=0.2)
    assert errors[2] < 0.02


def test_merton_with_the_control_in_the_diffusion():
    solution = symsoc.solve(
        symsoc.Problem(**cases.merton().spec), Grid(200, domain={x: (0.2, 5)}), policy=Surface(), steps=100
    )
    states = np.linspace(0.5, 2, 31)
    assert max(relative(solution.control(s, states)[:, 0], 20 * states / 27) for s in solution.times) < 0.02


def test_barrier_crossing_finds_its_own_domain():
    case = cases.barrier_crossing()
    solution = symsoc.solve(symsoc.Problem(**case.spec), Grid(), policy=Surface())
    assert (case.idle - solution.cost) / (case.idle - case.cost) > 0.99


def test_the_adjoint_is_the_riccati_one():
    solution = symsoc.solve(problem(), Grid(), policy=Surface(), steps=200)
    Y, Z = solution.adjoint(0.25, [0.8])
    assert (Y.shape, Z.shape) == ((1,), (1, 1))
    np.testing.assert_allclose([Y[0], Z[0, 0]], np.tanh(0.75) * np.array([0.8, 0.5]), rtol=0.01)


def test_a_surface_with_two_bounded_controls_agrees_between_solvers():
    spec = GENERAL | {"terminal_cost": x**2, "bounds": {u: (-0.2, 0.2)}}
    policy = Surface(9, dict.fromkeys(spec["states"], (-1.2, 1.2)))
    with pytest.warns(symsoc.ConvergenceWarning, match="not within 2%"):  # on so few steps and points
        grid, sgd = (symsoc.solve(symsoc.Problem(**spec), s, policy=policy, steps=10) for s in (Grid(), SGD(1500)))
    assert grid.simulate(200).controls[..., 0].min() == -0.2
    assert sgd.error(grid) < 0.05


def test_sampling_gives_the_same_bits_on_any_thread_count():
    solver = Grid(50, 1000, 1000, 5, 0.1, {x: (-1, 3)})
    one, two = (symsoc.solve(problem(), solver, threads=n, steps=20)._controller.rows for n in (1, 3))
    assert np.array_equal(one, two)


def test_refusals():
    with pytest.raises(
        symsoc.ProblemError, match=r"more than 3 states\. Use Adaptive\(\) or SGD\(iterations\) or Riccati"
    ):
        symsoc.solve(symsoc.Problem(**cases.shared_control().spec), Grid())
    with pytest.raises(symsoc.ProblemError, match="both Grid and Surface"):
        symsoc.solve(problem(), Grid(points=9), policy=Surface(points=9))
    with pytest.raises(symsoc.ProblemError, match="Grid takes OpenLoop"):
        symsoc.solve(problem(), Grid(), policy=symsoc.Affine())

import numpy as np
import pytest
from scipy.interpolate import interp1d

import symsoc
from benchmarks import cases, judge
from symsoc import SGD
from tests.support import GENERAL, REGULATOR, Transcription, a, problem, request, u, v, x


@pytest.mark.parametrize("batch", [1, 37])
def test_the_kernel_is_the_papers_scheme(batch):
    steps, iterations, rate = 5, 4, 0.2
    normals = np.random.default_rng(0).normal(size=(iterations, batch, steps, 3))
    paper, control = Transcription(GENERAL), np.full((steps, 2), 0.1)
    for sample in normals:
        gradient = np.mean([paper.path_gradient(lambda n, _, now=control: now[n], path) for path in sample], axis=0)
        control = np.clip(control - rate * gradient, [0.02, -np.inf], [0.5, 0.12])

    solver, stated = SGD(iterations, rate, batch), symsoc.Problem(**GENERAL, bounds={u: (0.02, 0.5), v: (None, 0.12)})
    found = solver.run(request(stated, solver, steps=steps, guess=0.1), normals.reshape(iterations, batch, -1))
    assert control[:, 0].min() == 0.02
    np.testing.assert_allclose(found.controller.rows, control, rtol=0, atol=1e-12)


def test_a_surface_is_updated_by_one_sample_from_each_mesh_point():
    spec = cases.scalar(u * x - x**3, 0, 0.5, running_cost=x**2 + u**2, terminal_cost=x**4)
    steps, nodes, paper = 4, np.linspace(-1, 1, 5), Transcription(spec)
    rows = np.zeros((steps, 5))
    for _ in range(3):
        lines = [interp1d(nodes, row, fill_value="extrapolate") for row in rows]
        slopes = [
            [
                paper.path_gradient(
                    lambda n, at, lines=lines: lines[n](at), np.zeros((steps, 1)), first, np.array([node])
                )[first, 0]
                for node in nodes
            ]
            for first in range(steps)
        ]
        rows = rows - 0.1 * np.array(slopes)
    found = symsoc.solve(symsoc.Problem(**spec), SGD(3, 0.1), policy=symsoc.Surface(5, {x: (-1, 1)}), steps=steps)
    np.testing.assert_allclose([found.control(n / steps, nodes)[:, 0] for n in range(steps)], rows, atol=1e-12)


def rms_error(solution):
    times = solution.times[:-1]
    return np.sqrt(np.mean((solution.control(times)[:, 0] - (1 - times) / (-1.25 - times + times**2 / 2)) ** 2))


def test_example_1_at_the_papers_settings_and_first_order():
    stated = symsoc.Problem(**cases.paper_1().spec)
    assert rms_error(symsoc.solve(stated, SGD(2e7, 1e-3), steps=20)) < 0.007
    errors = [rms_error(symsoc.solve(stated, SGD(200, 0.3, 4096), steps=steps)) for steps in (20, 40, 80)]
    np.testing.assert_allclose(np.divide(errors[:-1], errors[1:]), 2, rtol=0.06)


@pytest.mark.parametrize("policy", [None, symsoc.Surface()])
def test_one_seed_gives_the_same_bits_on_any_thread_count(policy):
    solver = SGD(60, 0.1, 5000 if policy is None else 3)
    runs = [
        symsoc.solve(problem(), solver, policy=policy, threads=n, seed=seed)
        for n, seed in ((1, 0), (2, 0), (5, 0), (2, 1))
    ]
    rows = [run._controller.rows for run in runs]
    assert np.array_equal(rows[0], rows[1]) and np.array_equal(rows[0], rows[2])
    assert np.array_equal(runs[0].history.cost, runs[2].history.cost)
    assert not np.array_equal(rows[0], rows[3])


def test_a_schedule_is_followed():
    stopped = symsoc.solve(problem(), SGD(500, lambda i: 0.05 if i < 100 else 0))
    assert np.array_equal(
        stopped.control(stopped.times), symsoc.solve(problem(), SGD(100, 0.05)).control(stopped.times)
    )
    with pytest.raises(symsoc.ProblemError, match="count from 0"):
        symsoc.solve(problem(), SGD(10, lambda i: 1 / i))


@pytest.mark.parametrize("scale", [1e-6, 1, 1e6])
def test_the_chosen_rate_does_not_depend_on_units(scale):
    solution = symsoc.solve(problem(running_cost=a * (x**2 + u**2), parameters={a: scale}), SGD(1e5))
    assert solution.error(REGULATOR) < 0.025
    assert len(solution.history.cost) <= 200 and solution.converged is None


def test_the_control_is_constant_on_each_step():
    solution = symsoc.solve(problem(horizon=0.7), SGD(1000, 0.01), steps=7)
    starts = 0.1 * np.arange(7)
    assert np.array_equal(solution.control(starts), solution.control(starts + 0.0999))
    assert len(np.unique(solution.control(starts))) == 7


def test_a_mean_in_the_cost_is_not_biased_by_the_batch():
    case = cases.variance_penalty()
    solution = symsoc.solve(symsoc.Problem(**case.spec), SGD(1e6, batch=4), steps=10)
    assert judge.control_error(case, solution.control) < 0.05  # a batch's own mean would give 1/3


def test_a_constraint_on_a_mean():
    solution = symsoc.solve(problem(terminal_constraints=[symsoc.Mean(x) <= 0]), SGD(2e4, batch=32))
    assert abs(solution.simulate(50_000).states[:, -1].mean()) < 0.02


def test_new_values_and_step_counts_compile_nothing(builds):
    for value, steps in ((1, 10), (2.5, 33), (symsoc.Series([0, 1], [1, 2], "linear"), 7)):
        symsoc.solve(problem(drift=[a * u], parameters={a: value}), SGD(10, 0.1), steps=steps)
    assert len(builds) == 1

"""The kernels' own normals, read off the increments of a Brownian motion."""

import numpy as np
import pytest
import sympy as sp
from scipy import stats

from symsoc.control.law import plain_values
from symsoc.runtime.kernel import path_kernel
from symsoc.runtime.noise import Noise, stream
from symsoc.runtime.paths import Paths, Resources
from symsoc.schemes.euler import EULER
from symsoc.system.time_grid import TimeGrid
from tests.support import problem, u, x

BROWNIAN = problem(initial=[0], diffusion=[[1]])._instance


def normals(noise, grid=None, threads=2, single=False):
    grid, law = grid or TimeGrid.over(1, 16, np.empty(0)), plain_values(1)
    paths = Paths(path_kernel(BROWNIAN.system, EULER, law, single=single), BROWNIAN, grid, law, Resources(threads))
    return np.diff(paths.trace(np.zeros((grid.steps, 1)), noise)[0][..., 0]) / np.sqrt(grid.lengths)


@pytest.fixture(scope="module")
def sample():
    return normals(Noise(stream(0), 1 << 20))


def test_moments(sample):
    for power, mean, variance in ((1, 0, 1), (2, 1, 2), (3, 0, 15), (4, 3, 96), (6, 15, 10170)):
        assert abs(np.mean(sample**power) - mean) < 4 * np.sqrt(variance / sample.size)


def test_tails_and_shape(sample):
    for level in (2, 3, 4, 4.7):
        expected = sample.size * stats.norm.sf(level)
        assert max(abs(np.sum(side * sample > level) - expected) for side in (1, -1)) < 4 * np.sqrt(expected)
    counts = np.bincount((stats.norm.cdf(sample.ravel()) * 1000).astype(int))
    assert stats.chisquare(counts).pvalue > 1e-3


def assert_independent(first, second):
    for change in (np.positive, np.square):
        assert abs(np.corrcoef(change(first).ravel(), change(second).ravel())[0, 1]) < 4.5 / np.sqrt(first.size)


def test_lanes_and_steps_are_independent(sample):
    blocks = sample.reshape(-1, 32 * 16)[:8192]  # every pair within a block, the two of a Box-Muller pair among them
    for values in (blocks, blocks**2):
        assert np.abs(np.corrcoef(values.T) - np.eye(512)).max() < 5.7 / np.sqrt(len(blocks))


def test_blocks_threads_iterations_and_neighbouring_seeds_are_independent(sample):
    assert_independent(sample[:-32], sample[32:])
    assert_independent(*np.split(sample, 2))
    first = normals(Noise(stream(0), 1 << 16))
    assert_independent(first, normals(Noise(stream(0), 1 << 16, iteration=1)))
    assert_independent(first, normals(Noise(stream(1), 1 << 16)))


def test_the_single_path_kernel_draws_as_well():
    values = normals(Noise(stream(0), 1 << 15), single=True)
    assert stats.kstest(values.ravel(), "norm").pvalue > 1e-3
    assert_independent(values[:-1], values[1:])


def test_threads_replay_the_same_numbers(sample):
    assert np.array_equal(normals(Noise(stream(0), 1 << 20), threads=1), sample)


def test_sobol_paths_are_brownian_and_evenly_spread():
    grid = TimeGrid.over(1, 5, np.array([0.13]))
    values = normals(Noise(stream(0), 1 << 17, replicates=8), grid)
    assert np.abs(np.cov(values.T) - np.eye(grid.steps)).max() < 2e-3  # independent draws would give 1e-2
    ends = np.sort(values @ np.sqrt(grid.lengths))
    assert np.abs(stats.norm.cdf(ends) - (np.arange(len(ends)) + 0.5) / len(ends)).max() < 1.3e-4


def test_halving_the_steps_keeps_the_brownian_path():
    grid, noise = TimeGrid.over(1, 150, np.array([0.13])), Noise(stream(0), 512, replicates=8)
    fine = normals(noise, grid.halved())
    np.testing.assert_allclose((fine[:, ::2] + fine[:, 1::2]) / np.sqrt(2), normals(noise, grid), atol=1e-9)


@pytest.mark.parametrize("single", [True, False])
@pytest.mark.parametrize("name", ["sin", "cos", "exp", "sinh", "cosh", "tanh", "atan"])
def test_the_inline_functions_are_accurate(name, single):
    stated = problem(initial=[0], drift=[getattr(sp, name)(u)], diffusion=None, running_cost=x)
    instance, law, wave = stated._instance, plain_values(1), name in ("sin", "cos")
    points = np.random.default_rng(0).normal(size=600) * np.geomspace(1e-9, 1e6, 600)
    points = np.append(points, [0, np.nan, *([] if wave else [np.inf, -np.inf, 1e300, -1e300, 709, -708])])
    kernel = path_kernel(instance.system, EULER, law, single=single)
    paths = Paths(kernel, instance, TimeGrid.over(1, 1, np.empty(0)), law, Resources())
    found = [paths.trace(np.array([[point]]), Noise(0, 1))[0][0, 1, 0] for point in points]
    with np.errstate(over="ignore"):
        exact = getattr(np, name.replace("atan", "arctan"))(points)
    np.testing.assert_allclose(found, exact, rtol=0 if wave else 1e-15, atol=7e-16 if wave else 1e-307)

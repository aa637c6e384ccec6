"""Finding where the grid scheme's gradient vanishes, with no rate to choose.

That gradient is not the derivative of any discrete cost, so a line search would stall on it. These iterations take
their step sizes from the last two gradients instead (Barzilai and Borwein).
"""

import functools
from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.estimates.extrapolation import STRAYS
from symsoc.runtime.divergence import diverged, divergence
from symsoc.runtime.mesh_paths import MeshPaths
from symsoc.runtime.noise import CHOICES, Noise, stream
from symsoc.solvers.curvature import measure_curvature
from symsoc.solvers.resting import cost_scales
from symsoc.solvers.trial import Trial

TOLERANCE = 1e-5  # on the last step, relative to the control
_REACH_GROWTH = 1.2
_ADVICE = "Use more `steps`, a narrower `domain`, or bounds on the controls."

# Takes the weights, the cost and the relative change after each iteration.
Report = Callable[[Array, float, float], None]


def settle_open_loop(
    trial: Trial, u: Array, noise: Noise, most: int, tolerance: float, seed: int | None, report: Report
) -> tuple[Array, bool]:
    """With a `seed`, a start that is stationary is disturbed first: it may be no minimum."""
    point = trial(u, noise)
    if not point.is_finite:
        raise divergence(trial.paths, u, noise, "The first iteration diverged", _ADVICE)
    curvature = measure_curvature(trial, u, noise, point)
    steps, units = curvature.steps(trial), curvature.units
    still = np.abs(steps * point.gradient).max(axis=0) < 1e-9 * units
    if seed is not None and still.any():
        u = trial.project(u + 1e-2 * still * units * np.random.default_rng(stream(seed, CHOICES)).normal(size=u.shape))
        point = trial(u, noise)
    rate, costs = 1.0, [point.value]
    for iteration in range(most):
        size = max(float(np.linalg.norm(u)), 1e-6 * units.max(), 1e-300)
        if (
            iteration
            and np.linalg.norm(trial.project(u - max(rate, 1) * steps * point.gradient) - u) <= tolerance * size
        ):
            return u, True
        # The cost only guards against a wild step, so it is given slack.
        ceiling = max(costs[-10:]) + 0.05 * (costs[0] - min(costs)) + 1e-4 * abs(costs[0])
        for _ in range(12):
            moved = trial.project(u - rate * steps * point.gradient)
            there = trial(moved, noise)
            if there.value <= ceiling and there.is_finite and there.outside <= point.outside + STRAYS:
                break
            rate /= 4
        if diverged(moved) or diverged(there.value) or not there.is_finite:
            what = f"The iteration diverged at iteration {iteration + 1}, so the cost may be unbounded below"
            raise divergence(trial.paths, moved, noise, what, _ADVICE)
        step, change = moved - u, there.gradient - point.gradient
        product = np.vdot(step, change)
        rate = min(np.vdot(step, step / steps) / product, 10 * rate) if product > 0 else 3 * rate
        u, point = moved, there
        costs.append(point.value)
        report(u, point.value, float(np.linalg.norm(step)) / max(float(np.linalg.norm(u)), 1e-300))
    return u, False


def settle_surface(trial: Trial, u: Array, noise: Noise, most: int, report: Report) -> tuple[Array, bool]:
    """Backward in time: the gradient at one time depends only on the control then and later, point by point."""
    paths, grid = trial.paths, trial.grid
    assert isinstance(paths, MeshPaths)
    instance, controls = paths.instance, paths.instance.system.controls
    u, shape = u.copy(), (paths.mesh.size, controls)
    rates, settled = None, True
    for n in reversed(range(grid.steps)):
        times = np.full(shape[0], grid.times[n])

        def slope_at(values: Array, n: int = n) -> Array:
            u[n] = values.ravel()
            return paths.slope_at(n, u, noise).reshape(shape)

        values = instance.project(times, u[min(n + 1, grid.steps - 1)].reshape(shape).copy())
        slope = slope_at(values)
        if rates is None:
            scales = instance.control_scales if instance.model.control_set else cost_scales(instance, values[0])
            rates = _first_rates(
                slope_at, functools.partial(instance.project, times), values, slope, scales / scales.min()
            )
        reach = np.full((shape[0], 1), np.inf)  # it halves whenever a point steps over a kink, on which it may rest
        for _ in range(most):
            step = instance.project(times, values - rates * slope) - values
            step *= np.fmin(reach / np.abs(step).max(axis=1, keepdims=True), 1)
            if np.abs(step).max() <= TOLERANCE * np.abs(values).max():
                break
            for _ in range(30):  # back from where the equations are undefined
                later = slope_at(values + step)
                undefined = ~np.isfinite(later).all(axis=1, keepdims=True)
                if not undefined.any():
                    break
                step, rates = np.where(undefined, step / 4, step), np.where(undefined, rates / 4, rates)
            if diverged(later):
                raise divergence(paths, u, noise, f"The iteration diverged at t = {grid.times[n]:g}", _ADVICE)
            product = (step * (later - slope)).sum(axis=1, keepdims=True)
            length = (step * step / rates).sum(axis=1, keepdims=True)
            moving = np.abs(step).max(axis=1, keepdims=True) > 1e-3 * TOLERANCE * np.abs(values).max()
            rates = rates * np.where(moving, np.where(product > length / 4, length / np.maximum(product, 1e-300), 4), 1)
            if instance.system.kinks:
                passed = (step * later).sum(axis=1, keepdims=True) > 0
                reach = np.where(passed, np.abs(step).max(axis=1, keepdims=True) / 2, _REACH_GROWTH * reach)
            values, slope = values + step, later
        else:
            settled = False
        u[n] = values.ravel()
        report(u, np.nan, (grid.steps - n) / grid.steps)
    return u, settled


def _first_rates(
    slope_at: Callable[[Array], Array], project: Callable[[Array], Array], values: Array, slope: Array, scales: Array
) -> Array:
    """For each point, the reciprocal of the Hamiltonian's largest curvature in a control, at the controls' scales."""
    found = np.zeros((len(values), 1))
    for size in (1e-3 * np.abs(values).max() or 1e-9, 1e-3, 1e3):
        for direction in np.diag(scales):
            up, down = project(values + size * direction), project(values - size * direction)
            change = np.abs((slope_at(up) - slope_at(down)) * scales).max(axis=1, keepdims=True)
            resolved = change > 1e-11 * np.abs(slope).max(axis=1, keepdims=True)
            found = np.fmax(
                found, resolved * change / np.maximum(np.abs((up - down) / scales).max(axis=1, keepdims=True), 1e-300)
            )
        if found.any():
            break
    slope_at(values)
    return scales**2 / np.where(found > 0, found, found.max() or np.abs(slope).max() or 1)

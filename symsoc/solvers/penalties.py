"""Scaling the constraints on means against the cost, so that no penalty depends on units."""

from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.runtime.lagrangian import Lagrangian
from symsoc.runtime.noise import Noise
from symsoc.solvers.trial import Trial


def compliances(trial: Trial, weights: Array, noise: Noise, newton: Callable[[Array], Array]) -> Array:
    """How far each constraint's excess gives way under a unit multiplier. Its reciprocal is a natural penalty."""
    objective = trial.objective
    kept = objective.multipliers.copy(), objective.penalties.copy()
    objective.multipliers[:], objective.penalties[:] = 0, 0
    base = trial(weights, noise).gradient
    found = np.zeros(len(objective.constraints))

    def slope_of(j: int, multiplier: float) -> Array:
        objective.multipliers[:, j] = multiplier
        slope = (trial(weights, noise).gradient - base) / multiplier
        objective.multipliers[:, j] = 0
        return slope

    for j in range(len(found)):
        for multiplier in (1.0, 1e9, 1e18):  # until the constraint's gradient stands out of the cost's rounding
            slope = slope_of(j, multiplier)
            if multiplier * np.abs(slope).max() > 1e-9 * np.abs(base).max():
                break
        # The constraint's own rounding, as in a variance that is still zero, is not proportional to the multiplier.
        if multiplier == 1 or np.abs(slope_of(j, np.pi * multiplier) - slope).max() < 1e-3 * np.abs(slope).max():
            found[j] = np.vdot(slope, newton(slope))
    objective.multipliers[:], objective.penalties[:] = kept
    return np.nan_to_num(found)


def natural_penalties(compliance: Array) -> Array:
    """Zero for a constraint that does not respond yet."""
    return np.divide(1, compliance, out=np.zeros_like(compliance), where=compliance > 1e-300)


def covered_ranges(objective: Lagrangian, excess: Array) -> Array:
    """The range that each constrained quantity covers, from the start on."""
    values = np.vstack([np.where(objective.shares > 0, excess, np.nan), objective.paths.instance.initial_excess])
    return np.nanmax(values, axis=0) - np.nanmin(values, axis=0)


def worst_violation(trial: Trial, weights: Array, noise: Noise) -> tuple[float, object]:
    """Relative to the constraint's range, and that constraint."""
    objective = trial.objective
    if not objective.constraints:
        return 0.0, None
    excess = trial(weights, noise, backward=False).excess
    violations = objective.violations(excess).max(axis=0)
    relative = violations / (np.maximum(covered_ranges(objective, excess), violations) + 1e-300)
    return float(relative.max()), objective.constraints[relative.argmax()].relation

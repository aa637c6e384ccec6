"""The first rung: the best of a few starts, on a grid fine enough to tell which that is."""

import numpy as np

from symsoc.arrays import Array
from symsoc.runtime.noise import CHOICES, stream
from symsoc.solvers.adaptive.fit import Breakdown, Fit
from symsoc.solvers.adaptive.fitter import MOST_ITERATIONS, Fitter
from symsoc.solvers.starting import first_weights

MOST_FAILURES = 3  # each on a finer grid, before a cost counts as unbounded or a constraint as impossible

# A feedback starts from the best open-loop control. It then changes where its own paths go, so at first it looks
# again after this many iterations.
_FIRST_ITERATIONS = (3, 10, 40)
MOST_LOOKS = 30


def explore(fitter: Fitter) -> tuple[Fit, float]:
    """The first fit, and the cost at the start."""
    rungs, failures = fitter.rungs, 0
    rungs.stabilise(fitter.noise, 1)
    while True:
        try:
            best, idle_cost = _best_start(fitter)
            for most in _FIRST_ITERATIONS if fitter.request.policy.feedback else ():
                rungs.follow(best.trial, best.weights)
                best = fitter.solve(0, 1, best, most)
            rungs.follow(best.trial, best.weights)
            for _ in range(MOST_LOOKS * fitter.request.policy.feedback):
                if rungs.spread.resembles(best.spread):
                    break
                best = fitter.solve(0, 1, best, _FIRST_ITERATIONS[1])
                rungs.follow(best.trial, best.weights)
            cost, doubt = best.point.cost, float(np.ptp(best.trial.objective.replicate_values(best.point)))
            gain = max(min(abs(idle_cost - cost), 10 * (abs(cost) + best.energy)), 1e-3 * (abs(cost) + best.energy))
            if abs(fitter.on_finer_grid(best, 0, 1).cost - cost) <= 0.2 * gain + doubt or not rungs.refine():
                return best, idle_cost
        except Breakdown as breakdown:
            failures += not breakdown.diverged
            if failures > MOST_FAILURES or not rungs.refine():
                raise breakdown.error() from None


def _best_start(fitter: Fitter) -> tuple[Fit, float]:
    """Zero is often a stationary point that is no minimum, so a few seeded disturbances are tried as well."""
    request, feedback = fitter.request, fitter.request.policy.feedback
    trial = fitter.rungs.trial(0, 1)
    start = first_weights(request, trial)
    plain = fitter.begin(trial, start, rigid=feedback)
    idle_cost, units = plain.point.cost, plain.curvature.units
    newton = np.abs(plain.point.gradient * plain.curvature.steps(trial))
    still = any(unit and newton[:, trial.family.groups == i].max() < 1e-3 * unit for i, unit in enumerate(units))
    simple = request.instance.system.is_linear_quadratic
    tries = 0 if request.guess else (1 if simple else 5) if still else 0 if simple or feedback else 1

    found, failures = [], []
    for attempt in range(tries + 1):
        try:
            fit = plain
            if attempt:
                weights = trial.project(start + _disturbance(plain, request.seed, attempt))
                fit = Fit(fitter.rungs.trial(0, 1), weights, fitter.noise, plain.spread, fitter.budget, feedback)
            found.append(fitter.finish(fit, _FIRST_ITERATIONS[-1] if feedback else MOST_ITERATIONS, slack=3))
        except Breakdown as breakdown:
            failures.append(breakdown)
            if not attempt and not still:
                raise
    if not found:
        raise failures[0]
    # A later start must be clearly better: among equal minima, the first is kept.
    margin = 1e-3 * found[0].energy + 1e-9 * abs(found[0].point.cost)
    return min(found, key=lambda fit: fit.point.value + margin * (fit is not found[0])), idle_cost


def _disturbance(fit: Fit, seed: int, attempt: int) -> Array:
    """A few slow waves in each control, of a size that varies with the attempt."""
    trial, units = fit.trial, fit.curvature.units
    phases = np.outer(trial.times / trial.grid.times[-1], np.pi * np.arange(6))
    heights = np.random.default_rng(stream(seed, CHOICES, attempt)).normal(size=(6, len(units)))
    waves = np.cos(phases) @ heights * units * (0.05, 0.15, 0.5)[attempt % 3]
    return waves[:, trial.family.groups] * trial.family.offsets

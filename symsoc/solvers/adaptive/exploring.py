"""The first rung: the best of a few starts, on a grid fine enough to tell which that is."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.solvers.adaptive.fit import Fit
from symsoc.solvers.adaptive.fitter import MOST_ITERATIONS, Fitter
from symsoc.solvers.optimiser.breakdown import MOST_FAILURES, Breakdown
from symsoc.solvers.solver import Request
from symsoc.solvers.starting import first_weights
from symsoc.solvers.trial import Trial

# A feedback starts from the best open-loop control. It then changes where its own paths go, so at first it looks
# again after this many iterations.
_FIRST_ITERATIONS = (3, 10, 40)
MOST_LOOKS = 30
_NO_WAY_IN = (
    "The paths leave where the cost is defined, below a root or a logarithm or beyond a pole, under every control "
    "tried. Pass a `guess` that keeps them inside, or write with Max what the cost is beyond."
)
_SLACK = 3  # starts are only compared, so they need less accuracy
_SLIGHT = 1e-3  # of a control's unit for a step, and of its energy for a cost
_ROUNDING = 1e-9
_TRUSTED_SHIFT = 0.2  # of the gain: by how much the cost may move when the steps are halved
_MOST_GAIN = 10  # times the cost and energy of the answer: a start that diverges says nothing of the scale
_STARTS_FROM_A_STATIONARY_POINT = 5
_HEIGHTS = (0.05, 0.15, 0.5)  # of a disturbance, in units


def explore(fitter: Fitter) -> tuple[Fit, float]:
    """The first fit, and the cost of the control that a solve with no guess starts from."""
    trials, failures = fitter.trials, 0
    trials.stabilise(trials.noise(trials.first_rung), trials.first_rung.detail)
    while True:
        try:
            best, idle_cost = _best_start(fitter)
            fitter.follow(best)
            best = _with_feedback(fitter, best) if fitter.request.policy.feedback else best
            if best.point.outside > 1 / 2:
                raise Breakdown(lambda: SolveError(_NO_WAY_IN))
            if _holds_on_finer_steps(fitter, best, idle_cost) or not trials.refine():
                return best, idle_cost
        except Breakdown as breakdown:
            failures += not breakdown.diverged
            if failures > MOST_FAILURES or not trials.refine():
                raise breakdown.error() from None


def _with_feedback(fitter: Fitter, fit: Fit) -> Fit:
    for look, most in enumerate([*_FIRST_ITERATIONS, *[_FIRST_ITERATIONS[1]] * MOST_LOOKS]):
        if look >= len(_FIRST_ITERATIONS) and fitter.trials.spread.resembles(fit.landscape.spread):
            break
        fit = fitter.solve(fitter.trials.first_rung, fit, most)
        fitter.follow(fit)
    return fit


def _holds_on_finer_steps(fitter: Fitter, fit: Fit, idle_cost: float) -> bool:
    cost, doubt = fit.point.cost, float(np.ptp(fit.trial.objective.replicate_values(fit.point)))
    size = abs(cost) + fit.energy
    gain = max(min(abs(idle_cost - cost), _MOST_GAIN * size), _SLIGHT * size)
    return abs(fitter.on_finer_grid(fit, fitter.trials.first_rung).cost - cost) <= _TRUSTED_SHIFT * gain + doubt


def _best_start(fitter: Fitter) -> tuple[Fit, float]:
    """Zero is often a stationary point that is no minimum, so a few seeded disturbances are tried as well."""
    request, feedback, rung = fitter.request, fitter.request.policy.feedback, fitter.trials.first_rung
    trial = fitter.trials.at(rung.level, rung.detail)
    start = first_weights(request, trial)
    land = plain = fitter.survey(rung, trial, start, rigid=feedback)
    newton, units = np.abs(plain.start.point.gradient * plain.curvature.steps(trial)), plain.curvature.units
    groups = trial.family.groups
    still = any(newton[:, groups == i].max() <= _SLIGHT * unit for i, unit in enumerate(units))

    shifted = plain.scanned() if still and not request.guess else plain.start

    def starts() -> Iterator[Array]:
        for attempt in range(1, 1 + _further_starts(request, still)):
            yield trial.project(start + plain.disturbance(request.seed, attempt) * _HEIGHTS[attempt % len(_HEIGHTS)])
        if shifted is not plain.start:
            yield shifted.weights

    found, failures = [], []
    for attempt, weights in enumerate(itertools.chain([start], starts())):
        try:
            if attempt:
                land = fitter.survey(rung, fitter.trials.at(rung.level, rung.detail), weights, feedback)
            found.append(fitter.descend(land, _FIRST_ITERATIONS[-1] if feedback else MOST_ITERATIONS, _SLACK))
        except Breakdown as breakdown:
            failures.append(breakdown)
            if not attempt and not still:
                raise
    if not found:
        raise failures[0]
    # A later start must be clearly better: among equal minima, the first is kept.
    margin = _SLIGHT * found[0].energy + _ROUNDING * abs(found[0].point.cost)
    best = min(found, key=lambda fit: (fit.point.outside, fit.point.value + margin * (fit is not found[0])))
    return best, plain.start.point.cost if request.guess is None or not feedback else _idle_cost(fitter, trial)


def _idle_cost(fitter: Fitter, trial: Trial) -> float:
    weights = first_weights(dataclasses.replace(fitter.request, guess=None), trial)
    return trial(weights, fitter.trials.noise(fitter.trials.first_rung), backward=False).cost


def _further_starts(request: Request, is_stationary: bool) -> int:
    if request.guess:
        return 0
    has_one_minimum = request.instance.system.is_linear_quadratic
    if is_stationary:
        return 1 if has_one_minimum else _STARTS_FROM_A_STATIONARY_POINT
    return 0 if has_one_minimum or request.policy.feedback else 1

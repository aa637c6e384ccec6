"""The one check behind `converged`. It shares no grid and no paths with the search.

It confirms that the control costs what the search says, that its constraints hold and its paths stay where the
formulas are defined, and that no rival nearby is better.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.formula import controller_for
from symsoc.control.law import plain_values
from symsoc.estimates.cost import Assessment, aim, assess, estimate_cost, first_grid, first_noise, measure_once
from symsoc.estimates.excursions import find_excursion, require_assumptions
from symsoc.estimates.extrapolation import REPLICATES, Limit, sampling_bound
from symsoc.estimates.running import Driven
from symsoc.runtime.lagrangian import Duals, Lagrangian
from symsoc.runtime.noise import MOST_LANES, Tail
from symsoc.solvers.optimiser.budget import OutOfBudget
from symsoc.solvers.outcome import Outcome
from symsoc.solvers.solver import Request
from symsoc.solvers.starting import idle_values
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid

_LUCK = 1.5  # two 95% bounds are widened by this much before they count as disagreeing
_MOST_DOUBT = 0.05  # of the cost's scale: a claim that is vaguer than this is held to it all the same
_OVERSTATED = 4  # by what factor a claim's scale may exceed what the check sees
_LEAST_COMPARED, _MOST_COMPARED = 4 * MOST_LANES * REPLICATES, 1 << 18  # paths

# From a control, the gain that it may leave, and any costly tail, to a control that may be better by more.
Seek = Callable[[Controller, float, Tail | None], Controller | None]


@dataclass(frozen=True)
class Claim:
    """What a search says of its control."""

    controller: Controller
    steps: int
    cost: float  # in continuous time; NaN if it makes no claim
    doubt: float
    scale: float  # of the cost: the tolerance is a share of this
    tolerance: float
    ranges: Array = field(default_factory=lambda: np.empty(0))  # likewise, of each constraint
    tail: Tail | None = None
    duals: Duals | None = None


@dataclass(frozen=True)
class Verdict:
    assessment: Assessment
    broken: list[str]  # a clause for each constraint that does not hold
    faults: list[str]  # and for all else that is wrong
    rival: Controller | None = None  # a better control
    is_final: bool = False  # whether finer steps or more paths would not help

    @property
    def failures(self) -> list[str]:
        return self.faults + self.broken

    @property
    def tail(self) -> Tail | None:
        return self.assessment.limit.noise.tail


def check(request: Request, claim: Claim, seek: Seek | None, deadline: float = math.inf) -> Verdict:
    """With no `seek`, no rival is sought: that serves for a control that is already known to fall short."""
    instance = request.instance
    driven = Driven(instance, claim.controller, request.resources)
    allowed, slack = claim.tolerance * claim.scale, claim.tolerance * claim.ranges
    noise = first_noise(driven, request.seed, claim.tail)

    def measured(at_least: int) -> tuple[Assessment, bool]:
        """And whether it bears the claim out. It need be no more accurate than the claim is."""

        def accuracy(cost: float) -> float:
            if not math.isfinite(claim.doubt):
                return aim(instance, cost, claim.tolerance)
            return max(allowed / 2, min(claim.doubt, _vaguest(instance, claim, cost) / 2))

        found = assess(driven, first_grid(driven, at_least), noise, accuracy, slack / 2, deadline=deadline)
        cost, error = found.estimate
        doubt = min(claim.doubt + error, _vaguest(instance, claim, cost))
        return found, math.isfinite(cost) and not abs(cost - claim.cost) > _LUCK * doubt + allowed

    # Noisy paths are dear on fine steps, which are then taken only to look at constraints, or before blame is laid.
    fine = claim.steps // 2
    found, agrees = measured(0 if instance.model.is_random and not len(slack) else fine)
    if not agrees and found.limit.grid.steps < fine:
        found, agrees = measured(fine)
    limit, constraints = found.limit, instance.model.constraints
    if (scale := _vouched_scale(request, claim.scale, limit)) < claim.scale:
        return check(request, replace(claim, scale=scale), seek, deadline)
    off = np.flatnonzero(~(found.excesses <= slack + np.minimum(limit.errors[1:], slack)))
    broken = [f"{constraints[j].relation} is off by {found.excesses[j]:.3g}" for j in off]

    if np.isnan(limit.values[0]):
        return Verdict(found, [], ["its paths diverge in continuous time"])
    require_assumptions(driven, limit.grid.halved(), noise.key, claim.tolerance)
    past_a_wall = bool(np.isinf(limit.values[0]))
    excursion = find_excursion(driven, limit.grid.halved(2), noise.key, claim.tolerance, past_a_wall)
    if past_a_wall or excursion:
        fault = excursion or f"{limit.outside:.1e} of the paths leave where the cost is defined"
        return Verdict(found, broken, [fault], is_final=not past_a_wall and not broken)
    if not agrees:
        return Verdict(found, broken, [f"the search reached a cost of {claim.cost:.6g}, but it is {found.estimate}"])
    if found.estimate.cost_error > max(allowed, _vaguest(instance, claim, found.estimate.cost)) > 0:
        return Verdict(found, broken, [f"its cost is known only as {found.estimate}"])
    if broken or seek is None:
        return Verdict(found, broken, [])
    try:
        rival = seek(claim.controller, allowed, limit.noise.tail)
    except OutOfBudget:
        return Verdict(found, [], ["there was no time to look for a better control nearby"])
    gain, doubt = _gain(request, claim, rival, limit) if rival else (0.0, 0.0)
    if gain - doubt > allowed:
        return Verdict(found, [], [f"a control nearby costs {gain:.3g} less"], rival)
    return Verdict(found, [], [])


def _vaguest(instance: Instance, claim: Claim, cost: float) -> float:
    return max(_MOST_DOUBT * claim.scale, aim(instance, cost, 2 * _MOST_DOUBT))


def _vouched_scale(request: Request, scale: float, limit: Limit) -> float:
    """A search that has gone astray may name any scale, and so excuse any error.

    A scale far above the cost itself is believed only as far as the control differs in cost from doing nothing.
    """
    instance, cost = request.instance, float(limit.values[0])
    if not scale > _OVERSTATED * instance.magnitude(cost):
        return scale
    ends, law = np.array([0, instance.horizon]), plain_values(instance.system.controls)
    idle = controller_for(instance, law, ends, idle_values(instance)[None])
    level = measure_once(Driven(instance, idle, request.resources), limit.grid, limit.noise)
    stake = instance.magnitude(cost) + abs(level.values[:, 0].mean() - cost)
    return stake if scale > _OVERSTATED * stake > 0 else scale


def _gain(request: Request, claim: Claim, rival: Controller, limit: Limit) -> tuple[float, float]:
    """What the rival saves on common paths, with a bound on the error of that. Constraints count at their prices."""
    noise = replace(limit.noise, paths=_LEAST_COMPARED if limit.noise.paths > 1 else 1).towards(limit.noise.tail)
    pair = [Driven(request.instance, controller, request.resources) for controller in (claim.controller, rival)]
    grid = TimeGrid.over(request.instance.horizon, limit.grid.steps, np.append(pair[0].breaks, pair[1].breaks))

    def values(driven: Driven, halvings: int) -> Array:
        paths, rows = driven.paths(grid.halved(halvings))
        objective = Lagrangian(paths, claim.duals)
        point = objective(rows, noise, backward=False)
        return objective.replicate_values(point) + (np.nan if point.outside > limit.outside else 0)

    while True:
        with np.errstate(all="ignore"):
            coarse, fine = (values(pair[0], halvings) - values(pair[1], halvings) for halvings in (1, 2))
            gain, sampling = float(fine.mean()), float(sampling_bound(fine[:, None])[0])
        is_close = abs(gain - claim.tolerance * claim.scale) < sampling
        if not is_close or noise.paths >= min(limit.noise.paths, _MOST_COMPARED):
            return gain, abs(gain - float(coarse.mean())) + sampling / 2
        noise = replace(noise, paths=4 * noise.paths)


def judged(request: Request, outcome: Outcome, verdict: Verdict, why: str, deadline: float = math.inf) -> Outcome:
    """The outcome with what the check found. `why` opens the warning, if the search itself fell short."""
    estimate, failures = verdict.assessment.estimate, verdict.failures
    is_accurate = estimate.cost_error <= aim(request.instance, estimate.cost, outcome.tolerance)
    known = estimate if is_accurate or why or failures else None
    if known is None and math.isfinite(deadline):  # a time limit covers the cost too
        driven = Driven(request.instance, outcome.controller, request.resources)
        known = estimate_cost(driven, request.seed, outcome.tolerance, tail=verdict.tail, deadline=deadline)
    words = why + f" The check found that {'; '.join(failures)}." * bool(failures)
    return replace(
        outcome,
        converged=not words,
        control_error=None if verdict.faults else outcome.control_error,
        cost=known,
        violations=verdict.assessment.violations,
        tail=verdict.tail,
        shortfall=words.strip(),
    )

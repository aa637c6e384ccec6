"""Where a solve starts: a control inside the domain of the equations, and a first look at the paths."""

from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.policies.policy import Control, Spread
from symsoc.runtime.noise import PILOT, Noise, stream
from symsoc.solvers.solver import Request
from symsoc.solvers.stabiliser import Stabiliser, find_stabiliser
from symsoc.solvers.trial import Trial
from symsoc.system.instance import Instance


def resting_spread(instance: Instance) -> Spread:
    """One path that stays at the start: what a policy is sized by before any path has been run."""
    start = instance.typical_start[: instance.system.states]
    return Spread(np.array([0, instance.horizon]), np.array([[start, start]]))


def idle_control(instance: Instance, stretch: float = 1.0) -> Control:
    """Zero, or the nearest control at which the equations and their slopes are defined, as with a cost of -log(u)."""
    target, inward = instance.remember("idle", lambda: _find_idle(instance))

    def control(times: Array, states: Array) -> Array:
        count = max(len(times), len(states))
        return _near_zero(instance, np.broadcast_to(times, count), stretch * target, inward)

    return control


def _near_zero(instance: Instance, times: Array, target: Array, inward: float) -> Array:
    nearest = instance.project(times, np.zeros((len(times), len(target))))
    return nearest + inward * (instance.project(times, nearest + target) - nearest) if inward else nearest


def _find_idle(instance: Instance) -> tuple[Array, float]:
    system = instance.system
    zero = np.zeros(system.controls)
    formulas = [f for f in (*system.drift, *system.diffusion.values(), system.running_cost) if f.risky]
    if not formulas or not g.inputs_of(formulas, "u"):
        return zero, 0.0
    whole = g.total(formulas)
    outputs = system.remember("domain", lambda: [whole, *gradient(whole, system.u)])
    times = (np.arange(7) + 0.5) / 7 * instance.horizon

    def defined(target: Array, inward: float) -> bool:
        u = _near_zero(instance, times, target, inward)
        table = instance.values.table(outputs, times, u=u.T, x=instance.typical_start, means=np.ones(len(system.means)))
        return bool(np.isfinite(table).all())

    if defined(zero, 0.0):
        return zero, 0.0
    # Small sizes come first: from there, a utility pulls a control up without draining a state on the way.
    rng = np.random.default_rng(0)
    signs = [zero + 1, zero - 1, *rng.choice([-1.0, 0.0, 1.0], (8 * (system.controls > 1), system.controls))]
    for size in (1e-6, 1e-3, 0.1, 1.0, 3.0, 10.0, 100.0, 1e3, 1e6, 1e9):
        for sign in signs:
            if defined(2 * size * sign, 0.5):
                return 2 * size * sign, 0.5
    raise SolveError(
        "The equations or their derivatives are undefined at the initial state for every control tried. Check "
        "`initial`, or pass a `guess` at which they are defined."
    )


def stabiliser(request: Request) -> Stabiliser | None:
    instance = request.instance
    if not request.policy.feedback or request.guess is not None:
        return None
    return instance.remember("stabiliser", lambda: find_stabiliser(instance, idle_control(instance)))


def pilot_noise(request: Request, steps: int) -> Noise:
    """Enough paths to show where they go, in little memory."""
    instance = request.instance
    paths = min(max(1_000_000 // (steps * instance.system.states), 64), 2048 if request.policy.feedback else 512)
    return Noise(stream(request.seed, PILOT), paths if instance.model.is_random else 1)


def first_weights(request: Request, trial: Trial) -> Array:
    family, instance = trial.family, request.instance

    def weights_for(stretch: float) -> Array:
        guess = request.guess
        rows = (
            family.start(idle_control(instance, stretch), trial.times)
            if guess is None
            else family.fit(guess, trial.times)
        )
        return trial.project(np.ascontiguousarray(rows, float))

    weights = weights_for(1)
    if request.guess is not None:
        return weights
    noise = Noise(stream(request.seed, PILOT), 256 if instance.model.is_random else 1)
    if tame := stabiliser(request):
        tamed = trial.project(np.ascontiguousarray(family.fit(tame.control, trial.times), float))
        idle_cost, tamed_cost = (trial(w, noise, backward=False).cost for w in (weights, tamed))
        if np.isfinite(tamed_cost) and not idle_cost < tamed_cost + 3 * abs(tamed_cost):
            return tamed
    if instance.remember("idle", lambda: _find_idle(instance))[1]:
        # At the edge of its domain the cost is far steeper than at the optimum. Walk inward while it falls, and
        # while no constraint suffers.
        point, violations = trial(weights, noise, backward=False), trial.objective.violations
        for power in range(1, 60):
            further = weights_for(2.0**power)
            later = trial(further, noise, backward=False)
            breaks = np.any(violations(later.excess).max(axis=0) > violations(point.excess).max(axis=0).clip(0))
            if breaks or not later.cost < point.cost:
                break
            weights, point = further, later
    return weights


def scout(request: Request, make_trial: Callable[[Spread], Trial]) -> Spread:
    """Where the paths go under the starting control. An open-loop policy needs that only to read a feedback guess."""
    spread = resting_spread(request.instance)
    guess_is_feedback = request.guess is not None and request.guess.law.feedback
    for _ in range(request.policy.feedback + 2 * guess_is_feedback):
        trial = make_trial(spread)
        spread = trial.spread(first_weights(request, trial), pilot_noise(request, trial.grid.steps))
    return spread

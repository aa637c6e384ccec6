"""Where a solve starts: a control inside the domain of the equations, and a first look at the paths."""

import itertools
from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.estimates.extrapolation import STRAYS
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.policies.policy import Control, Spread
from symsoc.runtime.lagrangian import Point
from symsoc.runtime.noise import PILOT, Noise, stream
from symsoc.solvers.resting import cost_scales, find_rest
from symsoc.solvers.solver import Request
from symsoc.solvers.stabiliser import Stabiliser, find_stabiliser
from symsoc.solvers.trial import Trial
from symsoc.system.instance import Instance

_FIRST_PATHS = 256
_FAR_BETTER = 3  # a start other than zero must save this many times its own cost
_MOSTLY = 0.05  # of the paths past a wall: fewer may be an overshoot of long steps
_SHIFT_SIZES, _MOST_DIRECTIONS, _MOST_DOUBLINGS = 2.0 ** np.arange(-30, 30, 0.5), 4, 60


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
                target = 2 * size * sign
                for control in np.eye(system.controls, dtype=bool)[:_MOST_DIRECTIONS]:  # move only those that must
                    target = rest if defined(rest := np.where(control, 0, target), 0.5) else target
                return target, 0.5
    raise SolveError(
        "The equations or their derivatives are undefined at the initial state for every control tried. Check "
        "`initial`, or pass a `guess` at which they are defined."
    )


def idle_values(instance: Instance) -> Array:
    return idle_control(instance)(np.array([instance.horizon / 2]), instance.typical_start[None])[0]


def _rest(instance: Instance) -> Array | None:
    return instance.remember("rest", lambda: find_rest(instance, idle_values(instance)))


def _constant(instance: Instance, values: Array) -> Control:
    def control(times: Array, states: Array) -> Array:
        count = max(len(times), len(states))
        return instance.project(np.broadcast_to(times, count), np.tile(values, (count, 1)))

    return control


def stabiliser(request: Request) -> Stabiliser | None:
    instance = request.instance
    if not request.policy.feedback or request.guess is not None:
        return None
    rest = _rest(instance)
    around = idle_control(instance) if rest is None else _constant(instance, rest)
    return instance.remember("stabiliser", lambda: find_stabiliser(instance, around))


def pilot_noise(request: Request, steps: int, wanted: int = 0) -> Noise:
    """Enough paths to show where they go, in little memory."""
    instance = request.instance
    paths = min(
        max(1_000_000 // (steps * instance.system.states), 64), max(2048 if request.policy.feedback else 512, wanted)
    )
    return Noise(stream(request.seed, PILOT), paths if instance.model.is_random else 1)


def first_weights(request: Request, trial: Trial) -> Array:
    """The guess; or else zero, unless another simple control is far better."""
    family, instance = trial.family, request.instance
    noise = Noise(stream(request.seed, PILOT), _FIRST_PATHS if instance.model.is_random else 1)

    def weights_for(control: Control, imitate: Callable[[Control, Array], Array] = family.start) -> Array:
        return trial.project(np.ascontiguousarray(imitate(control, trial.times), float))

    def at(weights: Array) -> Point:
        return trial(weights, noise, backward=False)

    def better(old: Array, new: Array) -> Array:
        before, after = at(old), at(new)
        margin = _FAR_BETTER * instance.magnitude(after.cost)
        wins = after.outside < before.outside or (
            after.outside == before.outside and not before.cost < after.cost + margin
        )
        return new if wins and np.isfinite(after.cost) else old

    if request.guess is not None:
        return weights_for(request.guess, family.fit)
    weights = zero = weights_for(idle_control(instance))
    rest = None if request.literal else _rest(instance)

    def cleared(origin: Array) -> Array:
        """The constant control at the origin or, if its paths pass a wall, the nearest whose paths do not."""
        if instance.system.walls and at(constant(origin)).outside > _MOSTLY:
            key = type(request.policy), origin.tobytes()
            origin = instance.remember(key, lambda: _clear_of_walls(instance, origin, lambda u: at(constant(u))))
        return origin

    def constant(values: Array) -> Array:
        return weights_for(_constant(instance, values), family.fit)

    if rest is not None and family.groups_are_controls:
        weights = better(weights, constant(cleared(rest)))
    if tame := stabiliser(request):
        weights = better(weights, weights_for(tame.control, family.fit))
    if instance.system.walls and at(weights).outside > _MOSTLY:
        weights = better(weights, constant(cleared(idle_values(instance) if rest is None else rest)))
    if weights is zero and instance.remember("idle", lambda: _find_idle(instance))[1]:
        # At the edge of its domain the cost is far steeper than at the optimum. Walk inward while it falls, and
        # while no constraint suffers and no wall is passed.
        point, violations = at(weights), trial.objective.violations
        for power in range(1, _MOST_DOUBLINGS):
            later = at(further := weights_for(idle_control(instance, 2.0**power)))
            breaks = np.any(violations(later.excess).max(axis=0) > violations(point.excess).max(axis=0).clip(0))
            if breaks or later.outside > point.outside or not later.cost < point.cost:
                break
            weights, point = further, later
    return weights


def _clear_of_walls(instance: Instance, origin: Array, at: Callable[[Array], Point]) -> Array:
    """A constant control under which no path passes a wall, by steps of growing size in a few directions.

    Between one that passes a wall and one that leaves its own domain there may be a narrow gap, which halving finds.
    """
    directions = [np.ones(len(origin)), *np.eye(len(origin))[: _MOST_DIRECTIONS * (len(origin) > 1)]]
    rays = [side * direction * cost_scales(instance, origin) for direction in directions for side in (1, -1)]
    for near, far in itertools.pairwise(_SHIFT_SIZES):
        for number, ray in enumerate(rays):
            if not ray.any():
                continue
            low, high, size = near, far, far
            for _ in range(_MOST_DOUBLINGS):
                point = at(origin + size * ray)
                if np.isfinite(point.cost) and point.outside <= STRAYS:
                    return origin + size * ray
                if np.isfinite(point.cost) and size == far:
                    break
                low, high = (size, high) if np.isfinite(point.cost) else (low, size)
                size = (low + high) / 2
            else:
                rays[number] = 0 * ray
    return origin


def scout(request: Request, make_trial: Callable[[Spread], Trial]) -> Spread:
    """Where the paths go under the starting control. An open-loop policy needs that only to read a feedback guess."""
    spread = resting_spread(request.instance)
    guess_is_feedback = request.guess is not None and request.guess.law.feedback
    for _ in range(request.policy.feedback + 2 * guess_is_feedback):
        trial = make_trial(spread)
        spread = trial.spread(first_weights(request, trial), pilot_noise(request, trial.grid.steps))
    return spread

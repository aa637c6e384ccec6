"""A feedback that holds unstable dynamics, as a place to start.

Left alone, such paths grow exponentially. Their cost and gradient then describe states that no good control visits.
"""

from typing import NamedTuple

import numpy as np

from symsoc.arrays import Array
from symsoc.policies.policy import Control
from symsoc.system.instance import Instance

_MOST_STATES = 300  # the Schur form takes the cube of their number
_GROWTH = 2  # a mode is unstable if it grows by more than e to this power over the horizon


class Stabiliser(NamedTuple):
    control: Control
    growth: float  # the fastest unstable mode's rate, times the horizon


def find_stabiliser(instance: Instance, idle: Control) -> Stabiliser | None:
    """The feedback of least energy that stabilises the drift, linearised at the start. None if none is needed."""
    if instance.system.states > _MOST_STATES:
        return None
    A, B = _linearised(instance, idle)
    if not (np.isfinite(A).all() and np.isfinite(B).all()):
        return None
    rates, least = np.linalg.eigvals(A), _GROWTH / instance.horizon
    if rates.real.max() <= least:
        return None
    from scipy import linalg

    # This mirrors each unstable eigenvalue in the imaginary axis, so the closed loop is no stiffer than the open one.
    form, basis, count = linalg.schur(A.T, sort=lambda real, _: real > least)
    modes = basis[:, :count].T
    push = modes @ B
    gramian = linalg.solve_continuous_lyapunov(form[:count, :count].T, push @ push.T)
    gains, start = push.T @ np.linalg.pinv(gramian) @ modes, instance.typical_start[: len(A)]
    return Stabiliser(
        lambda times, states: idle(times, states) - (states - start) @ gains.T,
        np.abs(rates[rates.real > least]).max() * instance.horizon,
    )


def _linearised(instance: Instance, idle: Control) -> list[Array]:
    """The drift's slopes in the states and in the controls, by central differences."""
    system, states, start = instance.system, instance.system.states, instance.typical_start
    middle = np.array([instance.horizon / 2])
    point = np.append(start[:states], idle(middle, start[None, :states]))
    nudges = 1e-6 * np.where(point != 0, np.abs(point), np.abs(start).max() or 1)
    points = (point + np.vstack([np.diag(nudges), -np.diag(nudges)])).T
    x = [*points[:states], *start[states:]]
    drift = instance.values.table(system.drift[:states], middle.repeat(2 * len(point)), x=x, u=points[states:])
    with np.errstate(all="ignore"):
        return np.hsplit((drift[: len(point)] - drift[len(point) :]).T / (2 * nudges), [states])

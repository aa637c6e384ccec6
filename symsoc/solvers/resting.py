"""The control that does nothing, which is zero only if the user happens to count from there."""

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.system.instance import Instance
from symsoc.system.system import System

_NEWTON_STEPS, _SETTLED = 40, 1e-9


def find_rest(instance: Instance, idle: Array) -> Array | None:
    """For each control, the value that the running cost alone would choose, as 300 for (u - 300)**2.

    If the cost leaves a control free and so do its bounds, the value at which it stirs the states least. None if that
    is where `idle` is already, or if there is no such value.
    """
    times, u = np.array([instance.horizon / 2]), idle
    for _ in range(_NEWTON_STEPS):
        slope, bend, stir_slope, stir_bend = _at(instance, u)
        with np.errstate(all="ignore"):
            step = np.where(bend > 0, slope / bend, np.where(np.isinf(instance.spans), stir_slope / stir_bend, 0))
        u, before = instance.project(times, (u - np.nan_to_num(step, posinf=0, neginf=0))[None])[0], u
        if np.all(np.abs(u - before) <= _SETTLED * np.abs(u)):
            return None if np.array_equal(u, idle) else u
    return None


def cost_scales(instance: Instance, u: Array) -> Array:
    """Changes of the controls that cost alike; or ones, if the running cost does not say."""
    bends = _at(instance, u)[1]
    return bends**-0.5 if np.all((bends > 0) & (bends < np.inf)) else np.ones(len(u))


def _at(instance: Instance, u: Array) -> Array:
    system, times = instance.system, np.array([instance.horizon / 2])
    outputs, means = system.remember("rest", lambda: _slopes_and_bends(system)), np.ones(len(system.means))
    return instance.values.table(outputs, times, x=instance.typical_start, u=u, means=means).reshape(4, -1)


def _slopes_and_bends(system: System) -> list[g.Node]:
    stirred = list(system.diffusion.values()) if system.control_scales_noise else system.drift
    free = [i for i, bend in enumerate(system.running_bends) if bend is g.ZERO]
    slopes = gradient(g.dot(stirred, stirred), system.u) if free else [g.ZERO] * system.controls
    bends = [gradient(slopes[i], [u])[0] if i in free else g.ZERO for i, u in enumerate(system.u)]
    return [*system.running_slopes, *system.running_bends, *slopes, *bends]

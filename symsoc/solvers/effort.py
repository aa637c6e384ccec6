"""How large a control is, in terms of cost. Unlike its norm, that depends on no unit and on no zero."""

from typing import NamedTuple

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.control.controller import Controller
from symsoc.policies.policy import Spread
from symsoc.solvers.curvature import Curvature
from symsoc.solvers.trial import Trial

_THINNED = 1024  # samples are enough for a size
# The share of the cost that counts as effort: all that a constant control has, if the running cost does not hold it.
_SHARE_IF_FREE, _SHARE_IF_PAID = 1 / 4, 1 / 400
_LEEWAY = 3  # a control's norm may be this many times its effort's root before errors are weighed more
_MOST_STRINGENCY = 1e12  # beyond it, rounding would count
_LEAST_SCALE = 0.1  # of the effort, for a cost that happens to be near zero


class Effort(NamedTuple):
    scale: float  # of the cost, that tolerances are shares of
    stringency: Array  # for each control: by what factor the square of its relative error counts for more
    squares: Array  # and the mean square at which it alone would have all the effort


def measure_effort(trial: Trial, controller: Controller, spread: Spread, curvature: Curvature, cost: float) -> Effort:
    """Each control's variation, and its distance from what the running cost alone would choose, at its curvature."""
    instance, family = trial.paths.instance, trial.family
    system, magnitude = instance.system, instance.magnitude(cost)
    if family.law.plain:
        times, masses, u = trial.times, trial.mass, controller.rows_at(trial.times)
        x = list(instance.typical_start)
    else:
        times, states = (part[:: 1 + len(part) // _THINNED] for part in spread.samples)
        masses, u = np.full(len(times), instance.horizon / len(times)), controller(times, states)
        x = [*states.T, *instance.typical_start[system.states :]]
    nodes = [*system.running_slopes, *system.running_bends]
    table = instance.values.table(nodes, times, x=x, u=u.T, means=np.ones(len(system.means)))
    slopes, bends = np.hsplit(np.where(np.abs(table) < np.inf, table, 0), 2)
    if family.groups_are_controls:
        first = np.unique(family.groups, return_index=True)[1][: system.controls]
        measured = curvature.values[:, first]
        bends = measured if family.law.plain else trial.mass @ measured / trial.mass.sum() + 0 * u
    if not np.all(bends > 0):
        return Effort(magnitude or TINY, np.ones(system.controls), np.full(system.controls, np.inf))
    weights = masses @ bends
    variation = u - masses @ (bends * u) / weights
    paid = float(np.sum(masses @ (slopes * slopes / bends)))
    effort = float(np.sum(masses @ (bends * variation**2))) + paid
    effort += magnitude * (_SHARE_IF_PAID if paid else _SHARE_IF_FREE) + TINY
    square = np.sum(masses @ (u * u)) / instance.horizon
    stringency = np.clip(weights * (square / _LEEWAY**2) / effort, 1, _MOST_STRINGENCY)
    return Effort(min(max(magnitude, _LEAST_SCALE * effort), effort), stringency, effort / weights)

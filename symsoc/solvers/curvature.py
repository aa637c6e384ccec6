"""The objective's curvature in each control, measured. It sets every step size, so that none depends on units.

A change that alternates in sign from one time to the next hardly moves the states. The gradient's response to it is
the Hamiltonian's own curvature H_uu, which is the floor of the spectrum and a good preconditioner. Where the
running cost alone gives H_uu, an open loop needs no measurement.
"""

from dataclasses import dataclass

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import pull_back
from symsoc.runtime.lagrangian import Point
from symsoc.runtime.noise import Noise
from symsoc.solvers.trial import Trial
from symsoc.system.system import System


@dataclass(frozen=True)
class Curvature:
    values: Array  # for each weight, per unit of time
    units: Array  # for each group: a change that is large for this problem; 0 if the group has no effect
    overrated: Array | None = None  # by what factor `values` exceeds the truth, where a control enters linearly

    def steps(self, trial: Trial) -> Array:
        """The factor on each weight's gradient that makes a Newton step."""
        return 1 / (self.values * trial.mass[:, None])

    def between(self, own: Trial, other: Trial) -> "Curvature":
        """For another trial of the same feedback, with other knots or another mesh."""
        rows = np.searchsorted((own.times[1:] + own.times[:-1]) / 2, other.times)
        columns = np.unique(own.family.groups, return_index=True)[1][other.family.groups]
        return Curvature(self.values[np.ix_(rows, columns)], self.units)


def measure_curvature(trial: Trial, weights: Array, noise: Noise, point: Point, pointwise: bool = False) -> Curvature:
    """`pointwise`: each weight has a gradient of its own, as when paths start from every mesh point."""
    family = trial.family
    values, units = np.zeros(weights.shape), np.zeros(family.groups.max() + 1)
    signs = 1.0 - 2 * (np.arange(len(weights)) % 2)[:, None]
    spans = _spans(trial, len(units))
    offsets, overrated = family.offsets, np.ones(weights.shape)
    own, known = _running_curvature(trial, weights)
    with np.errstate(all="ignore"):
        for group in np.unique(family.groups[offsets]):
            members = family.groups == group
            moved = members & offsets
            size = np.abs(weights[:, moved]).max()
            start = float(size or np.minimum(spans[group], 1.0))
            slope = np.abs(point.gradient[:, moved]) / trial.mass[:, None]
            slope = slope if pointwise else slope.sum(axis=1)
            if known and family.law.plain and own[:, group].min() > 0:
                found, tried = own[:, [group]], start
            else:
                change, response = _respond(trial, weights, noise, point, signs * moved, moved, start)
                found, tried = _from_response(trial, change, response, pointwise), np.abs(change).max()
                if group < own.shape[1]:
                    # Unstable dynamics amplify even an alternating change, and so the measurement, by any factor.
                    found = np.minimum(found, np.where(own > 0, own * (4 if known else 1e3), np.inf)[:, [group]])
            # Where the control enters linearly, a Newton step should cross its range, or go well beyond its size.
            reach = 10 * spans[group] if np.isfinite(spans[group]) else 1e6 * max(size, tried)
            typical = found.sum() / found.size
            floor = max(1e-4 * typical, np.nan_to_num(slope.max() / reach) if typical * reach < slope.max() else 0)
            values[:, members] = np.maximum(found, floor)
            if floor > typical:
                overrated[:, members] = np.clip(floor / found, 1, 1e12)
            if floor:
                typical = max(typical, floor)
                unit = (
                    np.sqrt(2 * trial.paths.instance.magnitude(point.value) / (typical * trial.mass.sum()))
                    or slope.max() / typical
                    or size
                    or 1
                )
                units[group] = min(unit, spans[group])
    responsive = values > 0
    if not responsive.all():
        # A group with no effect takes the others' curvature. One with no offsets holds pure numbers, for which a
        # change of 1 is like a change of a unit in the others.
        others = values * units[family.groups] ** 2 if family.stochastic else values
        values[~responsive] = others[responsive].mean() if responsive.any() else 1
    if family.law.holds_controls and trial.paths.instance.model.control_set:
        # A projected step ends at the optimum only if it is scaled as the projection is.
        shaped, squares = values.reshape(len(values), -1, len(units)), trial.paths.instance.control_scales**2
        common = (shaped * squares).max(axis=2, keepdims=True) / squares
        overrated *= (common / shaped).reshape(values.shape)
        shaped[:] = common
    return Curvature(values, units, overrated if overrated.max() > 1 else None)


def _from_response(trial: Trial, change: Array, response: Array, pointwise: bool) -> Array:
    if pointwise:
        found = np.abs(response / change) / trial.mass[:, None]
    else:
        found = np.abs((change * response).sum(axis=1) / (change * change).mean(axis=1) / trial.mass)[:, None]
    found[~np.isfinite(found)] = 0
    found = np.maximum(found, found.mean(axis=0) / 2) if pointwise else found  # each comes from few paths
    found[1:-1] = np.maximum(found[1:-1], (found[2:] + found[:-2]) / 8)
    return found


def _running_curvature(trial: Trial, weights: Array) -> tuple[Array, bool]:
    """f_uu of each control at the trial's times, where that says something of H_uu; and whether it is all of H_uu."""
    instance, family = trial.paths.instance, trial.family
    system, nothing = instance.system, (np.empty((len(weights), 0)), False)
    if system.control_scales_noise or not family.groups_are_controls:
        return nothing
    bends, whole = system.running_bends, system.remember("bends", lambda: _cost_bends_alone(system))
    if not family.law.plain and g.inputs_of(bends, "u"):
        return nothing
    u = weights.T if family.law.plain else None
    table = instance.values.table(bends, trial.times, x=instance.typical_start, u=u, means=np.ones(len(system.means)))
    return np.where(table < np.inf, table, 0), whole


def _cost_bends_alone(system: System) -> bool:
    """Whether f_uu is all of H_uu."""
    pushes = pull_back(zip(system.drift, g.variables("y", len(system.x)), strict=True), system.u).inputs
    return not (g.inputs_of(pushes, "u") or g.inputs_of(system.running_bends, "x") or system.means)


def _spans(trial: Trial, groups: int) -> Array:
    """The width of each control's range, if the groups are the controls."""
    instance = trial.paths.instance
    if not trial.family.groups_are_controls:
        return np.full(groups, np.inf)
    return np.append(instance.spans, np.full(groups - len(instance.spans), np.inf))


def _respond(
    trial: Trial, weights: Array, noise: Noise, point: Point, direction: Array, moved: Array, size: float
) -> tuple[Array, Array]:
    """A small change along the direction and the gradient's response, at a size that rounding does not swamp."""
    amplitude, base = 1e-3 * size, np.abs(point.gradient[:, moved]).max()
    change = response = np.zeros((len(weights), moved.sum()))
    # A feedback that rests on a bound has a kink there, which no difference may straddle.
    on_kink = (
        trial.family.law.feedback and trial.paths.instance.model.has_control_set and not trial.paths.source.projects
    )
    trend, sides = 0, (2, 1, -1, -2) if on_kink else (1, -1)
    for _ in range(7):
        ends = [trial.project(weights + side * amplitude * direction) for side in sides]
        slopes = [trial(end, noise).gradient[:, moved] for end in ends]
        difference = np.sum(slopes[::2], axis=0) - np.sum(slopes[1::2], axis=0)
        largest = np.abs(difference).max()
        if np.isfinite(largest):
            change, response = (ends[0] - ends[1])[:, moved], difference
        if not np.isfinite(largest) or (largest > 1e6 * base > 0 and not weights[:, moved].any()):
            wanted = -1
        else:
            wanted = int(largest < 1e-9 * base and np.abs(change).max() > amplitude / 2)
        if wanted in (0, -trend):
            break
        trend, amplitude = wanted, amplitude * 1e3**wanted
    return change, response

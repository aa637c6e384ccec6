"""Kinks in a control itself, as in a cost of |u| or different prices to buy and to sell.

The optimum often sits on such a kink for a whole stretch of time, where a quasi-Newton method would only rattle. So
each weight is kept on one side, as by a bound, and hops across when the slope beyond still points onward.
"""

from collections.abc import Callable

import numpy as np

from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.graph.nodes import Level, Node
from symsoc.runtime.lagrangian import Point
from symsoc.solvers.trial import Trial
from symsoc.system.system import System

_BESIDE = 1e-12  # of its size: how far from a kink a weight rests


def _locations(system: System) -> list[tuple[int, Node]]:
    """Each control with a kink, and where it lies, as a function of time."""
    found = []
    for switch in system.kinks:
        if len(controls := g.inputs_of([switch], "u")) == 1:
            (i,) = controls
            (slope,), (value,) = gradient(switch, [system.u[i]]), g.substitute([switch], {system.u[i]: g.ZERO})
            if max(slope.level, value.level) <= Level.TIME and slope is not g.ZERO:
                found.append((i, -value / slope))
    return list(dict.fromkeys(found))


class Kinks:
    def __init__(self, trial: Trial, places: Array, weights: Array, size: float) -> None:
        """`places` is (kinks, steps, controls), and infinite where a control has fewer kinks."""
        self._project, self._places = trial.project, places
        self._gap = _BESIDE * (size + np.where(np.isfinite(places), np.abs(places), 0).max(axis=0))
        self._enter(weights)

    @classmethod
    def of(cls, trial: Trial, weights: Array, size: float) -> "Kinks | None":
        instance = trial.paths.instance
        located = instance.system.remember("kinks", lambda: _locations(instance.system))
        if not located or not trial.family.law.plain or instance.model.control_set:
            return None
        table = instance.values.table([node for _, node in located], trial.times)
        controls = [i for i, _ in located]
        places = np.full((max(map(controls.count, controls)), *weights.shape), np.inf)
        for column, i in enumerate(controls):
            places[controls[:column].count(i), :, i] = np.nan_to_num(
                table[:, column], nan=np.inf, posinf=np.inf, neginf=np.inf
            )
        return cls(trial, places, weights, size)

    def _enter(self, weights: Array) -> None:
        below = self._places <= weights
        self._low = np.where(below, self._places, -np.inf).max(axis=0) + self._gap
        self._high = np.where(below, np.inf, self._places).min(axis=0) - self._gap

    def project(self, weights: Array) -> Array:
        return self._project(np.clip(weights, self._low, self._high))

    def hop(self, function: Callable[[Array], Point], weights: Array, point: Point) -> tuple[Array, Point]:
        side = ((weights >= self._high) & (point.gradient < 0)) * 1.0 - ((weights <= self._low) & (point.gradient > 0))
        if not side.any():
            return weights, point
        beyond = self._project(weights + 2 * side * self._gap)
        slope = function(beyond).gradient
        onward = (side * slope < 0) & (beyond != weights)
        self._enter(np.where(onward, beyond, weights))
        return np.where(onward, beyond, weights), point._replace(gradient=np.where(onward, slope, point.gradient))

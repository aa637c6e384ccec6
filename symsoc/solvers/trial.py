"""A family of controls on one time grid, as a function from weights to an objective."""

import copy
from functools import cached_property
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller, locate
from symsoc.control.formula import controller_for
from symsoc.policies.policy import Family, Spread
from symsoc.runtime.divergence import diverged
from symsoc.runtime.lagrangian import Duals, Lagrangian, Point
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Paths
from symsoc.schemes import baseline


class Trial:
    """The weights have a row for each step, one for each of the given `knots`, or one for all times."""

    def __init__(self, family: Family, paths: Paths, knots: Array | None = None, duals: Duals | None = None) -> None:
        self.family, self.paths, self.grid = family, paths, paths.grid
        self.objective = Lagrangian(paths, duals)
        self.knots = knots if family.scheduled else None
        grid = self.grid
        if not family.scheduled:
            self.times, self.mass = grid.times[-1:] / 2, grid.times[-1:]
        elif knots is None:
            self.times, self.mass = grid.times[:-1] + paths.source.at_middle / 2 * grid.lengths, grid.lengths
        else:
            gaps = np.diff(knots, prepend=0, append=knots[-1])
            # Of a repeated knot, the first belongs to the time just before the break.
            self.times, self.mass = knots - 1e-9 * knots[-1] * (gaps[1:] == 0), (gaps[1:] + gaps[:-1]) / 2

    @cached_property
    def _basis(self) -> Array:
        """From the rows at the knots to those of the steps."""
        from scipy import sparse

        assert self.knots is not None
        piece, share = locate(self.knots, self.grid.midpoints)
        entries = np.column_stack([1 - share, share]).ravel(), (piece[:, None] + [0, 1]).ravel()
        return sparse.csr_matrix((*entries, np.arange(0, 2 * len(piece) + 1, 2)), (len(piece), len(self.knots)))

    def rows(self, weights: Array) -> Array:
        return weights if self.knots is None else self._basis @ weights

    def gathered(self, gradient: Array) -> Array:
        return gradient if self.knots is None else self._basis.T @ gradient

    def __call__(self, weights: Array, noise: Noise, backward: bool = True) -> Point:
        point = self.objective(self.rows(weights), noise, backward)
        return point if self.knots is None else point._replace(gradient=self.gathered(point.gradient))

    def variant(self, **changes: Any) -> "Trial":
        """A copy with that variant of the objective."""
        other = copy.copy(self)
        other.objective = self.objective.variant(**changes)
        return other

    def unpenalised(self, multipliers: Array | None = None) -> "Trial":
        if not self.objective.constraints:
            return self
        own = self.objective.multipliers if multipliers is None else multipliers
        return self.variant(multipliers=own, penalties=0 * self.objective.penalties)

    def project(self, weights: Array) -> Array:
        return self.paths.project(weights)

    def carried(self, controller: Controller) -> Array:
        """Weights that imitate a control which was found elsewhere."""
        if controller.law.plain:
            return self.project(controller.rows_at(self.times))
        return np.ascontiguousarray(self.family.fit(controller, self.times))

    def revived(self, weights: Array, spread: Spread) -> Array:
        """A feedback that is outside its set on every path has no gradient. This shifts it until a few are inside."""
        family, instance = self.family, self.paths.instance
        if family.law.holds_controls or not (family.groups_are_controls and instance.model.has_control_set):
            return weights
        weights, controller = weights.copy(), self.controller(weights)
        times, states = spread.samples
        beyond = controller.unlimited(times, states) - controller(times, states)
        nearest = np.abs(times[:, None] - self.times).argmin(axis=1)
        for row in np.unique(nearest):
            low, high = np.quantile(beyond[nearest == row], [0.02, 0.98], axis=0)
            weights[row, family.offsets] -= np.maximum(low, 0) + np.minimum(high, 0)
        return weights

    def spread(self, weights: Array, noise: Noise) -> Spread:
        states, adjoints = self.paths.trace(self.rows(weights), noise)
        finite = ~diverged(states, axis=(1, 2))
        if not finite.any():
            return Spread(self.grid.times, states[:, :1].repeat(states.shape[1], axis=1))
        return Spread(
            self.grid.times,
            states[finite],
            None if adjoints is None else baseline.fit(self.paths.instance, states[finite], adjoints[finite]),
        )

    def controller(self, weights: Array) -> Controller:
        instance, law, grid = self.paths.instance, self.family.law, self.grid
        if not self.family.scheduled:
            return controller_for(instance, law, grid.times[[0, -1]], weights)
        if self.knots is None and self.paths.source.at_middle:
            return controller_for(instance, law, *self._joined(weights))
        return controller_for(instance, law, grid.times if self.knots is None else self.knots, weights)

    def _joined(self, middle: Array) -> tuple[Array, Array]:
        """Knots and rows of a curve through the values at the midpoints, which may leap at the grid's breaks."""
        grid = self.grid
        joins = np.ones((grid.steps + 1, 1), bool)
        joins[grid.breaks << grid.halvings] = False
        padded = np.concatenate([middle[:1], middle[:1], middle, middle[-1:], middle[-1:]])
        near, far = padded[1:-2] + padded[2:-1], padded[:-3] + padded[3:]
        smooth = joins.copy()
        smooth[1:-1] &= joins[2:] & joins[:-2]
        joint = near / 2 + smooth * (near - far) / 16
        start = np.where(joins[:-1], joint[:-1], np.where(joins[1:], 2 * middle - joint[1:], middle))
        end = np.where(joins[:-1], 2 * middle - joint[:-1], middle)
        keep = np.ones((grid.steps, 3), bool)
        keep[:, 2:] = ~joins[1:]
        knots = np.column_stack([grid.times[:-1], grid.midpoints, grid.times[1:]])
        return knots[keep], np.concatenate([start, middle, end], axis=1).reshape(grid.steps, 3, -1)[keep]

"""Projected L-BFGS with a preconditioner.

SciPy's L-BFGS-B does not serve here: it takes no preconditioner and no set but a box, stops at a NaN rather than
stepping back, and does not say how far the minimum still is.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np

from symsoc.arrays import Array
from symsoc.runtime.divergence import diverged
from symsoc.runtime.lagrangian import Point

_MEMORY = 40
_PATIENCE, _RECENT, _HEADWAY = 40, 12, 30  # after so many iterations, the last few must move 1/30 of the accuracy
_KEPT_RATIOS = 4
_LEAST_FREE_SHARE = 0.05  # of a pair's curvature that must lie in the free weights
# The line search: Wolfe's two conditions, and by what factors a step changes.
_ENOUGH_FALL, _STILL_STEEP = 1e-4, 0.8
_LONGER, _BACK_FROM_A_BOUND, _BACK_FROM_NAN, _MOST_BACK = 4, 8, 0.1, 0.02
_MOST_TRIES, _SHORTEST, _ROUNDING = 45, 1e-6, 2e-14

Function = Callable[[Array], Point]


@functools.cache
def _solve_upper() -> Callable[..., Array]:
    from scipy.linalg import blas  # slow to import, and SGD never needs it

    return blas.dtrsv


def _appended(rows: Array, row: Array) -> Array:
    return np.concatenate([rows[1 - _MEMORY :], row.reshape(1, -1)]) if len(rows) else row.reshape(1, -1)


class Unbounded(Exception):
    """The objective falls without end along the weights in `args[0]`."""


class Minimum(NamedTuple):
    weights: Array
    point: Point
    remaining: float  # an estimate of the distance to the true minimum, relative to the size of the control


class Geometry(Protocol):
    """The preconditioner, the size of a change in the control, and that of the control."""

    def newton(self, gradient: Array) -> Array: ...
    def norm(self, change: Array) -> float: ...
    def size(self, weights: Array) -> float: ...


class QuasiNewton:
    def __init__(self, geometry: Geometry, region: Any, curved: bool, overrated: Array | None) -> None:
        """`region` has the projection. If it is `curved`, more than a box, the iteration is on the projected gradient.

        `overrated`: by what factor the preconditioner overrates each weight's curvature.
        """
        self.newton, self.norm, self.size, self.project = geometry.newton, geometry.norm, geometry.size, region.project
        self.curved, self.overrated = curved, overrated
        self.forget()

    def forget(self) -> None:
        self._steps = self._changes = np.empty((0, 0))  # a row for each recent step, and its change of gradient
        self._ratios: list[float] = []  # the preconditioner's curvature over the true one, along the last few

    @property
    def pairs(self) -> int:
        return len(self._steps)

    def minimise(
        self, function: Function, start: Minimum, accuracy: float, most: int,
        report: Callable[[Array, Point, float], None] | None = None,
        hop: Callable[[Function, Array, Point], tuple[Array, Point]] | None = None,
    ) -> Minimum:  # fmt: skip
        """`hop` may move weights across kinks, between iterations."""
        x, point, _ = start
        size, lowest, improved = self.size(x), np.inf, 0
        recent: list[float] = []
        slope, plain, free = self._residual(x, point.gradient)
        for iteration in range(most + 1):
            if hop:
                x, point = hop(function, x, point)
                slope, plain, free = self._residual(x, point.gradient)
            direction = -self.inverse(slope, free) if self._ratios else plain
            # The plain step uses the lowest curvature, so it overrates the distance that the other may underrate.
            far = plain if self.overrated is None else self.project(x + self.overrated * plain) - x
            remaining = max(self.norm(direction), self.norm(far)) / size
            if remaining < lowest / 2:
                lowest, improved = remaining, iteration
            # Against a stiff penalty the steps are tiny, and yet they make headway.
            stalled = iteration - improved >= _PATIENCE and sum(recent[-_RECENT:]) < accuracy / _HEADWAY
            if (remaining <= accuracy and (iteration or not remaining)) or stalled or iteration == most:
                break
            found = self._search(function, x, point, direction)
            if found is None and self._ratios:
                self.forget()
                found = self._search(function, x, point, plain)
            if found is None:
                break
            step, earlier, (x, point) = found[0] - x, slope, found
            slope, plain, free = self._residual(x, point.gradient)
            self._learn(step, slope - earlier)
            size = self.size(x)
            recent.append(self.norm(step) / size)
            if diverged(size) or diverged(point.value):
                raise Unbounded(x)
            if report:
                report(x, point, recent[-1])
        return Minimum(x, point, remaining)

    def _residual(self, x: Array, gradient: Array) -> tuple[Array, Array, Array | None]:
        """The slope to drive to zero, the projected preconditioned step, and which weights are off their bounds."""
        step = -self.newton(gradient)
        wanted = x + step
        allowed = self.project(wanted)
        if allowed is wanted:
            return gradient, step, None
        if self.curved:
            return (x - allowed) / self.newton(np.ones_like(x)), allowed - x, None
        free = (allowed != x) | (allowed == wanted)
        return gradient, allowed - x, None if free.all() else free

    def inherit(self, other: "QuasiNewton", rows: int, shape: tuple[int, ...]) -> None:
        """Takes over the curvature that was learnt on the same steps, or on steps twice as long."""
        if shape[0] in (rows, 2 * rows) and other._ratios:
            factor = shape[0] // rows
            split = np.arange(rows * shape[1]).reshape(rows, -1).repeat(factor, axis=0).ravel()
            self._steps, self._changes = other._steps.take(split, 1), other._changes.take(split, 1) / factor
            self._ratios = other._ratios

    def free_weights(self, x: Array, gradient: Array) -> Array | None:
        return self._residual(x, gradient)[2]

    def _learn(self, step: Array, change: Array) -> None:
        product, scale = np.vdot(step, change), np.vdot(change, self.newton(change))
        if product > 0 and scale > 0:
            self._steps, self._changes = _appended(self._steps, step), _appended(self._changes, change)
            self._ratios = [*self._ratios[1 - _KEPT_RATIOS :], product / scale]

    def inverse(self, slope: Array, free: Array | None, least_scale: float = 0.0) -> Array:
        """The inverse Hessian, on the free weights, times the slope: L-BFGS in its compact form."""
        slope = slope if free is None else slope * free
        steps, changes = self._steps, self._changes
        if free is not None and self._ratios:
            parts, mask = steps * changes, free.ravel().astype(float)
            useful = parts @ (mask - _LEAST_FREE_SHARE) > 0
            steps, changes = steps[useful] * mask, changes[useful] * mask
        scale = max(*self._ratios, least_scale) if self._ratios else 1.0
        if not len(steps):
            return scale * self.newton(slope)
        products = (changes @ steps.T).T
        alpha = _solve_upper()(products, steps @ slope.ravel())
        rest = scale * self.newton(slope - (alpha @ changes).reshape(slope.shape))
        beta = _solve_upper()(products, products.diagonal() * alpha - changes @ rest.ravel(), trans=1)
        return rest + (beta @ steps).reshape(slope.shape)

    def _search(self, function: Function, x: Array, point: Point, direction: Array) -> tuple[Array, Point] | None:
        """Along the projected ray: back from a rise or a NaN, and on while the fall stays steep."""
        length, best, lowest, shortened = 1.0, None, point.value, False
        rounding = _ROUNDING * abs(point.value)
        for _ in range(_MOST_TRIES):
            candidate = self.project(x + length * direction)
            step = candidate - x
            promised = np.vdot(point.gradient, step)
            if not promised < 0:
                if best or not step.any() or length < _SHORTEST or not np.isfinite(promised):
                    return best
                length, shortened = length / _BACK_FROM_A_BOUND, True
                continue
            there = function(candidate)
            still = np.vdot(there.gradient, step)
            fall = there.value - point.value
            # When the fall is lost in rounding, the slopes at both ends still measure it.
            fall = (promised + still) / 2 if abs(fall) <= rounding else fall
            if fall <= _ENOUGH_FALL * promised and np.isfinite(still) and there.value <= lowest + rounding:
                if best and np.array_equal(candidate, best[0]):
                    return best
                best, lowest = (candidate, there), there.value
                if still > _STILL_STEEP * promised or shortened or diverged(lowest):
                    return best
                length *= _LONGER
            elif best:
                return best
            else:
                guess = promised / (2 * (promised - fall)) if np.isfinite(fall + still) else _BACK_FROM_NAN
                length, shortened = length * min(max(guess, _MOST_BACK), 1 / 2), True
        return best

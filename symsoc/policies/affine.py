"""K(t) x + k(t)."""

from dataclasses import dataclass

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import affine_map
from symsoc.policies.policy import Control, Detail, Family, Metric, Policy, Spread
from symsoc.system.instance import Instance


@dataclass(frozen=True)
class Affine(Policy):
    """Feedback K(t) x + k(t), projected onto the control set. It is optimal for linear-quadratic problems."""

    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        states, controls = instance.system.states, instance.system.controls
        limits.require_memory(
            50 * states * (states + 20 * controls),
            f"An Affine policy of {states:,} states",
            "Use an Ansatz, or Neural().",
        )
        return _Gains(states, controls, spread)


def _affine_fit(control: Control, time: float, states: Array, spread: Spread) -> Array:
    """The least-squares (gains, constant) of each control, on the given states and a step from them along each axis."""
    centre, size = states.mean(axis=0), states.shape[1]
    steps = np.concatenate([(states[:: 1 + len(states) // 512] - centre) / spread.width, np.eye(size), -np.eye(size)])
    controls = control(np.array([time]), centre + steps * spread.width)
    mean, steps_mean = controls.mean(axis=0), steps.mean(axis=0)
    if np.all(controls == controls[0]):
        return np.column_stack([np.zeros((len(mean), size)), controls[0]])
    gains = np.linalg.lstsq(steps - steps_mean, controls - mean, rcond=None)[0].T / spread.width
    return np.column_stack([gains, mean - gains @ (centre + steps_mean * spread.width)])


class _Gains(Family):
    def __init__(self, states: int, controls: int, spread: Spread) -> None:
        self.law, self.controls, self.spread = affine_map(states, controls), controls, spread
        self.groups = np.arange(controls).repeat(states + 1)

    def fit(self, control: Control, times: Array) -> Array:
        if isinstance(control, Controller) and control.law.raw == self.law.raw:
            return np.broadcast_to(control.rows_at(times), (len(times), self.law.width)).copy()
        nearby = self.spread.near(times)
        return np.array([_affine_fit(control, t, x, self.spread).ravel() for t, x in zip(times, nearby, strict=True)])

    @property
    def offsets(self) -> Array:
        return np.tile(np.append(np.zeros(len(self.spread.width), bool), True), self.controls)

    @property
    def sizes(self) -> Array:
        return np.tile(np.append(np.hypot(self.spread.centre, self.spread.width), 1), self.controls)

    def metric(self, knots: Array, rows: Array) -> Metric:
        return _Moments(list(self.spread.near(knots)), self.spread.width)


class _Moments(Metric):
    """The second moments of (x, 1) at each knot, kept as mean and covariance so that large offsets lose no digits."""

    def __init__(self, samples: list[Array], width: Array) -> None:
        self._width = width
        self._means = np.array([x.mean(axis=0) for x in samples])[:, None]
        scaled = [(x - mean) / width for x, mean in zip(samples, self._means, strict=True)]
        self._covariances = np.array([x.T @ x / len(x) for x in scaled])
        # A small sample underrates the narrow directions; the ridge also covers those that nothing moves.
        ridges = [1e-4 + c.diagonal() * len(width) / len(x) for c, x in zip(self._covariances, scaled, strict=True)]
        self._inverses = np.linalg.inv(self._covariances + np.array([np.diag(ridge) for ridge in ridges]))

    def _parts(self, rows: Array) -> tuple[Array, Array]:
        table = rows.reshape(len(rows), -1, len(self._width) + 1)
        return table[..., :-1], table[..., -1:]

    def apply(self, rows: Array) -> Array:
        gains, constants = self._parts(rows)
        level = constants + (gains * self._means).sum(axis=2, keepdims=True)
        slopes = (gains * self._width) @ self._covariances * self._width + level * self._means
        return np.concatenate([slopes, level], axis=2).reshape(rows.shape)

    def solve(self, rows: Array) -> Array:
        slopes, level = self._parts(rows)
        gains = ((slopes - level * self._means) / self._width) @ self._inverses / self._width
        return np.concatenate([gains, level - (gains * self._means).sum(axis=2, keepdims=True)], axis=2).reshape(
            rows.shape
        )

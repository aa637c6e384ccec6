"""Adam's update (Kingma and Ba), with a rate for each weight."""

import numpy as np

from symsoc.arrays import TINY, Array

_CLIP = 3  # times the typical gradient: one wild path must not undo a stage
_FORGET_SIZE, _FORGET_SLOPE, _FORGET_SQUARE = 0.1, 0.15, 0.02  # in an iteration; fast, since stages are short
_WARM_UP, _FALL, _LAST_RATE = 5, 1.5, 0.01  # iterations; the rate falls over the last two thirds, to this share
_EPSILON = 1e-8


class Adam:
    def __init__(self, rates: Array) -> None:
        self._rates, self._count, self._typical = rates, 0, 0.0
        self._momentum, self._square = np.zeros_like(rates), np.zeros_like(rates)

    def step(self, gradient: Array, progress: float) -> Array:
        """The change to subtract. The rate warms up, and falls to nearly nothing as `progress` reaches 1."""
        self._count += 1
        gradient = gradient * self._rates
        size = float(np.linalg.norm(gradient))
        if size > _CLIP * self._typical > 0:
            gradient *= _CLIP * self._typical / size
            size = _CLIP * self._typical
        self._typical = (1 - _FORGET_SIZE) * self._typical + _FORGET_SIZE * size if self._typical else size
        self._momentum += _FORGET_SLOPE * (gradient - self._momentum)
        self._square += max(_FORGET_SQUARE, 1 / self._count) * (gradient * gradient - self._square)
        pace = min(self._count / _WARM_UP, 1) * min(_FALL * (1 - progress) + _LAST_RATE, 1)
        return pace * self._rates * self._momentum / (np.sqrt(self._square) + (_EPSILON * self._typical + TINY))

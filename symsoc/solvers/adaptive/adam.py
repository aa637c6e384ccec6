"""Adam's update (Kingma and Ba), with a rate for each weight."""

import numpy as np

from symsoc.arrays import Array


class Adam:
    def __init__(self, rates: Array) -> None:
        self._rates, self._count, self._typical = rates, 0, 0.0
        self._momentum, self._square = np.zeros_like(rates), np.zeros_like(rates)

    def step(self, gradient: Array, progress: float) -> Array:
        """The change to subtract. The rate warms up, and falls to nearly nothing as `progress` reaches 1."""
        self._count += 1
        gradient = gradient * self._rates
        size = float(np.linalg.norm(gradient))
        if size > 3 * self._typical > 0:  # one wild path must not undo a stage
            gradient *= 3 * self._typical / size
            size = 3 * self._typical
        self._typical = 0.9 * self._typical + 0.1 * size if self._typical else size
        self._momentum += 0.15 * (gradient - self._momentum)
        self._square += max(0.02, 1 / self._count) * (gradient * gradient - self._square)
        pace = min(self._count / 5, 1) * min(1.5 * (1 - progress) + 0.01, 1)
        return pace * self._rates * self._momentum / (np.sqrt(self._square) + (1e-8 * self._typical + 1e-300))

"""The one driver of the Lagrangian: it sets the penalties, free of units, and moves the multipliers."""

import copy
from collections.abc import Callable

import numpy as np

from symsoc.arrays import TINY, Array
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Sums
from symsoc.solvers.trial import Trial

_STIFFNESS = 3  # times the natural penalty: each update then leaves a quarter of the violation
# Under stochastic descent the prices lag. They stay stable if the means move by less than 2 / (1 + stiffness) of the
# way to each new measurement, and the multipliers more slowly still.
_PACE, _ASCENT = 0.4, 0.05
_PROBES = (1.0, 1e9, 1e18)  # multipliers, tried until the constraint's gradient stands out of the cost's rounding
_ROUNDING, _PROPORTIONAL = 1e-9, 1e-3


class Multipliers:
    def __init__(self, trial: Trial, weights: Array, noise: Noise, newton: Callable[[Array], Array]) -> None:
        """`newton` turns a gradient into a step."""
        self._trial, self._objective = trial, trial.objective
        # How far each constraint's excess gives way under a unit multiplier. Its reciprocal is the natural penalty.
        self.compliance = np.zeros(len(self._objective.constraints))
        if not len(self.compliance):
            return

        def gradient(j: int, multiplier: float) -> Array:
            alone = np.zeros_like(self._objective.multipliers)
            alone[:, j] = multiplier
            return trial.unpenalised(alone)(weights, noise).gradient

        base = gradient(0, 0)
        for j in range(len(self.compliance)):
            for probe in _PROBES:
                slope = (gradient(j, probe) - base) / probe
                if probe * np.abs(slope).max() > _ROUNDING * np.abs(base).max():
                    break
            # The constraint's own rounding, as in a variance that is still zero, is not proportional to the multiplier.
            again = slope if probe == 1 else (gradient(j, np.pi * probe) - base) / (np.pi * probe)
            if np.abs(again - slope).max() < _PROPORTIONAL * np.abs(slope).max():
                self.compliance[j] = np.nan_to_num(np.vdot(slope, newton(slope)))

    def on(self, trial: Trial) -> "Multipliers":
        """For a later trial of the same problem."""
        other = copy.copy(self)
        other._trial, other._objective = trial, trial.objective
        return other

    def set_penalties(self, which: Array, penalties: Array) -> None:
        self._objective.penalties[which] = penalties[which]

    def set_natural_penalties(self) -> None:
        """Where none is set yet. A constraint that does not respond gets none."""
        natural = np.divide(1, self.compliance, out=np.zeros_like(self.compliance), where=self.compliance > TINY)
        self.set_penalties(self._objective.penalties == 0, _STIFFNESS * natural)

    def restart(self) -> None:
        self._objective.multipliers[:] = 0
        self.set_natural_penalties()

    def update(self, excess: Array) -> None:
        """After a full descent."""
        self._objective.multipliers[:] = self._objective.updated(excess)

    def follow(self, sums: Sums) -> None:
        """During a stochastic descent, from an earlier batch: a batch's own means would bias its gradient."""
        objective = self._objective
        objective.multipliers += _ASCENT * (objective.updated(objective.track(sums, _PACE)) - objective.multipliers)

    def ranges(self, excess: Array) -> Array:
        """What each constraint's violation is measured against, during a stochastic descent."""
        objective = self._objective
        covered = np.maximum(objective.covered_ranges(excess), np.abs(excess).max(axis=0))
        return objective.paths.instance.ranges(covered) + TINY

    def worst_violation(self, excess: Array, or_slack: bool = False) -> tuple[float, object]:
        """Relative to its range, and that constraint. Slack may count too where it has a price: that is no optimum."""
        objective = self._objective
        if not objective.constraints:
            return 0.0, None
        priced = or_slack & (objective.updated(excess) != 0)
        relative = np.where(priced, np.abs(excess), objective.violations(excess)).max(axis=0) / self.ranges(excess)
        return float(relative.max()), objective.constraints[relative.argmax()].relation

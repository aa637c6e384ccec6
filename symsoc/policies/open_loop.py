"""u(t): the paper's setting."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from symsoc.arrays import Array
from symsoc.control.law import plain_values
from symsoc.policies.policy import Control, Detail, Family, Policy, Spread
from symsoc.system.instance import Instance


@dataclass(frozen=True)
class OpenLoop(Policy):
    """The control is a function of time alone, fixed in advance."""

    feedback: ClassVar[bool] = False

    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        return _Values(instance.system.controls, spread)


class _Values(Family):
    def __init__(self, controls: int, spread: Spread) -> None:
        self.law, self.groups, self.spread = plain_values(controls), np.arange(controls), spread

    def fit(self, control: Control, times: Array) -> Array:
        """A feedback is read along the mean path."""
        path = self.spread.states.mean(axis=0)
        return control(times, path[np.searchsorted(self.spread.times[1:-1], times, side="right")])

"""What a solver hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.runtime.lagrangian import Duals
from symsoc.runtime.noise import Tail

_LONGEST_HISTORY = 400


@dataclass(frozen=True, eq=False)
class History:
    """The sampled cost, and the relative change of the weights since the entry before, at some of the iterations."""

    iteration: Array
    cost: Array
    change: Array

    @classmethod
    def thinned(cls, entries: Any) -> "History":
        """From rows of (iteration, cost, change)."""
        table = np.array(entries, float).reshape(-1, 3)
        if len(table) > _LONGEST_HISTORY:
            table = table[np.linspace(0, len(table) - 1, _LONGEST_HISTORY).astype(int)]
        return cls(table[:, 0].astype(np.int64), table[:, 1].copy(), table[:, 2].copy())


@dataclass(frozen=True, eq=False)
class Outcome:
    controller: Controller
    times: Array
    history: History
    converged: bool | None = None
    control_error: float | None = None
    duals: Duals | None = None
    coefficients: dict[Any, float] = field(default_factory=dict)
    adjoint: Controller | None = None  # Y, then Z row by row, as functions of (t, x)
    cost: tuple[float, float] | None = None  # with its error, if the solver knows it exactly
    tolerance: float = 1e-3  # to which the cost is measured
    violations: Array | None = None  # of each constraint on means, as the check found them
    tail: Tail | None = None  # in which rare outcomes matter
    shortfall: str = ""  # why the stopping test was not met

"""Running any finished control through a problem's paths."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.law import Law, plain_values
from symsoc.model import reading
from symsoc.model.features import PATHS, require_support
from symsoc.runtime.kernel import path_kernel
from symsoc.runtime.paths import Paths, Resources
from symsoc.schemes.path import Purpose
from symsoc.schemes.second_order import SECOND_ORDER
from symsoc.system.breaks import find_breaks
from symsoc.system.instance import Instance
from symsoc.system.time_grid import TimeGrid


def read_hold(hold: Any, horizon: float) -> float | None:
    if hold is not None:
        hold = reading.positive(hold, "hold")
        limits.require_at_most(
            int(horizon / hold), limits.STEPS // 8, "updates of a held control", "Use a longer `hold`."
        )
    return hold


@dataclass(frozen=True, eq=False)
class Driven:
    """A problem under a given control, which is updated continuously or at the interval `hold`.

    The control passes through the problem's control set, as an actuator would saturate.
    """

    instance: Instance
    controller: Controller
    resources: Resources
    hold: float | None = None

    def __post_init__(self) -> None:
        require_support("A simulation", PATHS, self.instance.evidence)
        self.controller.require_sizes(self.instance.system.states, self.instance.system.controls)
        if self._shares_projection(self.instance.natural):
            object.__setattr__(self, "instance", self.instance.natural)

    def _shares_projection(self, instance: Instance) -> bool:
        """By ranks, since a projection that was loaded is another object."""
        projection, data = instance.projection
        alike = [node.rank for node in self.controller.projection] == [node.rank for node in projection]
        return alike and np.array_equal(self.controller.set_data, data)

    @cached_property
    def breaks(self) -> Array:
        instance, controller = self.instance, self.controller
        if self.hold is None:
            formula = instance.values, controller.law.raw, instance.horizon, controller.law.data
            own = np.empty(0) if controller.law.holds_controls else find_breaks(*formula)
            return np.concatenate([instance.breaks, controller.breaks, own])
        return np.concatenate([instance.breaks, np.arange(0, instance.horizon, self.hold)])

    @cached_property
    def _law(self) -> Law:
        controller = self.controller
        if not controller.law.feedback:
            return plain_values(controller.controls)
        if self._shares_projection(self.instance):
            return controller.law  # the kernel that found it serves again
        return Law(tuple(controller.projected(controller.law.raw)), controller.law.width, controller.law.data)

    def paths(self, grid: TimeGrid, record: bool = False) -> tuple[Paths, Array]:
        """The kernel on this grid, and the weights to run it with."""
        instance, controller, law, starts = self.instance, self.controller, self._law, grid.times[:-1]
        purpose: Purpose = "hold" if self.hold and law.feedback else "record" if record else "gradient"
        updates = starts if self.hold is None else np.floor(starts / self.hold + 1e-9) * self.hold
        clocks = [grid.midpoints if self.hold is None else updates, *([updates] if purpose != "gradient" else [])]
        if law.feedback:
            parts = [controller.rows_at(times) for times in clocks]
        else:
            parts = [
                instance.project(at, controller(times))
                for at, times in zip((grid.midpoints, starts), clocks, strict=False)
            ]
        scheduled = len(controller.rows) > 1 or not law.feedback
        single = not instance.model.is_random and not record
        kernel = path_kernel(instance.system, SECOND_ORDER, law, single=single, purpose=purpose)
        fresh = np.concatenate([[1], np.diff(updates) > 0, [0]])
        inputs = {"set": controller.set_data, "fresh": [fresh], "row": [law.width * scheduled]}
        return Paths(kernel, instance, grid, law, self.resources, **inputs), np.hstack(parts) if scheduled else parts[0]

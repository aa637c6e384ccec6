"""How much a solve may spend. Work is counted, not timed, so that one seed gives one answer on any machine."""

import math
import time


class OutOfBudget(Exception):
    pass


class Budget:
    # What a call costs in Python, in operations of a kernel.
    CALL = 8e6

    def __init__(self, work: float, seconds: float | None) -> None:
        """With a time limit, that is the only limit."""
        self.limit = work if seconds is None else math.inf
        self.seconds, self.work, self._start = seconds, 0.0, time.monotonic()

    @property
    def used(self) -> float:
        """The share that is spent."""
        return self.work / self.limit if self.seconds is None else (time.monotonic() - self._start) / self.seconds

    def shortfall(self, why: str) -> str:
        limit = "the default amount of work" if self.seconds is None else f"the time limit of {self.seconds:g} s"
        return why and f"The tolerance was not met within {limit}: {why}."

    def charge(self, work: float) -> None:
        self.work += work

    def spend(self, work: float) -> None:
        """For one call, which is not made if the budget is spent."""
        self.charge(work + self.CALL)
        if self.used > 1:
            raise OutOfBudget

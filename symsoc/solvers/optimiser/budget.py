"""How much a solve may spend. Work is counted, not timed, so that one seed gives one answer on any machine."""

import math
import time


class OutOfBudget(Exception):
    pass


class Budget:
    # What a call costs in Python, in operations of a kernel.
    CALL = 8e6

    def __init__(self, work: float, seconds: float | None, share: float = 1.0) -> None:
        """With a time limit, that is the only limit, and only this `share` of it is spent here."""
        self.limit = work if seconds is None else math.inf
        self.seconds, self.work, self._start, self._share = seconds, 0.0, time.monotonic(), share
        self.deadline = math.inf if seconds is None else self._start + seconds

    @property
    def used(self) -> float:
        """The share that is spent."""
        if self.seconds is None:
            return self.work / self.limit
        return (time.monotonic() - self._start) / (self._share * self.seconds) if self.seconds > 0 else math.inf

    def __str__(self) -> str:
        return "the default amount of work" if self.seconds is None else f"the time limit of {self.seconds:g} s"

    def charge(self, work: float) -> None:
        self.work += work

    def spend(self, work: float) -> None:
        """For one call, which is not made if the budget is spent."""
        self.charge(work + self.CALL)
        if self.used > 1:
            raise OutOfBudget

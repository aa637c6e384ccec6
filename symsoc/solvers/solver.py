"""What every solver is given, and must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

from symsoc.control.controller import Controller
from symsoc.control.law import Law
from symsoc.policies.policy import Family, Policy, Spread
from symsoc.runtime.kernel import Kernel
from symsoc.runtime.paths import Resources
from symsoc.runtime.progress import Progress
from symsoc.solvers.outcome import Outcome
from symsoc.system.instance import Instance

USUAL_STEPS = 50  # for the solvers that do not choose


@dataclass
class Request:
    instance: Instance
    policy: Policy
    steps: int | None
    guess: Controller | None
    seed: int
    resources: Resources
    progress: Progress
    best: Callable[[], Outcome] | None = None  # solvers keep this current, for Ctrl-C

    def family(self, spread: Spread, detail: int | None = None) -> Family:
        return self.policy.family(self.instance, spread, detail, self.seed)


class Solver(ABC):
    @abstractmethod
    def run(self, request: Request) -> Outcome: ...

    @abstractmethod
    def kernel(self, request: Request, law: Law) -> Kernel:
        """The kernel that `run` uses for this law."""

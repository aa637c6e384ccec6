"""What every solver is given, and must provide."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

from symsoc.control.controller import Controller
from symsoc.control.law import Law
from symsoc.errors import ProblemError
from symsoc.model.features import Feature
from symsoc.policies.open_loop import OpenLoop
from symsoc.policies.policy import Detail, Family, Policy, Spread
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
    literal: bool = False  # start from zero, however poor a start that is
    best: Callable[[], Outcome] | None = None  # solvers keep this current, for Ctrl-C

    def family(self, spread: Spread, detail: Detail = None) -> Family:
        return self.policy.family(self.instance, spread, detail, self.seed)


class Solver(ABC):
    supports: ClassVar[frozenset[Feature]]  # every other feature is refused before `run`
    policies: ClassVar[tuple[type[Policy], ...]] = (Policy,)
    forgets_its_start: ClassVar[bool] = False  # whether the answer is the same, to a tolerance, from any start near it

    @abstractmethod
    def run(self, request: Request) -> Outcome: ...

    def kernel(self, request: Request, law: Law) -> Kernel:
        """The kernel that `run` uses for this law."""
        raise ProblemError(f"{type(self).__name__} compiles no kernel. Emit another solver's.")

    @property
    def is_literal(self) -> bool:
        """Whether it follows the paper's iteration to the letter, at a rate in the user's own units."""
        return False

    @classmethod
    def takes(cls, policy: Policy | None) -> bool:
        return policy is None or isinstance(policy, cls.policies)

    def method(self, policy: Policy | None) -> str:
        return type(self).__name__ + f" on {type(policy or OpenLoop()).__name__}" * bool(self.policies)

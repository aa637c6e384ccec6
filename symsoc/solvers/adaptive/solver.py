"""The `Adaptive` solver's settings."""

import contextlib
from dataclasses import dataclass

from symsoc.control.law import Law
from symsoc.errors import ProblemError
from symsoc.model import reading
from symsoc.model.features import PATH_GRADIENTS
from symsoc.runtime.kernel import Kernel
from symsoc.runtime.launch import single_threaded_blas
from symsoc.solvers.adaptive.fitter import Fitter
from symsoc.solvers.adaptive.ladder import Ladder
from symsoc.solvers.adaptive.training import Training
from symsoc.solvers.adaptive.trials import Trials
from symsoc.solvers.optimiser.budget import Budget
from symsoc.solvers.optimiser.landscape import search_kernel
from symsoc.solvers.outcome import Outcome
from symsoc.solvers.solver import Request, Solver

# The default amounts of work, in operations on one lane. A core does some 4e10 a second.
_OPEN_LOOP_WORK = 1e12
_FEEDBACK_WORK = 3e12
_TRAINING_WORK = 1.5e12
_SEARCH_SHARE = 0.85  # of a time limit; the check and the cost get the rest


@dataclass(frozen=True)
class Adaptive(Solver):
    """Chooses steps, paths and step sizes, and stops at the tolerance.

    tolerance: for an open-loop control, its relative L2 error. For feedback, the share of the gain that may be left;
    except for a network, the control's error along the paths must also be within ten times the tolerance.
    time_limit: seconds, for the search, its check and the cost, but not for compiling.
    It replaces the default limit on work.
    """

    tolerance: float = 1e-3
    time_limit: float | None = None
    supports = PATH_GRADIENTS
    forgets_its_start = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "tolerance", reading.positive(self.tolerance, "tolerance"))
        if self.tolerance >= 1:
            raise ProblemError(f"`tolerance` is a relative error, so it must be below 1, not {self.tolerance:g}.")
        if self.time_limit is not None:
            object.__setattr__(self, "time_limit", reading.positive(self.time_limit, "time_limit"))

    def kernel(self, request: Request, law: Law) -> Kernel:
        return search_kernel(request.instance.system, law)

    def run(self, request: Request, work: float | None = None) -> Outcome:
        trials, feedback = Trials(request, self.kernel), request.policy.feedback
        stochastic = request.family(trials.spread, 1).stochastic
        work = work or (_TRAINING_WORK if stochastic else _FEEDBACK_WORK if feedback else _OPEN_LOOP_WORK)
        with single_threaded_blas() if feedback else contextlib.nullcontext():
            budget = Budget(work, self.time_limit, _SEARCH_SHARE)
            if stochastic:
                return Training(trials, self.tolerance, budget).run()
            return Ladder(Fitter(trials, self.tolerance, budget)).run()

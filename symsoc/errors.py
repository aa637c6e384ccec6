"""The errors and the warning that symsoc raises."""


class SymsocError(Exception):
    """Base of every error that symsoc raises on purpose."""


class ProblemError(SymsocError, ValueError):
    """The input is wrong, ambiguous or too large. The message names the cause and the fix."""


class TooLargeError(ProblemError):
    """The job is past a stated limit, or past the memory."""


class BuildError(SymsocError):
    """A kernel could not be compiled, stored or loaded."""


class SolveError(SymsocError):
    """The iteration diverged, the cost has no minimum, or the constraints cannot be met."""


class ConvergenceWarning(UserWarning):
    """The tolerance was not met. The Solution holds the best control found, with its true error bounds."""


class NoOptimumError(ProblemError, SolveError):
    """A linear-quadratic problem has no minimum: a fault in its statement that shows only when it is solved."""

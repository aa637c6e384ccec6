"""A compiler for stochastic optimal control: state a `Problem` in SymPy, `derive` its equations, and `solve` it."""

from symsoc.api import derive, emit, evaluate, solve
from symsoc.compiling import cache
from symsoc.equations.equations import Equations
from symsoc.errors import BuildError, ConvergenceWarning, ProblemError, SolveError, SymsocError
from symsoc.estimates.simulation import Simulation
from symsoc.model.mean import Mean
from symsoc.model.series import Series
from symsoc.policies.affine import Affine
from symsoc.policies.ansatz import Ansatz
from symsoc.policies.neural import Neural
from symsoc.policies.open_loop import OpenLoop
from symsoc.policies.surface import Surface
from symsoc.problem import Problem
from symsoc.results.solution import Solution, load
from symsoc.solvers.adaptive.solver import Adaptive
from symsoc.solvers.paper.grid import Grid
from symsoc.solvers.paper.sgd import SGD
from symsoc.solvers.riccati.solver import Riccati
from symsoc.sweeping import sweep

__version__ = "0.1.0"

__all__ = [
    "SGD",
    "Adaptive",
    "Affine",
    "Ansatz",
    "BuildError",
    "ConvergenceWarning",
    "Equations",
    "Grid",
    "Mean",
    "Neural",
    "OpenLoop",
    "Problem",
    "ProblemError",
    "Riccati",
    "Series",
    "Simulation",
    "Solution",
    "SolveError",
    "Surface",
    "SymsocError",
    "cache",
    "derive",
    "emit",
    "evaluate",
    "load",
    "solve",
    "sweep",
]

"""The statement of a stochastic optimal control problem."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any

import sympy as sp

from symsoc.errors import ProblemError
from symsoc.model import parameters as parameter_reading
from symsoc.model import reading
from symsoc.model.assembly import assemble
from symsoc.model.model import Model
from symsoc.system.instance import Instance
from symsoc.system.system import System


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Problem:
    """Minimise E[∫ running_cost dt + terminal_cost], where d states = drift dt + diffusion dW, in Itô's sense.

    time, horizon: the time symbol, and T: a positive number or an expression in numeric parameters.
    states, controls: symbols, or functions of time such as x(t). A state may be a derivative.
    initial: a number, an expression in the parameters, or a `sympy.stats` random variable for each state.
    drift: an expression for each state.
    diffusion: a row for each state and a column for each independent Brownian motion. None: no noise.
    running_cost, terminal_cost: expressions, which may hold `Mean(...)`.
    parameters: symbol → a number, an expression in time, a `Series`, a random variable, or None.
    bounds: control → (low, high), with None for an open side.
    constraints: relations that hold at every time: a convex set of controls, or limits on `Mean(...)`.
    terminal_constraints: relations on `Mean(...)` at T.

    The limits are 5,000 states, 1,000 controls, 5,000 Brownian motions and 300,000 distinct terms.
    """

    time: Any
    horizon: Any
    states: Any
    controls: Any
    initial: Any
    drift: Any
    diffusion: Any = None
    running_cost: Any = 0
    terminal_cost: Any = 0
    parameters: Any = None
    bounds: Any = None
    constraints: Any = ()
    terminal_constraints: Any = ()

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            given = getattr(self, field.name)
            if field.name in ("initial", "drift", "diffusion"):
                reading.require_order(given, field.name, self.states)
            object.__setattr__(self, field.name, _frozen(given, field.name))
        if None not in self._model.values.values():
            _ = self._instance

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_arguments, ({k: dict(v) if hasattr(v, "items") else v for k, v in self._arguments.items()},)

    def __repr__(self) -> str:
        model = self._model
        return (
            f"Problem(states={reading.brief([model.shown(x) for x in model.states])}, "
            f"controls={reading.brief([model.shown(u) for u in model.controls])}, "
            f"noises={model.noises}, horizon={model.shown(model.horizon)})"
        )

    def _repr_latex_(self) -> str:
        from symsoc.equations.equations import Equations

        return Equations(self._model).display("state", "cost")

    def replace(self, **changes: Any) -> "Problem":
        """A copy with some arguments changed."""
        return dataclasses.replace(self, **changes)

    @property
    def _arguments(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @cached_property
    def _model(self) -> Model:
        return assemble(self._arguments)

    @cached_property
    def _system(self) -> System:
        return System(self._model)

    @cached_property
    def _instance(self) -> Instance:
        return Instance(self._system, self._model.values)


def _from_arguments(arguments: dict[str, Any]) -> Problem:
    return Problem(**arguments)


def _frozen(given: Any, argument: str) -> Any:
    """A copy that later changes to the caller's lists, dicts and matrices do not reach."""
    if isinstance(given, sp.MatrixBase):
        return given.as_immutable()
    if isinstance(given, sp.Basic):
        return given
    if argument == "diffusion" and reading.is_sparse(given) and given.ndim == 2:
        return reading.sparse_matrix(given)
    if argument in ("parameters", "bounds") and hasattr(given, "items"):
        return MappingProxyType({key: _frozen(value, f"{argument}[{key}]") for key, value in given.items()})
    items = reading.nested(given, argument)
    return tuple(_frozen(item, argument) for item in items) if isinstance(items, list) else items


def require_problem(problem: Any) -> Problem:
    if not isinstance(problem, Problem):
        raise ProblemError(f"Expected a symsoc.Problem, not a {type(problem).__name__}. Make one with Problem(...).")
    return problem


def read_overrides(problem: Problem, overrides: Any) -> dict[Any, Any]:
    """The new values by the user's own parameter, which may also be given by name."""
    model = require_problem(problem)._model
    given = {}
    for key, value in parameter_reading.entries(overrides, problem.time):
        own = model.names.named(key) if isinstance(key, str) else key
        if model.names.forward.get(own) not in model.values:
            known = ", ".join(str(model.shown(symbol)) for symbol in model.values) or "none"
            raise ProblemError(
                f"`parameters` gives a value for {key}, which is not a parameter of this problem, or was made with "
                f"other assumptions. Its parameters are: {reading.brief(known)}."
            )
        given[own] = value
    return given


def instantiate(problem: Problem, overrides: Any = None) -> Instance:
    """The problem with its own parameter values, except for the overrides."""
    given = read_overrides(problem, overrides)
    if not given:
        return problem._instance
    model = problem._model
    symbols = {model.names.forward[own] for own in given}
    if not (symbols & model.random_parameters or parameter_reading.random_variables(given.values())):
        values = {model.names.forward[k]: parameter_reading.read_value(k, v, model.names) for k, v in given.items()}
        allowed = {model.time, *model.values} - model.random_parameters
        if all(value.free_symbols <= allowed for value in values.values() if isinstance(value, sp.Expr)):
            return Instance(problem._system, model.values | values)
    # What is random is part of the structure, so this is another problem.
    own_values = dict(parameter_reading.entries(problem.parameters, problem.time))
    return problem.replace(parameters=own_values | given)._instance

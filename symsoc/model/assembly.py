"""Putting a Model together from the arguments of `Problem`."""

from collections.abc import Iterable
from typing import Any

import sympy as sp

from symsoc import limits
from symsoc.errors import ProblemError
from symsoc.model import constraints, parameters, reach, reading
from symsoc.model.mean import Mean
from symsoc.model.model import MeanConstraint, Model, SetConstraint, Site, Value
from symsoc.model.reading import brief
from symsoc.model.renaming import Renaming, canonical, require_variable


def assemble(given: dict[str, Any]) -> Model:
    names = Renaming()
    if not isinstance(given["time"], sp.Symbol):
        raise ProblemError(f"`time` must be a symbol, such as sympy.Symbol('t'), not {given['time']!r}.")
    (time,) = _declare(names, [given["time"]], "time", "t")
    states = _declare(names, _variables(given, "states", limits.STATES), "states", "x")
    controls = _declare(names, _variables(given, "controls", limits.CONTROLS), "controls", "u")
    entries = list(parameters.entries(given["parameters"], given["time"]))
    symbols = _declare(names, [key for key, _ in entries], "parameters", "p")

    initial = reading.vector(given["initial"], "initial", len(states), "states")
    drift = reading.vector(given["drift"], "drift", len(states), "states")
    diffusion, noises = reading.diffusion(given["diffusion"], len(states))
    limits.require_at_most(noises, limits.NOISES, "Brownian motions", "Keep the leading factors of the noise.")
    costs = [reading.expression(given[name], name) for name in ("running_cost", "terminal_cost")]
    _require_modest_size([*drift, *diffusion.values(), *costs])

    # Only initial states and parameter values may hold random variables.
    variables = parameters.random_variables([*initial, *(value for _, value in entries)])
    draws = dict(zip(variables, canonical("z", len(variables)), strict=True))
    with_draws = names.extended(draws, "parameters") if draws else names
    names.backward.update(with_draws.backward)
    values = {s: parameters.read_value(*entry, with_draws) for s, entry in zip(symbols, entries, strict=True)}
    random = _random_parameters(values, set(draws.values()))

    known = set(symbols) - random
    timed = known | {time}
    varying = {*states, *controls, *random}
    check = _Contents(names)
    for symbol, value in values.items():
        if isinstance(value, sp.Expr):
            check(value, f"parameters[{names.restore(symbol)}]", {time, *symbols, *draws.values()})
    means = constraints.Means(names, varying)
    running, terminal = names(costs[0], "running_cost"), names(costs[1], "terminal_cost")
    check(running, "running_cost", timed | varying, means=True)
    check(terminal, "terminal_cost", (timed | varying) - set(controls), means=True)
    running, terminal = means.extract(running, "during"), means.extract(terminal, "terminal")
    control_set, on_means = _sort_constraints(given, means, controls, timed)

    model = Model(
        names=names,
        time=time,
        states=states,
        controls=controls,
        values=values,
        draws=tuple(parameters.read_draw(variable, symbol, names) for variable, symbol in draws.items()),
        random_parameters=frozenset(random),
        horizon=check(names(reading.expression(given["horizon"], "horizon"), "horizon"), "horizon", known),
        initial=tuple(check(with_draws(e, "initial"), "initial", {time, *symbols, *draws.values()}) for e in initial),
        drift=tuple(check(names(e, "drift"), "drift", timed | varying) for e in drift),
        diffusion={i: check(names(e, "diffusion"), "diffusion", timed | varying) for i, e in diffusion.items()},
        noises=noises,
        running_cost=running,
        terminal_cost=terminal,
        bounds=tuple(
            (
                low if low is None else check(low, "bounds", timed),
                high if high is None else check(high, "bounds", timed),
            )
            for low, high in constraints.read_bounds(given["bounds"], names, controls)
        ),
        control_set=tuple(control_set),
        means=tuple(means.terms.values()),
        constraints=tuple(on_means),
    )
    reach.require_controllable_cost(model)
    reach.require_means_where_noisy(model, feedback=False)
    return model


def _variables(given: dict[str, Any], argument: str, limit: int) -> list[Any]:
    variables = reading.flat(given[argument], argument)
    limits.require_at_most(len(variables), limit, argument, "Reduce the model first.")
    if not variables:
        raise ProblemError(f"`{argument}` is empty. Give at least one symbol.")
    return variables


def _declare(names: Renaming, variables: list[Any], argument: str, prefix: str) -> tuple[sp.Symbol, ...]:
    symbols = canonical(prefix, len(variables))
    for variable, symbol in zip(variables, symbols, strict=True):
        require_variable(variable, argument)
        names.declare(variable, symbol, argument)
    return symbols


def _require_modest_size(expressions: Iterable[sp.Basic]) -> None:
    seen: set[sp.Basic] = set()
    stack = list(expressions)
    while stack and len(seen) <= limits.TERMS:
        if (part := stack.pop()) not in seen:
            seen.add(part)
            stack += part.args
    limits.require_at_most(len(seen), limits.TERMS, "or more terms in the formulas", "Reduce the model first.")


def _random_parameters(values: dict[sp.Symbol, Value], draws: set[sp.Symbol]) -> set[sp.Symbol]:
    needs = {symbol: value.free_symbols for symbol, value in values.items() if isinstance(value, sp.Expr)}
    random: set[sp.Symbol] = set()
    while new := {symbol for symbol, used in needs.items() if used & (draws | random)} - random:
        random |= new
    return random


class _Contents:
    """Refuses an argument that holds what it may not."""

    def __init__(self, names: Renaming) -> None:
        self.names = names

    def __call__(self, expr: sp.Expr, argument: str, allowed: set[sp.Symbol], means: bool = False) -> sp.Expr:
        for symbol in sorted(expr.free_symbols - allowed, key=str):
            kind = {"t": "time", "x": "state", "u": "control"}.get(symbol.name[0], "random variable")
            fix = _FIXES.get(argument, "It may hold only numbers and parameters.")
            raise self._refusal(expr, argument, f"the {kind} {self.names.restore(symbol)}", fix)
        if not means and expr.has(Mean):
            raise self._refusal(expr, argument, "a Mean", "Only costs and constraints may.")
        if expr.has(sp.oo, -sp.oo) and not expr.has(sp.Integral, sp.Sum):
            raise self._refusal(expr, argument, "an infinity", "Use a finite number.")
        return expr

    def _refusal(self, expr: sp.Expr, argument: str, what: str, fix: str) -> ProblemError:
        return ProblemError(f"`{argument}` holds {what}, in {brief(self.names.restore(expr))}. {fix}")


_FIXES = {
    "terminal_cost": "No control acts at the horizon: move that term to `running_cost`.",
    "terminal_constraints": "No control acts at the horizon: move that relation to `constraints`.",
    "bounds": "Bounds may hold time and parameters that are not random. Put other limits in `constraints`.",
}


def _sort_constraints(
    given: dict[str, Any], means: constraints.Means, controls: tuple[sp.Symbol, ...], timed: set[sp.Symbol]
) -> tuple[list[SetConstraint], list[MeanConstraint]]:
    control_set: list[SetConstraint] = []
    on_means: list[MeanConstraint] = []
    for argument in ("constraints", "terminal_constraints"):
        terminal = argument == "terminal_constraints"
        for relation, excess in constraints.read_relations(given[argument], argument, means.names):
            allowed = (timed | means.varying) - set(controls if terminal else ())
            varying = _Contents(means.names)(excess, argument, allowed, means=True).free_symbols - timed
            if not varying:
                raise ProblemError(f"{brief(relation)} in `{argument}` holds no state or control. Remove it.")
            if varying <= set(controls) and not excess.has(Mean):
                control_set += constraints.set_constraints(relation, excess, controls)
            else:
                site: Site = "terminal" if terminal else "during" if varying & set(controls) else "after"
                on_means.append(means.constraint(relation, excess, site))
    limits.require_at_most(len(control_set), limits.SET_CONSTRAINTS, "faces of the control set", "Use `bounds`.")
    return control_set, on_means

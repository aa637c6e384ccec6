"""The parameter values that were given to `solve`, by name, so that they can be saved and put to a problem again.

An expression is kept as a tree of known operations. No text from a file reaches SymPy.
"""

import functools
from collections import Counter
from typing import Any

import sympy as sp
from sympy.functions.elementary.piecewise import ExprCondPair

from symsoc.arrays import Array
from symsoc.errors import ProblemError
from symsoc.model.model import Model
from symsoc.model.series import Series
from symsoc.system.instance import Instance

# A number, a Series, a tree, or None for what a file cannot hold.
Saved = dict[str, float | Series | list[Any] | None]

_CONSTANTS = (sp.pi, sp.E, sp.EulerGamma, sp.Catalan, sp.GoldenRatio, sp.oo, -sp.oo, sp.true, sp.false)
_OPERATIONS = (sp.Add, sp.Mul, sp.Pow, sp.Max, sp.Min, sp.Mod, ExprCondPair, sp.Tuple, sp.Integral, sp.Sum, sp.Product)
_CONDITIONS = (sp.Eq, sp.Ne, sp.Lt, sp.Le, sp.Gt, sp.Ge, sp.And, sp.Or, sp.Not, sp.ITE)


@functools.cache
def _heads() -> dict[str, Any]:
    from sympy.codegen.cfunctions import expm1, log1p

    functions = [f for f in vars(sp.functions).values() if isinstance(f, sp.FunctionClass)]
    heads = {head.__name__: head for head in (*functions, expm1, log1p, *_OPERATIONS, *_CONDITIONS)}
    return heads | {type(constant).__name__: type(constant) for constant in _CONSTANTS}


def parameter_names(model: Model) -> dict[Any, str]:
    """By the user's own parameter. Dummies that print alike are told apart by their order."""
    names, seen = {}, Counter[str]()
    for own in map(model.names.backward.__getitem__, model.values):
        seen[text := str(own)] += 1
        names[own] = text if seen[text] == 1 else f"{text} #{seen[text]}"
    return names


def carried_over(overrides: dict[Any, Any], old: Model, new: Model) -> dict[Any, Any]:
    """The values, for the new model's parameters of the same names."""
    names, own = parameter_names(old), {name: parameter for parameter, name in parameter_names(new).items()}
    same = {parameter: own[name] for parameter, name in names.items() if name in own}
    symbols = same | {old.shown(old.time): new.shown(new.time)}
    kept = {same[parameter]: value for parameter, value in overrides.items() if parameter in same}
    return {p: value.xreplace(symbols) if isinstance(value, sp.Basic) else value for p, value in kept.items()}


def to_saved(instance: Instance, overrides: dict[Any, Any]) -> Saved:
    model, saved = instance.model, Saved()
    names = parameter_names(model) if overrides else {}
    leaves = {own: ["parameter", name] for own, name in names.items()} | {model.shown(model.time): ["time"]}
    for own in overrides:
        value = instance.values.given[model.names.forward[own]]
        saved[names[own]] = _tree(model.shown(value), leaves) if isinstance(value, sp.Expr) else value
    return saved


def _tree(expr: sp.Basic, leaves: dict[Any, list[Any]]) -> list[Any] | None:
    if expr in leaves:
        return leaves[expr]
    if expr.is_Rational or expr.is_Float:
        return ["rational", expr.p, expr.q] if expr.is_Rational else ["float", float(expr)]
    if _heads().get(type(expr).__name__) is not type(expr):
        return None
    bound = [symbol for symbol in getattr(expr, "variables", ()) if symbol not in leaves]
    inner = leaves | {symbol: ["bound", len(leaves) + i] for i, symbol in enumerate(bound)} if bound else leaves
    args = [_tree(a, inner) for a in expr.args]
    return None if None in args else [type(expr).__name__, *args]


def restored(saved: Saved, model: Model, given: dict[Any, Any]) -> dict[Any, Any]:
    """The saved values of the model's parameters, except for those `given`."""
    own = {name: parameter for parameter, name in parameter_names(model).items()} if saved else {}
    bound = functools.cache(lambda _: sp.Dummy(real=True))

    def build(tree: Any) -> sp.Basic:
        match tree:
            case ["time"]:
                return model.shown(model.time)
            case ["parameter", str(name)] if name in own:
                return own[name]
            case ["bound", int(number)]:
                return bound(number)
            case ["rational", int(p), int(q)]:
                return sp.Rational(p, q)
            case ["float", float(number)]:
                return sp.Float(number)
            case [str(head), *args] if head in _heads():
                return _heads()[head](*map(build, args))
        raise ValueError(f"cannot rebuild {tree!r}")

    values = {}
    for name, value in saved.items():
        if name in own and own[name] not in given:
            try:
                values[own[name]] = value if isinstance(value, (float, Series)) else build(value)
            except (TypeError, ValueError) as error:
                raise ProblemError(
                    f"This Solution was solved for a value of {name} that cannot be restored: it was random, or held "
                    "a function that a file cannot, or a parameter that this problem lacks. Give it again: "
                    f"attach(problem, parameters={{{name}: ...}})."
                ) from error
    return values


def to_record(saved: Saved, arrays: dict[str, Array]) -> dict[str, Any]:
    record: dict[str, Any] = dict(saved)
    for i, (name, value) in enumerate(saved.items()):
        if isinstance(value, Series):
            arrays |= {f"parameter.{i}.times": value.times, f"parameter.{i}.values": value.values}
            record[name] = {"kind": value.kind, "slack": value.slack}
    return record


def from_record(record: dict[str, Any], arrays: dict[str, Array]) -> Saved:
    saved = Saved()
    for i, (name, value) in enumerate(record.items()):
        if isinstance(value, dict):
            times, values = (arrays[f"parameter.{i}.{part}"] for part in ("times", "values"))
            saved[name] = series = Series(times, values, value["kind"])
            series.slack = float(value["slack"])
        else:
            saved[name] = value if value is None or isinstance(value, list) else float(value)
    return saved

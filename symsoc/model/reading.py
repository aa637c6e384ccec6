"""Containers and numbers as users write them, turned into lists of SymPy expressions and plain numbers."""

import math
import numbers
from collections.abc import Iterable, Mapping, Set
from decimal import Decimal
from typing import Any

import numpy as np
import sympy as sp

from symsoc import limits
from symsoc.errors import ProblemError


def brief(thing: Any) -> str:
    """Text for an error message, cut short if long."""
    try:
        text = str(thing)
    except RecursionError:  # printing takes more of the stack than anything else that is done to a formula
        return f"{type(thing).__name__}(...)"
    return text if len(text) <= 160 else f"{text[:150]} ..."


def expression(given: Any, argument: str) -> sp.Expr:
    """One scalar expression. Text is never parsed, since SymPy would execute it."""
    if _is_container(given):
        entries = flat(given, argument)
        if len(entries) != 1:
            raise ProblemError(f"`{argument}` must be one expression, but has {len(entries)} entries: {brief(given)}")
        return expression(entries[0], argument)
    if isinstance(given, (np.generic, np.ndarray)):
        given = given.item()
    if isinstance(given, (str, bytes)):
        raise ProblemError(
            f"`{argument}` holds the string {brief(given)!r}. Write it as a number or a SymPy expression, "
            "with symbols from sympy.symbols."
        )
    if isinstance(given, (numbers.Number, Decimal)) and not isinstance(given, bool):
        given = sp.sympify(float(given) if isinstance(given, Decimal) else given)
    if isinstance(given, sp.Poly):
        given = given.as_expr()
    if not isinstance(given, sp.Expr):
        raise ProblemError(f"`{argument}` must hold numbers or SymPy expressions, not {brief(repr(given))}.")
    require_shallow(given, argument)
    return given


def depth(expr: sp.Basic) -> int:
    """How many operations lie inside one another, found without recursion."""
    levels, layer = 0, list(expr.args)
    while layer:
        levels, layer = levels + 1, list({id(inner): inner for part in layer for inner in part.args}.values())
    return levels


def require_shallow(expr: sp.Basic, argument: str) -> None:
    what = f"levels of nesting in `{argument}`, which holds {type(expr).__name__}(...),"
    fix = "Write it flatter: a polynomial expanded, a function of time as a Series, a recurrence as more states."
    limits.require_at_most(depth(expr), limits.DEPTH, what, fix)


def is_sparse(given: Any) -> bool:
    # By attribute, since importing scipy.sparse is slow.
    return hasattr(given, "tocoo")


def sparse_matrix(given: Any) -> sp.ImmutableSparseMatrix:
    """A SciPy sparse matrix, without the zeros of a large one ever being written out."""
    table = given.tocsr().todok()
    return sp.ImmutableSparseMatrix(*table.shape, {(int(i), int(j)): v.item() for (i, j), v in table.items()})


def require_order(given: Any, argument: str, states: Any) -> None:
    """A pandas table is read by position, which is wrong if its labels are the states in another order."""
    if hasattr(given, "axes") and hasattr(given, "iloc"):
        names = [str(state) for state in flat(states, "states")]
        for labels in ([str(label) for label in axis] for axis in given.axes):
            if labels != names and sorted(labels) == sorted(names):
                raise ProblemError(
                    f"`{argument}` is labelled {brief(labels)}, but `states` is {brief(names)}. Put its entries in "
                    "the order of the states, with .loc or .reindex."
                )


def _is_container(given: Any) -> bool:
    if isinstance(given, np.ndarray):
        return given.ndim > 0
    if isinstance(given, (sp.MatrixBase, sp.MatrixExpr, sp.NDimArray, sp.Tuple)):
        return True
    return isinstance(given, Iterable) and not isinstance(given, (str, bytes, sp.Basic))


def nested(given: Any, argument: str) -> Any:
    """Any kind of matrix or sequence as nested lists; a scalar as it is."""
    if not _is_container(given):
        return given
    if is_sparse(given):
        given = given.toarray()
    elif hasattr(given, "to_numpy") and not hasattr(given, "tolist"):  # a DataFrame iterates over its labels
        given = given.to_numpy()
    if isinstance(given, (Set, Mapping)):
        raise ProblemError(f"`{argument}` is a {type(given).__name__}. Give a list, in which the order is clear.")
    if isinstance(given, sp.MatrixExpr):
        given = given.as_explicit()
    return given.tolist() if hasattr(given, "tolist") else list(given)


def flat(given: Any, argument: str) -> list[Any]:
    """The entries of a sequence, a row, a column or a bare value. Blocks in a list are joined."""
    items = nested(given, argument)
    if not isinstance(items, list):
        return [items]
    parts = [flat(item, argument) for item in items]
    is_table = hasattr(given, "shape") or all(isinstance(item, (list, tuple)) for item in items)
    if is_table and len(parts) > 1 and any(len(part) > 1 for part in parts):
        raise ProblemError(f"`{argument}` must be a list, a row or a column, but is {len(parts)} x {len(parts[0])}.")
    return [entry for part in parts for entry in part]


def vector(given: Any, argument: str, size: int, of: str) -> list[sp.Expr]:
    entries = flat(given, argument)
    if len(entries) != size:
        raise ProblemError(f"`{argument}` needs one entry for each of the {size} {of}, but has {len(entries)}.")
    return [expression(entry, argument) for entry in entries]


def diffusion(given: Any, states: int) -> tuple[dict[tuple[int, int], sp.Expr], int]:
    """The entries that are not zero, and the number of columns."""
    if given is None:
        return {}, 0
    if isinstance(given, sp.MatrixBase):
        shape, entries = given.shape, given.todok()
    else:
        rows = nested(given, "diffusion")
        rows = rows if isinstance(rows, list) else [rows]
        if not any(map(_is_container, rows)):
            if states > 1:
                raise ProblemError(
                    f"`diffusion` is ambiguous: {brief(given)} does not say which Brownian motion drives which state. "
                    "Write sp.diag(a, b) for independent noises, or [[a], [b]] for one shared noise."
                )
            rows = [rows]
        rows = [flat(row, "diffusion") for row in rows]
        if len({len(row) for row in rows}) > 1:
            raise ProblemError("The rows of `diffusion` differ in length. Give each one entry a Brownian motion.")
        shape = len(rows), len(rows[0])
        entries = {(i, j): entry for i, row in enumerate(rows) for j, entry in enumerate(row) if entry != 0}
    if shape[0] != states:
        raise ProblemError(
            f"`diffusion` needs one row for each of the {states} states, but is {shape[0]} x {shape[1]}."
        )
    return {index: expression(entries[index], "diffusion") for index in sorted(entries)}, shape[1]


def mapping(given: Any, argument: str, example: str) -> dict[Any, Any]:
    if given is not None and not hasattr(given, "items"):
        raise ProblemError(f"`{argument}` must be a dict such as {example}, not {brief(repr(given))}.")
    return {} if given is None else dict(given.items())


def number(given: Any, argument: str) -> float:
    """A finite real number."""
    value = given if type(given) in (int, float) else expression(given, argument)
    try:
        result = float(value)
    except (TypeError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise ProblemError(f"`{argument}` must be a finite real number, not {brief(given)}.")
    return result


def positive(given: Any, argument: str) -> float:
    value = number(given, argument)
    if value <= 0:
        raise ProblemError(f"`{argument}` must be positive, not {given}.")
    return value


def count(given: Any, argument: str, least: int = 1) -> int:
    """A whole number, which may be written as 2e7."""
    value = number(given, argument)
    if value < least or not value.is_integer():
        raise ProblemError(f"`{argument}` must be a whole number of at least {least}, not {given}.")
    return int(given) if isinstance(given, numbers.Integral) else int(value)

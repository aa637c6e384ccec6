"""SymPy's other ways to write a function or a condition, in the forms that later stages know."""

from collections.abc import Callable

import sympy as sp
from sympy.logic.boolalg import BooleanFunction

from symsoc.graph.functions import LogNearOne, codegen_name

_THIRD = sp.Rational(1, 3)
# Those of sympy.codegen, with the values that they have in C. expm1 stays, since only the lowering can keep its digits.
_FUNCTIONS: dict[str | None, Callable[..., sp.Expr]] = {
    "log1p": LogNearOne.of_excess,
    "log2": lambda x: sp.log(x) / sp.log(2),
    "log10": lambda x: sp.log(x) / sp.log(10),
    "exp2": lambda x: 2**x,
    "Sqrt": sp.sqrt,
    "Cbrt": lambda x: sp.Piecewise((-((-x) ** _THIRD), x < 0), (x**_THIRD, True)),
    "hypot": lambda x, y: sp.sqrt(x**2 + y**2),
    "fma": lambda x, y, z: x * y + z,
    "cosm1": lambda x: -2 * sp.sin(x / 2) ** 2,
    "logaddexp": lambda x, y: sp.Max(x, y) + LogNearOne.of_excess(sp.exp(-abs(x - y))),
    "logaddexp2": lambda x, y: sp.Max(x, y) + LogNearOne.of_excess(2 ** -abs(x - y)) / sp.log(2),
}
_STATISTICS = {"Expectation", "Variance", "Covariance", "Moment", "CentralMoment", "Probability"}


def respelled(part: sp.Basic) -> sp.Basic:
    """One operation, whose arguments have been respelled already."""
    if part.is_Add or part.is_Mul or part.is_Pow:
        return part
    if (name := codegen_name(part)) in _FUNCTIONS:
        return _FUNCTIONS[name](*part.args)
    if isinstance(part, sp.Contains) and hasattr(part.args[1], "as_relational"):
        return part.args[1].as_relational(part.args[0])
    if isinstance(part, BooleanFunction) and not isinstance(part, (sp.And, sp.Or, sp.Not, sp.ITE)):
        return part.to_nnf(simplify=False)
    if isinstance(part, sp.KroneckerDelta):
        return sp.Piecewise((1, sp.Eq(*part.args[:2])), (0, True))
    if isinstance(part, sp.SingularityFunction) and part.args[2].is_negative:
        return sp.DiracDelta(part.args[0] - part.args[1], -1 - part.args[2])
    return part


def as_typed(expr: sp.Basic) -> sp.Basic:
    if not expr.has(LogNearOne):
        return expr
    from sympy.codegen.cfunctions import log1p

    return expr.replace(LogNearOne, lambda base: log1p(base - 1))


def is_statistic(part: sp.Basic) -> bool:
    # By name, since importing sympy.stats is slow.
    return type(part).__name__ in _STATISTICS and str(type(part).__module__).startswith("sympy.stats.")


def without_idle_impulses(expr: sp.Basic) -> sp.Basic:
    """Less each DiracDelta whose factor vanishes where it strikes, as in the derivative of t * Heaviside(t)."""

    def is_idle(product: sp.Basic) -> bool:
        impulses = [f for f in product.args if isinstance(f, sp.DiracDelta)] if product.is_Mul else []
        if len(impulses) != 1 or any(impulses[0].args[1:]):
            return False
        argument, factor = impulses[0].args[0], product.xreplace({impulses[0]: 1})
        slopes = {symbol: argument.diff(symbol) for symbol in argument.free_symbols}
        return any(k.is_number and k and factor.subs(s, s - argument / k).is_zero for s, k in slopes.items())

    return expr.replace(is_idle, lambda _: sp.S.Zero)

"""From SymPy to the graph, with the guards that keep a discrete path inside a function's domain."""

import functools
import math
import sys
from collections.abc import Callable, Mapping

import sympy as sp

from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import MATH_FUNCTIONS
from symsoc.graph.functions import LogNearOne, codegen_name
from symsoc.graph.nodes import ONE, ZERO, Level, Node

# What a state that has stepped across zero counts as, under a logarithm or a negative power.
SMALLEST = 1e-30
# In a cost, a fractional power continues below zero as this many times its mirror image, if that is the worse.
_OVERDRAFT = 10.0
# The graph divides by way of a reciprocal, so 49 / 49 falls short of 1. A quotient this near a whole number is whole.
_QUOTIENT_ROUNDING = 3 * sys.float_info.epsilon

_REWRITES: dict[type, Callable[..., Node]] = {
    sp.Abs: lambda x: g.apply("fabs", x),
    sp.sign: g.sign,
    sp.Heaviside: lambda x, at_zero: g.where(0, x, 1, g.where(x, 0, 0, at_zero)),
    sp.SingularityFunction: lambda x, start, order: g.where(x, start, 0, g.power(x - start, order)),
    sp.sec: lambda x: 1 / g.apply("cos", x),
    sp.csc: lambda x: 1 / g.apply("sin", x),
    sp.cot: lambda x: 1 / g.apply("tan", x),
    sp.sech: lambda x: 1 / g.apply("cosh", x),
    sp.csch: lambda x: 1 / g.apply("sinh", x),
    sp.coth: lambda x: 1 / g.apply("tanh", x),
    sp.asec: lambda x: g.apply("acos", 1 / x),
    sp.acsc: lambda x: g.apply("asin", 1 / x),
    sp.acot: lambda x: g.apply("atan", 1 / x),
    sp.asech: lambda x: g.apply("acosh", 1 / x),
    sp.acsch: lambda x: g.apply("asinh", 1 / x),
    sp.acoth: lambda x: g.apply("atanh", 1 / x),
    sp.sinc: lambda x: g.where(g.apply("fabs", x), 1e-4, 1 - x * x / 6, g.apply("sin", x) / x),
    # A condition is 1 or 0.
    sp.Lt: lambda a, b: g.where(a, b, 1, 0),
    sp.Gt: lambda a, b: g.where(b, a, 1, 0),
    sp.Le: lambda a, b: g.where(b, a, 0, 1),
    sp.Ge: lambda a, b: g.where(a, b, 0, 1),
    sp.Eq: lambda a, b: g.where(0, g.apply("fabs", a - b), 0, 1),
    sp.Ne: lambda a, b: g.where(0, g.apply("fabs", a - b), 1, 0),
    sp.Not: lambda a: 1 - a,
    sp.And: lambda *parts: functools.reduce(g.multiply, parts),
    sp.Or: lambda *parts: g.where(0, g.total(parts), 1, 0),
    sp.ITE: lambda condition, then, otherwise: _choose(condition, then, otherwise),
    sp.UnevaluatedExpr: lambda x: x,
    sp.re: lambda x: x,
    sp.conjugate: lambda x: x,
    sp.im: lambda x: ZERO,
}


class Lowering:
    """Turns expressions in the given symbols into nodes.

    Roots and logarithms of `states` are guarded. `definitions` gives further symbols in terms of the others.
    """

    def __init__(
        self,
        symbols: Mapping[sp.Basic, Node],
        states: frozenset[sp.Symbol] = frozenset(),
        definitions: Mapping[sp.Symbol, sp.Expr] | None = None,
    ) -> None:
        self._overdrafts: dict[Node, Node] = {}
        self._definitions = definitions or {}
        self._done: dict[sp.Basic, Node] = {sp.true: ONE, sp.false: ZERO, **symbols}
        self._states = states

    def __call__(self, expr: sp.Basic) -> Node:
        if expr not in self._done:
            self._done[expr] = self._lower(expr)
        return self._done[expr]

    def _lower(self, expr: sp.Basic) -> Node:
        if expr.is_Number:
            return g.constant(float(expr))
        if expr.is_Symbol:
            return self(self._definitions[expr])
        if isinstance(expr, sp.Expr) and expr.is_number:
            value = complex(expr.evalf(20))
            if value.imag:
                raise ProblemError(f"{expr} is complex. Every value must be a real number.")
            return g.constant(value.real)
        if isinstance(expr, sp.Piecewise):
            result = g.constant(math.nan)
            for value, condition in reversed(expr.args):
                result = _choose(self(condition), self(value), result)
            return result
        if expr.is_Pow:
            return self._power(*expr.args)
        if isinstance(expr, sp.log):
            plain = g.apply("log", self._guarded(expr.args[0], g.constant(SMALLEST)))
            return _log1p(self(expr.excess), plain) if isinstance(expr, LogNearOne) else plain
        if expr.is_Add:
            return g.total(map(self, expr.args))
        if expr.is_Mul or isinstance(expr, (sp.Max, sp.Min)):
            join = g.multiply if expr.is_Mul else _larger if isinstance(expr, sp.Max) else _smaller
            return functools.reduce(join, sorted(map(self, expr.args), key=lambda n: (n.level, n.rank)))
        if isinstance(expr, (sp.floor, sp.ceiling)):
            side = 1 if isinstance(expr, sp.floor) else -1
            return side * g.apply("floor", side * self(expr.args[0]) + self._rounding(expr.args[0]))
        if isinstance(expr, (sp.Mod, sp.frac)):
            return self._remainder(*expr.args)
        if codegen_name(expr) == "expm1":  # as a product, in which nothing cancels
            return g.apply("tanh", self(expr.args[0]) / 2) * (g.apply("exp", self(expr.args[0])) + 1)
        if type(expr) in _REWRITES:
            return _REWRITES[type(expr)](*map(self, expr.args))
        name = type(expr).__name__
        if name in MATH_FUNCTIONS and type(expr) is getattr(sp, name, None):
            return g.apply(name, *map(self, expr.args))
        return self._special(expr)

    def _rounding(self, expr: sp.Expr) -> Node:
        """How far the divisions in a sum may have moved it."""
        terms = sp.Add.make_args(expr)
        if not any(_divides(factor) for term in terms for factor in sp.Mul.make_args(term)):
            return ZERO
        return _QUOTIENT_ROUNDING * g.total(g.apply("fabs", self(term)) for term in terms)

    def _remainder(self, dividend: sp.Expr, divisor: sp.Expr = sp.S.One) -> Node:
        quotient, rounding = self(dividend / divisor), self._rounding(dividend / divisor)
        whole = g.apply("floor", quotient + rounding)
        rest = self(dividend) - self(divisor) * whole
        return rest if rounding is ZERO else g.where(quotient - whole, rounding, 0, rest)

    def _power(self, base: sp.Expr, exponent: sp.Expr) -> Node:
        p = self(exponent)
        whole = p if p.op == "const" and p.data % 1 == 0 else None
        if whole is not None:
            return g.power(self(base), whole)
        floor = g.where(0, p, 0, SMALLEST)
        if p.level == Level.TIME:  # a parameter may turn out whole, and then a negative base is fine
            floor = g.where(g.apply("floor", p), p, floor, -math.inf)
        guarded = self._guarded(base, floor)
        if guarded is self(base) or base.is_nonnegative or p.level > Level.TIME:
            return g.power(guarded, p)
        result = g.power(guarded, p)
        depth = g.where(self(base), floor, floor - self(base), 0)
        self._overdrafts[result] = result - g.where(0, p, _OVERDRAFT, 0) * g.where(0, depth, g.power(depth, p), 0)
        return result

    def cost(self, expr: sp.Expr) -> Node:
        """A cost, in which crossing zero never pays.

        A utility such as x**0.7 that merely stayed at 0 below zero would forgive all debt, and reward a wild gamble.
        """
        plain = self(expr)
        (punished,) = g.substitute([plain], self._overdrafts)
        return g.where(plain, punished, punished, plain)

    def _guarded(self, expr: sp.Expr, floor: Node) -> Node:
        """The value, held at `floor` with derivative zero once a state takes it there.

        A control that leaves the domain is not guarded: its NaN tells the solver to step back.
        """
        value = self(expr)
        if floor.data == SMALLEST and g.inputs_of([value], "u") and not expr.is_nonnegative:
            return value  # as in log(u * x), where a floor would hide from the control which way the domain lies
        if value.level > Level.TIME and (expr.free_symbols & self._states or expr.is_nonnegative):
            return value if expr.is_positive else g.where(floor, value, value, floor)
        return value

    def _special(self, expr: sp.Basic) -> Node:
        """Anything else that SymPy can evaluate, provided that it can be tabulated."""
        symbols = sorted(expr.free_symbols, key=str)
        name = type(expr).__name__
        if any(self(symbol).level > Level.TIME for symbol in symbols):
            raise ProblemError(
                f"{name} of a state or control has no C form, or its derivative has none. Use powers, exp, log, "
                "trigonometric and hyperbolic functions and their inverses, atan2, erf, Abs, Min, Max or Piecewise."
            )
        if type(expr) is getattr(sp.functions, name, None) and all(isinstance(a, sp.Expr) for a in expr.args):
            return g.make("special", tuple(map(self, expr.args)), name)
        return g.make("special", tuple(map(self, symbols)), sp.Lambda(tuple(symbols), expr))


def _divides(factor: sp.Expr) -> bool:
    """Whether it is a reciprocal, or a fraction other than a power of two, by which a product is exact."""
    if factor.is_Number:
        return not float(factor).is_integer() and abs(math.frexp(float(factor))[0]) != 0.5
    return bool(factor.is_Pow and factor.exp.is_negative)


def _log1p(z: Node, plain: Node) -> Node:
    """By sinh(log(1 + z)), in which nothing cancels. Below -1/2, 1 + z is exact, and `plain` has the guard."""
    return g.where(z, -0.5, plain, g.apply("asinh", (z + z / (1 + z)) / 2))


def _choose(condition: Node, then: Node, otherwise: Node) -> Node:
    if condition.op == "where" and set(condition.args[2:]) == {ONE, ZERO}:
        a, b, if_less, _ = condition.args
        return g.where(a, b, then, otherwise) if if_less is ONE else g.where(a, b, otherwise, then)
    return g.where(0, condition, then, otherwise)


def _larger(a: Node, b: Node) -> Node:
    return _fair(g.where(a, b, b, a), g.where(b, a, a, b))


def _smaller(a: Node, b: Node) -> Node:
    return _fair(g.where(b, a, b, a), g.where(a, b, a, b))


def _fair(first: Node, second: Node) -> Node:
    """Two forms that differ only in which side wins a tie. Their mean has the mean of both slopes there.

    With either alone, Max(u, 0) + Min(u, 0) would have no slope at zero, where solvers start.
    """
    return first if first.level <= Level.TIME else (first + second) / 2

"""Recognising polynomials of degree at most two, however they were typed."""

from collections import defaultdict
from collections.abc import Mapping

import sympy as sp

from symsoc.model.reading import depth

_DEEPEST_REWRITTEN = 30  # beyond this, SymPy takes minutes and then runs out of stack

# From the sorted indices of a monomial's variables to its coefficient: () is the constant, (0, 0) a square.
Terms = dict[tuple[int, ...], sp.Expr]


class NotPolynomial(Exception):
    """`term` has too high a degree, or is no polynomial."""

    def __init__(self, term: sp.Expr) -> None:
        self.term = term


def polynomial_terms(expr: sp.Expr, index: Mapping[sp.Symbol, int], degree: int, rewrite: bool = True) -> Terms:
    """The coefficients of `expr` in the variables of `index`. Expands only if the form as typed does not show them."""
    try:
        return _terms(expr, index, degree)
    except NotPolynomial as failure:
        if not rewrite or depth(expr) > _DEEPEST_REWRITTEN:
            raise
        if sp.count_ops(failure.term) > 200 or len(expr.free_symbols) > 30:
            raise
        for form in (sp.expand, sp.cancel, sp.trigsimp):
            try:
                return _terms(sp.expand(form(expr)), index, degree)
            except (NotPolynomial, sp.PolynomialError):
                continue
        raise


def _terms(expr: sp.Expr, index: Mapping[sp.Symbol, int], degree: int) -> Terms:
    number, core = expr.as_coeff_Mul()
    if core in index:
        return {(index[core],): number}
    if expr.is_Number or index.keys().isdisjoint(expr.free_symbols):
        return {(): expr} if not expr.is_zero else {}
    if expr.is_Add:
        return _collect([pair for part in expr.args for pair in _terms(part, index, degree).items()])
    if isinstance(expr, sp.Piecewise) and all(index.keys().isdisjoint(c.free_symbols) for _, c in expr.args):
        branches = [(_terms(value, index, degree), condition) for value, condition in expr.args]
        monomials = sorted({monomial for terms, _ in branches for monomial in terms})
        return {m: sp.Piecewise(*((terms.get(m, 0), c) for terms, c in branches)) for m in monomials}
    if expr.is_Pow and expr.exp.is_Number and float(expr.exp) in (1, 2):
        factors = [expr.base] * int(expr.exp)
    elif expr.is_Mul:
        factors = expr.args
    else:
        raise NotPolynomial(expr)
    product = _terms(factors[0], index, degree)
    for factor in factors[1:]:
        other = _terms(factor, index, degree)
        if product and other and max(map(len, product)) + max(map(len, other)) > degree:
            raise NotPolynomial(expr)
        product = _collect([(tuple(sorted(m + n)), a * b) for m, a in product.items() for n, b in other.items()])
    return product


def _collect(pairs: list[tuple[tuple[int, ...], sp.Expr]]) -> Terms:
    parts = defaultdict(list)
    for monomial, coefficient in pairs:
        parts[monomial].append(coefficient)
    sums = {monomial: sp.Add(*coefficients) for monomial, coefficients in parts.items()}
    return {monomial: c for monomial, c in sums.items() if not (c.is_Number and c.is_zero)}

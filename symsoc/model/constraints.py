"""Bounds and relations, sorted into the control set and the constraints on means."""

import itertools
from collections.abc import Sequence
from typing import Any

import sympy as sp

from symsoc import limits
from symsoc.errors import ProblemError
from symsoc.model import reading
from symsoc.model.mean import Mean
from symsoc.model.model import MeanConstraint, MeanTerm, SetConstraint, Site
from symsoc.model.polynomial import NotPolynomial, polynomial_terms
from symsoc.model.reading import brief
from symsoc.model.renaming import Renaming


class Means:
    """Gives each Mean a symbol, innermost first."""

    def __init__(self, names: Renaming, varying: set[sp.Symbol]) -> None:
        self.names = names
        self.varying = varying  # the symbols that differ between paths
        self.terms: dict[tuple[sp.Expr, Site], MeanTerm] = {}

    def extract(self, expr: sp.Expr, site: Site) -> sp.Expr:
        def symbol_for(inner: sp.Expr) -> sp.Expr:
            if not inner.free_symbols & self.varying:
                return inner
            if (inner, site) not in self.terms:
                symbol = sp.Symbol(f"mean{len(self.terms)}", real=True)
                self.terms[inner, site] = MeanTerm(symbol, inner, site)
                self.names.backward[symbol] = Mean(self.names.restore(inner))
            return self.terms[inner, site].symbol

        return expr.replace(Mean, symbol_for) if expr.has(Mean) else expr

    def constraint(self, relation: sp.Basic, excess: sp.Expr, site: Site) -> MeanConstraint:
        excess = self.extract(excess, site)
        bare = excess.free_symbols & self.varying
        excess = excess.xreplace({s: self.extract(Mean(s), site) for s in sorted(bare, key=str)})
        return MeanConstraint(relation, excess, isinstance(relation, sp.Eq), site, frozenset(bare))


def read_relations(given: Any, argument: str, names: Renaming) -> list[tuple[sp.Basic, sp.Expr]]:
    """Each relation, with the canonical expression that it requires to be zero or at most zero."""
    found = []
    for item in [] if given is None else reading.flat(given, argument):
        for relation in item.args if isinstance(item, sp.And) else [item]:
            if isinstance(relation, (bool, sp.logic.boolalg.BooleanAtom)):
                raise ProblemError(
                    f"`{argument}` holds {relation}: the relation was decided before symsoc saw it. Write an equality "
                    "as sympy.Eq(a, b), not a == b, and make symbols without assumptions such as positive=True."
                )
            if isinstance(relation, sp.Basic):
                reading.require_shallow(relation, argument)
            if not isinstance(relation, (sp.Eq, sp.Le, sp.Lt, sp.Ge, sp.Gt)):
                raise ProblemError(
                    f"`{argument}` holds {brief(relation)}, which is no equality or inequality, or is not convex. "
                    "Write a <= b, a >= b or sympy.Eq(a, b)."
                )
            small, large = relation.args if isinstance(relation, sp.Eq) else (relation.lts, relation.gts)
            sides = [reading.flat(side, argument) for side in (small, large)]
            for a, b in zip(*sides, strict=True):
                entry = relation if len(sides[0]) == 1 else sp.Eq(a, b, evaluate=False)
                found.append((entry, names(a, argument) - names(b, argument)))
    return found


def read_bounds(given: Any, names: Renaming, controls: Sequence[sp.Symbol]) -> list[tuple[Any, Any]]:
    bounds: dict[sp.Symbol, tuple[Any, Any]] = dict.fromkeys(controls, (None, None))
    for key, pair in reading.mapping(given, "bounds", "{u: (0, 1)}").items():
        sides = [pair.inf, pair.sup] if isinstance(pair, sp.Interval) else reading.flat(pair, "bounds")
        if len(sides) != 2:
            raise ProblemError(
                f"`bounds` for {key} must be (low, high), with None for an open side, not {brief(pair)}."
            )
        low, high = (None if side is None else names(reading.expression(side, "bounds"), "bounds") for side in sides)
        for entry in reading.flat(key, "bounds"):
            control = names(reading.expression(entry, "bounds"), "bounds")
            if control not in bounds:
                raise ProblemError(
                    f"`bounds` names {entry}, which is no control. Limit a state in `constraints`, "
                    f"as in Mean({entry}) <= cap."
                )
            bounds[control] = (None if low is -sp.oo else low, None if high is sp.oo else high)
    return list(bounds.values())


def set_constraints(relation: sp.Basic, excess: sp.Expr, controls: Sequence[sp.Symbol]) -> list[SetConstraint]:
    """A relation in the controls alone, as half-spaces, equalities and ellipsoids."""
    equality = isinstance(relation, sp.Eq)
    index = {control: i for i, control in enumerate(controls)}
    try:
        pieces = [excess] if equality else _smooth_pieces(excess, set(controls))
        terms = [polynomial_terms(piece, index, 1 if equality else 2) for piece in pieces]
    except NotPolynomial:
        raise ProblemError(
            f"The control set {brief(relation)} in `constraints` is not convex, or not of a form with a projection. "
            "Use linear equalities and inequalities, Abs, Max, balls and ellipsoids, such as u1**2 + u2**2 <= 1."
        ) from None
    for polynomial in terms:
        coupled = {i for monomial in polynomial if len(set(monomial)) == 2 for i in monomial}
        limits.require_at_most(
            len(coupled), limits.COUPLED_CONTROLS, "controls with cross terms in one ellipsoid",
            "Change to the ellipsoid's own axes as controls.",
        )  # fmt: skip
    return [SetConstraint(relation, polynomial, equality) for polynomial in terms]


def _smooth_pieces(excess: sp.Expr, controls: set[sp.Symbol]) -> list[sp.Expr]:
    """Expressions that are all at most zero exactly when `excess` is: a maximum is split, and a norm squared."""
    rest, varying = excess.as_independent(*controls, as_Add=True)
    options = []
    for term in sp.Add.make_args(varying):
        factor, core = term.as_independent(*controls, as_Add=False)
        if core.is_Pow and core.exp == sp.S.Half and term == varying and factor.is_positive:
            radius = -rest / factor
            return [core.base - radius * abs(radius)]
        if (isinstance(core, sp.Max) and factor.is_positive) or (isinstance(core, sp.Min) and factor.is_negative):
            options.append([factor * choice for choice in core.args])
        elif isinstance(core, sp.Abs) and factor.is_positive:
            options.append([factor * core.args[0], -factor * core.args[0]])
        else:
            options.append([term])
    count = sp.prod(map(len, options))
    limits.require_at_most(
        count, limits.SET_CONSTRAINTS, "faces of the control set", "Split each Abs into two controls."
    )
    if count == 1:
        return [excess]
    return [piece for terms in itertools.product(*options) for piece in _smooth_pieces(sp.Add(rest, *terms), controls)]

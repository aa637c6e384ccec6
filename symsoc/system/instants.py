"""Refusing a term that acts only at isolated instants, which time steps would pass over."""

import itertools
from collections.abc import Iterator

import numpy as np
import sympy as sp

from symsoc.errors import ProblemError
from symsoc.graph.nodes import Level, sign
from symsoc.model.model import Model
from symsoc.model.reading import brief
from symsoc.system.breaks import find_breaks
from symsoc.system.values import Values

_BESIDE = 1e-9  # of the horizon: an equality that fails this near on both sides holds for no length of time
_ROUNDING = 1e-3  # at an instant, a difference is below this share of what it is beside it
_SAME = 1e-6  # values that differ by less than this share are one

Found = list[tuple[str, sp.Expr]]  # terms, each with its argument


def refuse_instants(values: Values, horizon: float) -> None:
    system, model = values.system, values.system.model
    terms = system.remember("instants", lambda: _terms_in(_formulas(model)))
    given = {symbol: value for symbol, value in values.given.items() if isinstance(value, sp.Expr)}
    for symbol, value in given.items():
        found = _terms_in([(f"parameters[{model.shown(symbol)}]", value)])
        if found and any(e.has(symbol) for _, e in (*given.items(), *_formulas(model))):
            terms = terms + found
    for argument, term in terms:
        if not term.free_symbols <= {*system.symbols, *model.random_parameters}:  # under an integral
            continue
        if isinstance(term, sp.SingularityFunction):
            _require_order(values, argument, term)
        elif (time := _instant_of(values, term, horizon)) is not None:
            t = model.shown(model.time)
            low, high = (f"{time:g} - width", f"{time:g}") if time else ("0", "width")
            raise ProblemError(
                f"`{argument}` holds {brief(model.shown(term))}, which acts only at the instant {t} = {time:g}, so "
                f"the time steps would pass over it. State it over a short interval, with the condition ({t} >= {low}) "
                f"& ({t} <= {high}), and divide a cost or a drift by that width. At the horizon, use `terminal_cost` "
                "or `terminal_constraints`."
            )


def _formulas(model: Model) -> Found:
    """All that holds over time. What holds at the start or at the horizon is read at exactly that instant."""
    found = [("drift", e) for e in model.drift] + [("diffusion", e) for e in model.diffusion.values()]
    found += [("running_cost", model.running_cost)]
    found += [("bounds", side) for pair in model.bounds for side in pair if side is not None]
    found += [("constraints", e) for face in model.control_set for e in face.terms.values()]
    found += [("constraints", c.excess) for c in model.constraints if c.site != "terminal"]
    return found + [("Mean", mean.inner) for mean in model.means if mean.site != "terminal"]


def _terms_in(formulas: Found) -> Found:
    kinds = sp.Piecewise, sp.SingularityFunction
    return [(name, term) for name, e in formulas for term in sorted(e.atoms(*kinds), key=sp.default_sort_key)]


def _require_order(values: Values, argument: str, term: sp.Expr) -> None:
    order = values.system.lower(term.args[2])
    if order.level <= Level.TIME and values.table([order], np.zeros(1))[0, 0] < 0:
        raise ProblemError(
            f"`{argument}` holds {brief(values.system.model.shown(term))} with a negative order: an impulse, which no "
            "time step can see. Give a short pulse of the same area, as a Piecewise."
        )


def _equalities(term: sp.Piecewise) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr]]:
    """Each difference that a condition asks to be zero, with the term as it is there, and as it is elsewhere."""
    conditions = sp.Tuple(*(condition for _, condition in term.args))
    for relation in sorted(conditions.atoms(sp.Eq, sp.Ne), key=sp.default_sort_key):
        holds = isinstance(relation, sp.Eq)
        there, elsewhere = (term.xreplace({relation: sp.S(truth)}) for truth in (holds, not holds))
        yield relation.lhs - relation.rhs, there, elsewhere
    for both in sorted(conditions.atoms(sp.And), key=sp.default_sort_key):
        for a, b in itertools.combinations((r for r in both.args if isinstance(r, (sp.Le, sp.Ge))), 2):
            if (a.gts - a.lts + b.gts - b.lts).is_zero:
                yield a.gts - a.lts, term.xreplace({a: sp.true, b: sp.true}), term.xreplace({both: sp.false})


def _instant_of(values: Values, term: sp.Piecewise, horizon: float) -> float | None:
    """The first instant at which the term has a value of its own.

    Eq(floor(t), 1) holds for a while. And a value that fills a hole, as in sin(t) / t, or lies within a leap, as in
    Heaviside, changes nothing.
    """
    system = values.system
    rng = np.random.default_rng(0)
    inputs = {name: rng.random(len(getattr(system, name))) for name in ("x", "u", "means")}
    for difference, *forms in _equalities(term):
        if (gap := system.lower(difference)).level != Level.TIME:
            continue
        times = np.union1d(find_breaks(values, [sign(gap)], horizon).clip(0, horizon), [0, horizon])
        offsets = np.array([-1, 0, 1])[:, None]
        near, beside = times + offsets * np.spacing(times), times + offsets[::2] * _BESIDE * horizon
        points = np.vstack([near, beside])
        nodes = [gap, *map(system.lower, forms)]
        gaps, there, elsewhere = values.table(nodes, points.ravel(), **inputs).T.reshape(3, *points.shape)
        isolated = np.fmin.reduce(np.abs(gaps[:3])) < _ROUNDING * np.fmin.reduce(np.abs(gaps[3:]))
        is_hole = np.any(~np.isfinite(elsewhere[:3]) & (near >= 0) & (near <= horizon), axis=0)
        with np.errstate(invalid="ignore"):
            excess = np.fmax(np.fmin.reduce(elsewhere) - there[1], there[1] - np.fmax.reduce(elsewhere))
        for time in times[isolated & ~is_hole & (excess > _SAME * np.abs(there[1]))]:
            return float(time)
    return None

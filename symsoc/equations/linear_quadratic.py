"""Recognising a linear-quadratic problem, and reading off its coefficients.

All is written in w = (x, 1, u), so that cross, linear and constant terms need no cases of their own.
"""

from dataclasses import dataclass

import sympy as sp

from symsoc.model.model import Model
from symsoc.model.polynomial import NotPolynomial, Terms, polynomial_terms
from symsoc.model.reading import brief

Entries = dict[tuple[int, int], sp.Expr]


@dataclass(frozen=True)
class LinearQuadratic:
    """drift = F w; entry r of the diffusion = G[r] w; running cost = w'W w / 2; terminal cost = w'M w / 2."""

    states: int
    controls: int
    drift: Entries
    noise: Entries
    noise_entries: list[tuple[int, int]]  # the (state, Brownian motion) of each row of G
    running: Entries
    terminal: Entries

    @property
    def size(self) -> int:
        return self.states + 1 + self.controls

    @property
    def noise_is_additive(self) -> bool:
        return all(column == self.states for _, column in self.noise)

    @property
    def unused_controls(self) -> list[int]:
        used = {column for entries in (self.drift, self.noise, self.running) for _, column in entries}
        return [i for i in range(self.states + 1, self.size) if i not in used]


def recognise(model: Model, rewrite: bool = True) -> LinearQuadratic | str:
    """The coefficients; or else a sentence that names what is not linear-quadratic. Means count as further controls.

    Without `rewrite`, only the form as typed is read, which is quick.
    """
    d, variables = len(model.states), [*model.controls, *(mean.symbol for mean in model.means)]
    index = {x: i for i, x in enumerate(model.states)} | {u: d + 1 + i for i, u in enumerate(variables)}

    reading = ""

    def terms(expr: sp.Expr, argument: str, degree: int) -> Terms:
        nonlocal reading
        reading = f"`{argument}` holds {{}}, which is not {'linear' if degree == 1 else 'quadratic'}"
        return polynomial_terms(expr, index, degree, rewrite)

    def rows(expressions: list[sp.Expr], argument: str) -> Entries:
        found = {(i, (*m, d)[0]): (m, c) for i, e in enumerate(expressions) for m, c in terms(e, argument, 1).items()}
        return {key: c for key, (_, c) in found.items()}

    def form(expr: sp.Expr, argument: str) -> Entries:
        entries = {}
        for monomial, coefficient in terms(expr, argument, 2).items():
            i, j = (*monomial, d, d)[:2]
            entries[i, j] = entries[j, i] = coefficient * (2 if i == j else 1)
        return entries

    try:
        drift, noise = rows(list(model.drift), "drift"), rows(list(model.diffusion.values()), "diffusion")
        costs = form(model.running_cost, "running_cost"), form(model.terminal_cost, "terminal_cost")
        rows([*(mean.inner for mean in model.means), *(c.excess for c in model.constraints)], "constraints")
    except NotPolynomial as failure:
        return f"{reading.format(brief(model.shown(failure.term)))} in the states and controls."
    return LinearQuadratic(d, len(model.controls), drift, noise, list(model.diffusion), *costs)

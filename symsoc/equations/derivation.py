"""The Hamiltonian, the adjoint equation (2.6) and the gradient (2.8), in the model's canonical symbols."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

import sympy as sp

from symsoc.equations.names import free_name
from symsoc.model.mean import Mean
from symsoc.model.model import Model


def sparse_gradient(terms: Iterable[tuple[sp.Expr, sp.Expr]], symbols: Sequence[sp.Symbol]) -> list[sp.Expr]:
    """Of sum(factor * expression), with the factors held fixed. Each term meets only the symbols that it holds."""
    wanted = set(symbols)
    parts = defaultdict(list)
    for factor, expr in terms:
        for symbol, slope in _slopes(expr, wanted).items():
            parts[symbol].append(factor * slope)
    return [sp.Add(*parts[symbol]) for symbol in symbols]


def _slopes(expr: sp.Expr, wanted: set[sp.Symbol]) -> dict[sp.Symbol, sp.Expr]:
    number, core = expr.as_coeff_Mul()
    if core in wanted:
        return {core: number}
    if core.is_Add:
        parts = defaultdict(list)
        for term in core.args:
            for symbol, slope in _slopes(term, wanted).items():
                parts[symbol].append(slope)
        return {symbol: number * sp.Add(*slopes) for symbol, slopes in parts.items()}
    symbols = expr.free_symbols & wanted
    long_sums = [part for part in expr.atoms(sp.Add) if len(part.args) > 8] if len(symbols) > 8 else []
    if not long_sums:
        return {symbol: expr.diff(symbol) for symbol in symbols}
    # The chain rule through a long sum, which SymPy would walk again for every symbol.
    inner, stand_in = max(long_sums, key=lambda part: (len(part.args), str(part))), sp.Dummy(real=True)
    outer = {
        s: slope.xreplace({stand_in: inner})
        for s, slope in _slopes(expr.xreplace({inner: stand_in}), wanted | {stand_in}).items()
    }
    through = _slopes(inner, wanted)
    return {s: outer.get(s, 0) + outer.get(stand_in, 0) * through.get(s, 0) for s in symbols}


class Derivation:
    def __init__(self, model: Model, adjoints: Sequence[str]) -> None:
        self.model = model
        self.taken = [getattr(own, "name", str(own)) for own in model.names.forward]
        self.y_name, self.z_name = (free_name(name, self.taken) for name in adjoints)
        # Adjoints are numbered as the states are: from 0 only if the first state is.
        first = str(model.shown(model.states[0]))
        self.first = 0 if re.search(r"(?<![1-9])0\D*$", first) else 1
        d = len(model.states)
        self.y = [sp.Symbol(self.y_name if d == 1 else f"{self.y_name}_{i + self.first}") for i in range(d)]

    def z(self, i: int, j: int) -> sp.Symbol:
        d, k = len(self.model.states), self.model.noises
        indices = [str(index + self.first) for index, size in ((i, d), (j, k)) if size > 1]
        return sp.Symbol(f"{self.z_name}_{{{','.join(indices)}}}" if indices else self.z_name)

    @cached_property
    def multipliers(self) -> list[sp.Expr]:
        """One for each constraint on means: a number at the horizon, a function of time before it."""
        model, found = self.model, []
        for number, constraint in enumerate(model.constraints, 1):
            name = free_name("lambda" if constraint.site == "terminal" else "mu", self.taken)
            name += f"_{number}" * (len(model.constraints) > 1)
            found.append(sp.Symbol(name) if constraint.site == "terminal" else sp.Function(name)(model.time))
        return found

    def with_means(self, expr: sp.Expr) -> sp.Expr:
        for mean in reversed(self.model.means):
            expr = expr.xreplace({mean.symbol: Mean(mean.inner)})
        return expr

    def _priced(self, cost: sp.Expr, terminal: bool) -> list[tuple[sp.Expr, sp.Expr]]:
        """The cost, and each mean's inner expression times E[d Lagrangian / d mean]."""
        model = self.model
        varying = {*model.states, *model.controls, *model.random_parameters}
        pairs = zip(self.multipliers, model.constraints, strict=True)
        limits = [(multiplier, c.excess) for multiplier, c in pairs if (c.site == "terminal") == terminal]
        terms = [(sp.S.One, cost)]
        for mean in reversed([mean for mean in model.means if (mean.site == "terminal") == terminal]):
            (slope,) = sparse_gradient([*terms, *limits], [mean.symbol])
            sure, random = slope.as_independent(*varying, as_Add=True)
            terms.append((sure + (Mean(random) if random != 0 else 0), mean.inner))
        return terms

    @cached_property
    def _dynamics(self) -> list[tuple[sp.Expr, sp.Expr]]:
        noise = [(self.z(*index), entry) for index, entry in self.model.diffusion.items()]
        return [*zip(self.y, self.model.drift, strict=True), *noise]

    @cached_property
    def hamiltonian(self) -> sp.Expr:
        return self.with_means(sp.Add(*(a * b for a, b in self._dynamics), self.model.running_cost))

    @cached_property
    def _running_slopes(self) -> list[sp.Expr]:
        model = self.model
        terms = [*self._dynamics, *self._priced(model.running_cost, terminal=False)]
        return [self.with_means(slope) for slope in sparse_gradient(terms, [*model.states, *model.controls])]

    @property
    def state_slopes(self) -> list[sp.Expr]:
        return self._running_slopes[: len(self.y)]

    @property
    def gradient(self) -> list[sp.Expr]:
        return self._running_slopes[len(self.y) :]

    @cached_property
    def terminal(self) -> list[sp.Expr]:
        model = self.model
        slopes = sparse_gradient(self._priced(model.terminal_cost, terminal=True), model.states)
        return [self.with_means(slope).xreplace({model.time: model.horizon}) for slope in slopes]

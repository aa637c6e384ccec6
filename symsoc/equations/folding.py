"""Large models in indexed form: terms and equations that differ only by an index are written once."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence

import sympy as sp

from symsoc.equations.typesetting import IndexedSum

_SHORTEST_RUN = 4


class Folding:
    """`names` is the typesetter's table, which gains the indexed symbols."""

    def __init__(self, names: dict[sp.Basic, str], first: int) -> None:
        self.names, self.first = names, first
        self._members: dict[sp.Symbol, tuple[str, tuple[int, ...]]] = {}
        self._folded: dict[sp.Basic, sp.Basic] = {}

    def add_family(self, symbols: Sequence[sp.Symbol], indices: Sequence[tuple[int, ...]] | None = None) -> None:
        """Symbols whose names are one stem with their position as the subscript; any others stay as they are."""
        for symbol, index in zip(symbols, indices or [(i,) for i in range(len(symbols))], strict=True):
            named = re.fullmatch(r"(.+)_\{([\d,]+)\}", self.names[symbol])
            if named and named[2] == ",".join(str(i + self.first) for i in index):
                self._members[symbol] = named[1], index

    def shifted(self, expr: sp.Basic, origin: int, letter: str) -> sp.Basic:
        """With each member's position counted from `origin`, as in x_{i+1}."""
        table = {}
        for symbol in expr.free_symbols & self._members.keys():
            stem, index = self._members[symbol]
            script = ",".join(letter + (f"{i - origin:+d}" if i != origin else "") for i in index)
            table[symbol] = sp.Symbol(f"{symbol.name[0]}~{stem}_{script}", real=True)
            self.names[table[symbol]] = f"{stem}_{{{script}}}"
        return expr.xreplace(table)

    def fold(self, expr: sp.Basic) -> sp.Basic:
        """With long runs of like terms as sums over j."""
        if expr.is_Atom or len(expr.free_symbols) < _SHORTEST_RUN:
            return expr
        if expr not in self._folded:
            parts = [self.fold(part) for part in expr.args]
            self._folded[expr] = sp.Add(*self._sums(parts)) if expr.is_Add else expr.func(*parts)
        return self._folded[expr]

    def _sums(self, terms: list[sp.Expr]) -> list[sp.Expr]:
        kept = []
        alike: dict[sp.Basic, dict[int, sp.Expr]] = defaultdict(dict)
        for term in terms:
            positions = sorted(self._members[s][1][0] for s in term.free_symbols & self._members.keys())
            if positions and not term.has(IndexedSum):
                origin = positions[len(positions) // 2]
                alike[self.shifted(term, origin, "j")][origin] = term
            else:
                kept.append(term)
        for pattern, found in alike.items():
            for _, group in itertools.groupby(enumerate(sorted(found)), lambda pair: pair[1] - pair[0]):
                run = [position for _, position in group]
                number, core = pattern.as_coeff_Mul()
                whole = number * IndexedSum(core, run[0] + self.first, run[-1] + self.first)
                kept += [whole] if len(run) >= _SHORTEST_RUN else [found[position] for position in run]
        return kept

    def runs(self, rows: Sequence[sp.Tuple]) -> list[tuple[sp.Tuple, str]]:
        """Each row, or each run of like rows once, with the range of i that it covers."""
        folded = [sp.Tuple(*map(self.fold, row)) for row in rows]
        result = []
        for pattern, group in itertools.groupby(range(len(rows)), lambda i: self.shifted(folded[i], i, "i")):
            run = list(group)
            span = rf"\quad (i = {run[0] + self.first}, \dots, {run[-1] + self.first})"
            result += [(pattern, span)] if len(run) >= _SHORTEST_RUN else [(folded[i], "") for i in run]
        return result

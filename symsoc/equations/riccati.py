"""The Riccati system of a linear-quadratic problem, for the value function x'P x / 2 + p'x + s."""

import itertools
from collections import defaultdict
from functools import cached_property
from typing import Any, NamedTuple

import sympy as sp

from symsoc.equations.derivation import Derivation
from symsoc.equations.linear_quadratic import Entries, LinearQuadratic
from symsoc.equations.names import free_name


class System(NamedTuple):
    equations: list[sp.Eq]
    terminal: list[sp.Eq]
    feedback: Any


class RiccatiEquations:
    """`equations` and `terminal` are lists of `Eq`, and `feedback` is the optimal control, m x 1.

    Up to 12 states and 3 controls they are written entry by entry. Past that they are matrix equations, whose matrix
    symbols are explained by `matrices`.
    """

    def __init__(self, derivation: Derivation, problem: LinearQuadratic) -> None:
        self._derivation, self._model, self._lq = derivation, derivation.model, problem

    @property
    def _shown(self) -> System:
        small = self._lq.states <= 12 and self._lq.controls <= 3
        return self.by_entries if small else self.by_matrices

    @property
    def equations(self) -> list[sp.Eq]:
        return [self._restore(equation) for equation in self._shown.equations]

    @property
    def terminal(self) -> list[sp.Eq]:
        return [self._restore(equation) for equation in self._shown.terminal]

    @property
    def feedback(self) -> Any:
        return self._model.shown(self._shown.feedback)

    @property
    def matrices(self) -> dict[sp.MatrixSymbol, sp.MatrixBase]:
        return {symbol: self._model.shown(matrix) for symbol, matrix in self.blocks.values() if matrix.todok()}

    def _restore(self, equation: sp.Eq) -> sp.Eq:
        return sp.Eq(*map(self._model.shown, equation.args), evaluate=False)

    def _name(self, wanted: str) -> str:
        return free_name(wanted, self._derivation.taken)

    def _sparse(self, entries: Entries, rows: int) -> sp.SparseMatrix:
        return sp.SparseMatrix(rows, self._lq.size, entries)

    @cached_property
    def by_entries(self) -> System:
        d, t, first = self._lq.states, self._model.time, self._derivation.first

        def unknown(i: int, j: int) -> sp.Expr:
            i, j = sorted((i, j))
            name, indices = ("s", ()) if i == d else ("p", (i,)) if j == d else ("P", (i, j))
            script = "_{" + ",".join(str(index + first) for index in indices) + "}" if indices and d > 1 else ""
            return sp.Function(self._name(name) + script)(t)

        value = sp.Matrix(d + 1, d + 1, lambda i, j: unknown(i, j) * (2 if i == j == d else 1))
        final = self._sparse(self._lq.terminal, self._lq.size)
        plain = value.copy()
        plain[:d, d], plain[d, :d] = sp.zeros(d, 1), sp.zeros(1, d)
        slopes, gains = self._slopes(plain)
        if any(slopes[i, d] != 0 or final[i, d] != 0 for i in range(d)):
            slopes, gains = self._slopes(value)
            pairs = [(i, d) for i in range(d + 1)]
        else:
            pairs = [(d, d)] * (slopes[d, d] != 0 or final[d, d] != 0)
        equations, terminal = [], []
        horizon = {t: self._model.horizon}
        for i, j in [*itertools.combinations_with_replacement(range(d), 2), *pairs]:
            half = sp.S.Half if i == d else 1
            equations.append(sp.Eq(unknown(i, j).diff(t), half * slopes[i, j], evaluate=False))
            terminal.append(
                sp.Eq(unknown(i, j).xreplace(horizon), (half * final[i, j]).xreplace(horizon), evaluate=False)
            )
        return System(equations, terminal, sp.Matrix(-gains * sp.Matrix([*self._model.states, 1])))

    def _slopes(self, value: sp.Matrix) -> tuple[sp.Matrix, sp.Matrix]:
        """The time derivative of the value's matrix, and the gains."""
        lq, d = self._lq, self._lq.states
        push = (value[:, :d] * self._sparse(lq.drift, d)).col_join(sp.zeros(lq.controls, lq.size))
        whole = sp.Matrix(self._sparse(lq.running, lq.size)) + push + push.T
        by_noise: dict[int, Entries] = defaultdict(dict)
        for (row, column), entry in lq.noise.items():
            state, noise = lq.noise_entries[row]
            by_noise[noise][state, column] = entry
        for entries in by_noise.values():
            matrix = self._sparse(entries, d)
            whole += matrix.T * value[:d, :d] * matrix
        for i in lq.unused_controls:
            whole[i, i] = 1
        hessian, coupling = whole[d + 1 :, d + 1 :], whole[d + 1 :, : d + 1]
        if hessian.is_diagonal():
            gains = sp.diag(*(1 / entry for entry in hessian.diagonal())) * coupling
        else:
            gains = hessian.adjugate(method="berkowitz") * coupling / hessian.det(method="berkowitz")
        return coupling.T * gains - whole[: d + 1, : d + 1], gains

    @cached_property
    def blocks(self) -> dict[str, tuple[sp.MatrixSymbol, sp.SparseMatrix]]:
        """Drift A x + B u + a; the diffusion's columns, stacked, C x + D u + c; and the costs' matrices."""
        lq, d = self._lq, self._lq.states
        stacked = {(lq.noise_entries[r][1] * d + lq.noise_entries[r][0], c): e for (r, c), e in lq.noise.items()}
        x, one, u = range(d), range(d, d + 1), range(d + 1, lq.size)
        tall = range(d * max(self._model.noises, 1))
        layout = {"A": (lq.drift, x, x), "B": (lq.drift, x, u), "a": (lq.drift, x, one)}
        layout |= {"C": (stacked, tall, x), "D": (stacked, tall, u), "c": (stacked, tall, one)}
        layout |= {"Q": (lq.running, x, x), "S": (lq.running, u, x), "R": (lq.running, u, u)}
        layout |= {"q": (lq.running, x, one), "r": (lq.running, u, one), "e": (lq.running, one, one)}
        layout |= {"M": (lq.terminal, x, x), "m": (lq.terminal, x, one), "n": (lq.terminal, one, one)}
        blocks = {}
        for name, (entries, rows, columns) in layout.items():
            inside = {(i - rows[0], j - columns[0]): e for (i, j), e in entries.items() if i in rows and j in columns}
            blocks[name] = (
                sp.MatrixSymbol(self._name(name), len(rows), len(columns)),
                sp.SparseMatrix(len(rows), len(columns), inside),
            )
        return blocks

    @cached_property
    def by_matrices(self) -> System:
        d = self._lq.states
        block = {
            name: symbol if matrix.todok() else sp.ZeroMatrix(*symbol.shape)
            for name, (symbol, matrix) in self.blocks.items()
        }
        A, B, a, C, D, c, Q, S, R, q, r, e, M, m, n = block.values()
        P, s, x = (
            sp.MatrixSymbol(self._name(name), *shape) for name, shape in (("P", (d, d)), ("s", (1, 1)), ("x", (d, 1)))
        )
        linear = any(not part.is_ZeroMatrix for part in (a, q, r, m)) or not (
            c.is_ZeroMatrix or self._lq.noise_is_additive
        )
        p = sp.MatrixSymbol(self._name("p"), d, 1) if linear else sp.ZeroMatrix(d, 1)
        wide = sp.KroneckerProduct(sp.Identity(self._model.noises), P) if self._model.noises > 1 else P

        def noise(left: Any, right: Any) -> Any:
            zero = left.is_ZeroMatrix or right.is_ZeroMatrix
            return sp.ZeroMatrix(left.cols, right.cols) if zero else sp.MatMul(left.T, wide, right)

        inverse = sp.Inverse(R + noise(D, D))
        gain, push = B.T * P + S + noise(D, C), B.T * p + r + noise(D, c)
        slopes = {
            P: (gain.T * inverse * gain - A.T * P - P * A - Q - noise(C, C), M),
            p: (gain.T * inverse * push - A.T * p - P * a - q - noise(C, c), m),
            s: ((push.T * inverse * push - e - noise(c, c)) / 2 - a.T * p, n / 2),
        }
        if not linear:
            del slopes[p]
        return System(
            [
                sp.Eq(sp.MatrixSymbol(f"{v.name}dot", *v.shape), slope, evaluate=False)
                for v, (slope, _) in slopes.items()
            ],
            [
                sp.Eq(sp.MatrixSymbol(f"{v.name}_T", *v.shape), final, evaluate=False)
                for v, (_, final) in slopes.items()
            ],
            -inverse * (gain * x + push),
        )

"""Expressions as LaTeX, in pieces short enough to pack into lines."""

import re
from collections.abc import Iterable
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter

from symsoc.equations.names import name_latex
from symsoc.graph.functions import LogNearOne
from symsoc.model.mean import Mean

LINE = 62  # in characters as set, roughly


class IndexedSum(sp.Function):
    """(term, first, last): the sum over the index j."""

    is_real = True


class Typesetter(LatexPrinter):
    """Prints canonical symbols under the given LaTeX names."""

    def __init__(self, names: dict[sp.Basic, str]) -> None:
        super().__init__({"inv_trig_style": "full"})
        self.names = names

    def _print_Symbol(self, expr: sp.Symbol, style: str = "plain") -> str:
        return self.names.get(expr) or name_latex(expr.name)

    _print_MatrixSymbol = _print_Dummy = _print_Symbol

    def _print_KroneckerProduct(self, expr: Any) -> str:
        return rf"\left({super()._print_KroneckerProduct(expr)}\right)"

    def _print_Float(self, expr: sp.Float) -> str:
        digits, _, exponent = f"{float(expr):.10g}".partition("e")
        return f"{digits} \\cdot 10^{{{int(exponent)}}}".removeprefix("1 \\cdot ") if exponent else digits

    def _print_AppliedUndef(self, expr: Any, exp: str | None = None) -> str:
        text = f"{name_latex(expr.func.__name__)}({', '.join(map(self._print, expr.args))})"
        return text if exp is None else f"{text}^{{{exp}}}"

    def _print_Function(self, expr: Any, exp: str | None = None) -> str:
        if isinstance(expr, IndexedSum):
            term, first, last = expr.args
            text = rf"\sum_{{j={first}}}^{{{last}}} {self.parenthesize(term, 50, strict=True)}"
            return text if exp is None else rf"\left({text}\right)^{{{exp}}}"
        if isinstance(expr, LogNearOne):
            return self._print_log(expr, exp)
        if isinstance(expr, sp.core.function.AppliedUndef):
            return self._print_AppliedUndef(expr, exp)
        return super()._print_Function(expr, exp)

    def _needs_mul_brackets(self, expr: sp.Basic, first: bool = False, last: bool = False) -> bool:
        return (isinstance(expr, IndexedSum) and not last) or super()._needs_mul_brackets(expr, first, last)

    def pieces(self, expr: sp.Basic) -> list[str]:
        """The expression in parts between which a line may break. Brackets of a fixed size can span lines."""
        text = self.doprint(expr)
        if width(text) <= LINE / 2 and not expr.is_Add:
            return [text]
        if isinstance(expr, (sp.Add, sp.MatAdd)):
            terms = list(expr.args) if isinstance(expr, sp.MatAdd) else self._as_ordered_terms(expr)
            return signed_sum(
                (self.pieces(-t), True) if t.could_extract_minus_sign() else (self.pieces(t), False) for t in terms
            )
        if width(text) <= LINE - 12:
            return [text]
        if expr.is_Mul or isinstance(expr, sp.MatMul):
            factors = expr.args if isinstance(expr, sp.MatMul) else expr.as_ordered_factors()
            sign = ["-"] * (factors[0] == -1)
            return sign + [rf"{piece}\," for f in factors[len(sign) :] for piece in self.operand(f)]
        if expr.is_Pow and width(self.doprint(expr.exp)) < LINE / 2:
            return enclosed(self.pieces(expr.base), r"\bigl(", rf"\bigr)^{{{self.doprint(expr.exp)}}}")
        if isinstance(expr, Mean):
            return enclosed(self.pieces(expr.args[0]), r"\mathbb{E}\bigl[", r"\bigr]")
        if isinstance(expr, sp.Function) and len(expr.args) == 1 and type(expr).__name__.isalpha():
            name = "log" if isinstance(expr, LogNearOne) else type(expr).__name__
            return enclosed(self.pieces(expr.args[0]), rf"\operatorname{{{name}}}\bigl(", r"\bigr)")
        return [text]

    def operand(self, expr: sp.Basic) -> list[str]:
        """The pieces of a factor: in brackets, if it is a sum."""
        pieces = self.pieces(expr)
        if not isinstance(expr, (sp.Add, sp.MatAdd)):
            return pieces
        text = " ".join(pieces)
        return [rf"\left({text}\right)"] if width(text) <= LINE - 16 else enclosed(pieces, r"\Bigl(", r"\Bigr)")


def enclosed(pieces: list[str], before: str, after: str) -> list[str]:
    pieces = [f"{before} {pieces[0]}".strip(), *pieces[1:]]
    return [*pieces[:-1], f"{pieces[-1]} {after}".strip()]


def signed_sum(terms: Iterable[tuple[list[str], bool]]) -> list[str]:
    """From each term's pieces, and whether it is subtracted."""
    pieces: list[str] = []
    for term, negative in terms:
        pieces += enclosed(term, "-" if negative else "+" if pieces else "", "")
    return pieces or ["0"]


def width(text: str) -> float:
    text = re.sub(r"\\(left|right|[bB]ig[lr]|operatorname|mathbb|mathrm|text|,)", "", text)
    while (
        narrower := re.sub(r"\\frac\{((?:[^{}]|\{[^{}]*\})*)\}\{((?:[^{}]|\{[^{}]*\})*)\}", _wider_part, text)
    ) != text:
        text = narrower
    text = re.sub(r"\\(a?r?c?(?:sin|cos|tan)h?|log|exp|max|min|sum|int)", r"\1", text)
    text = re.sub(r"[{}^_ ]", "", re.sub(r"\\[A-Za-z]+", "x", text))
    return len(text) + 1.5 * len(re.findall(r"[-+=]", text))


def _wider_part(fraction: re.Match[str]) -> str:
    return max(fraction.groups(), key=len)


def equation(left: str, pieces: list[str], most_lines: int | None = None, relation: str = "=") -> list[str]:
    """Lines for an `align` environment."""
    lines = [pieces[0]]
    for piece in pieces[1:]:
        if width(f"{lines[-1]} {piece}") <= LINE:
            lines[-1] += f" {piece}"
        else:
            lines.append(piece)
    if most_lines and len(lines) > most_lines:
        lines = [*lines[: most_lines - 1], rf"+ \dotsb {lines[-1]}"]
    return [f"{left} &{relation} {lines[0]}", *(rf"&\quad {{}} {line}" for line in lines[1:])]

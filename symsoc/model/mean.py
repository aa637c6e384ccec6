"""The expectation, as a SymPy function."""

from typing import Any

import sympy as sp


class Mean(sp.Function):
    """The expectation of an expression over all paths, for costs and constraints.

    The variance of x is ``Mean(x**2) - Mean(x)**2``, or ``Mean((x - Mean(x))**2)``.
    """

    nargs = 1
    is_real = True

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        text = rf"\mathbb{{E}}\left[{printer._print(self.args[0])}\right]"
        return text if exp is None else f"{text}^{{{exp}}}"

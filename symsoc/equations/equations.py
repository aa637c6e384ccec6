"""What `derive` returns."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import sympy as sp

from symsoc import files
from symsoc.equations.derivation import Derivation
from symsoc.equations.linear_quadratic import recognise
from symsoc.equations.pages import Pages
from symsoc.equations.riccati import RiccatiEquations
from symsoc.errors import ProblemError
from symsoc.model.features import LINEAR_QUADRATIC, PATHS, first_unsupported, require_support
from symsoc.model.model import Model

TITLES = {
    "state": "State equation",
    "cost": "Cost",
    "hamiltonian": "Hamiltonian",
    "adjoint": "Adjoint equation",
    "gradient": "Gradient",
    "riccati": "Riccati equation and optimal feedback",
}
_DOCUMENT = r"""\documentclass{article}
\usepackage[margin=2cm]{geometry}
\usepackage{amsmath,amssymb}
\allowdisplaybreaks
\begin{document}
%s
\end{document}
"""


@contextlib.contextmanager
def _refusing_depth() -> Iterator[None]:
    """SymPy's differentiation and printing run out of stack well before a solve does."""
    try:
        yield
    except RecursionError:
        raise ProblemError(
            "The problem's formulas are nested too deeply for SymPy to derive or print its equations. `solve` does not "
            "need them. To see them, write the formulas flatter, or raise sys.setrecursionlimit."
        ) from None


class Equations:
    """The maximum principle for one problem, as SymPy objects in the user's own symbols, derived on first use."""

    def __init__(self, model: Model, adjoints: Sequence[str] = ("Y", "Z")) -> None:
        require_support("derive", PATHS, model.evidence)
        self._model, self._derivation = model, Derivation(model, adjoints)

    def _column(self, entries: Sequence[sp.Expr]) -> sp.Matrix:
        return sp.Matrix([self._model.shown(entry) for entry in entries])

    @cached_property
    def Y(self) -> sp.Matrix:
        return sp.Matrix(self._derivation.y)

    @cached_property
    def Z(self) -> sp.Matrix:
        return sp.Matrix(len(self._model.states), self._model.noises, lambda i, j: self._derivation.z(int(i), int(j)))

    @cached_property
    @_refusing_depth()
    def hamiltonian(self) -> sp.Expr:
        """H = b·Y + tr(σᵀZ) + f."""
        return self._model.shown(self._derivation.hamiltonian)

    @cached_property
    @_refusing_depth()
    def adjoint_drift(self) -> sp.Matrix:
        """dY = adjoint_drift dt + Z dW."""
        return self._column([-slope for slope in self._derivation.state_slopes])

    @cached_property
    @_refusing_depth()
    def adjoint_terminal(self) -> sp.Matrix:
        return self._column(self._derivation.terminal)

    @cached_property
    @_refusing_depth()
    def gradient(self) -> sp.Matrix:
        """The expression under the expectation in (2.8)."""
        return self._column(self._derivation.gradient)

    @cached_property
    def multipliers(self) -> dict[sp.Basic, sp.Expr]:
        """The symbol that stands for each constraint's multiplier."""
        pairs = zip(self._model.constraints, self._derivation.multipliers, strict=True)
        return {constraint.relation: self._model.shown(multiplier) for constraint, multiplier in pairs}

    @cached_property
    def riccati(self) -> RiccatiEquations | None:
        """None unless the problem is linear-quadratic, with no constraints and a control that is not free of cost."""
        return None if isinstance(self._riccati, str) else self._riccati

    @cached_property
    def _riccati(self) -> RiccatiEquations | str:
        if lacking := first_unsupported(LINEAR_QUADRATIC, self._model.evidence):
            return f"it does not cover {lacking}"
        if isinstance(problem := recognise(self._model), str):
            return f"the problem is not linear-quadratic: {problem}"
        curved = {i for i, j in problem.running if i == j} | {j for _, j in problem.noise} | {*problem.unused_controls}
        if not curved >= set(range(problem.states + 1, problem.size)):
            return "a control has neither a quadratic cost nor a part in the noise."
        return RiccatiEquations(self._derivation, problem)

    @cached_property
    def _pages(self) -> Pages:
        return Pages(self._derivation, lambda: self.riccati)

    @_refusing_depth()
    def _parts(self, *names: str) -> list[tuple[str, str]]:
        parts = [(TITLES[name], getattr(self._pages, name)()) for name in names or TITLES]
        return [(title, " \\\\\n".join(lines)) for title, lines in parts if lines]

    def latex(self, part: str | None = None) -> str:
        """`align*` environments for everything, or for one part.

        The parts are "state", "cost", "hamiltonian", "adjoint", "gradient" and "riccati".
        """
        if part is not None and part not in TITLES:
            raise ProblemError(f"`part` must be None or one of {list(TITLES)}, not {part!r}.")
        if part == "riccati" and self.riccati is None:
            raise ProblemError(f"There is no Riccati equation: {self._riccati}")
        parts = self._parts(part) if part else self._parts()
        return "\n".join(f"% {title}\n\\begin{{align*}}\n{body}\n\\end{{align*}}" for title, body in parts)

    def save(self, path: files.PathLike) -> Path:
        """Writes a .tex document that compiles by itself."""
        parts = (
            f"\\subsection*{{{title}}}\n\\begin{{align*}}\n{body}\n\\end{{align*}}" for title, body in self._parts()
        )
        return files.write_text(path, _DOCUMENT % "\n".join(parts))

    def display(self, *parts: str) -> str:
        """LaTeX for a notebook."""
        blocks = (f"&\\textbf{{{title}}} \\\\\n{body}" for title, body in self._parts(*parts))
        return "$$\\begin{aligned}\n" + " \\\\[1ex]\n".join(blocks) + "\n\\end{aligned}$$"

    def _repr_latex_(self) -> str:
        return self.display()

    @_refusing_depth()
    def __repr__(self) -> str:
        model, derivation = self._model, self._derivation
        if len(model.states) > 8 or len(model.controls) > 8:
            return f"Equations for {len(model.states)} states and {len(model.controls)} controls; see .latex()"
        t, horizon = model.shown(model.time), model.shown(model.horizon)
        lines = [f"H = {self.hamiltonian}"]
        for i, y in enumerate(derivation.y):
            noise = "".join(
                f" + {derivation.z(i, j)} dW{j + derivation.first if model.noises > 1 else ''}"
                for j in range(model.noises)
            )
            lines.append(f"d{y} = ({self.adjoint_drift[i]}) d{t}{noise},  {y}({horizon}) = {self.adjoint_terminal[i]}")
        lines += [f"dJ/d{model.shown(u)} = E[{slope}]" for u, slope in zip(model.controls, self.gradient, strict=True)]
        return "\n".join(lines)

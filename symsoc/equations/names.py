"""The user's names as LaTeX. A name that is harmless LaTeX is kept; any other is set as text."""

import re
import unicodedata
from collections.abc import Iterable

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement
from sympy.printing.latex import greek_letters_set

_SIGNS = {
    *greek_letters_set - {"omicron"},
    *["varepsilon", "vartheta", "varphi", "varrho", "varsigma", "ell", "hbar", "infty", "prime", "star", "ast"],
}
_SIGNS |= {"Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Upsilon", "Phi", "Psi", "Omega", "max", "min"}
_ACCENTS = [
    "dot",
    "ddot",
    "dddot",
    "hat",
    "bar",
    "tilde",
    "vec",
    "check",
    "breve",
    "overline",
    "mathrm",
    "mathbf",
    "mathcal",
    "mathbb",
    "mathit",
    "boldsymbol",
]
_LETTER = rf"(?:[A-Za-z0-9,+*\-() ]|\\(?:{'|'.join(sorted(_SIGNS))})(?![A-Za-z]))"
_WORD = rf"(?:{_LETTER}|\\(?:{'|'.join(_ACCENTS)})\{{{_LETTER}+\}})"
_SCRIPT = rf"(?:\{{{_WORD}+\}}|[A-Za-z0-9*])"
_SAFE = re.compile(rf"{_WORD}+'*(?:_{_SCRIPT})?|{_WORD}+(?:\^{_SCRIPT}(?:_{_SCRIPT})?|_{_SCRIPT}\^{_SCRIPT})")


def _spelled(character: str) -> str:
    """A Greek letter or a subscript as SymPy spells it."""
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if words[:1] == ["GREEK"] and words[-1].lower() in greek_letters_set and len(words) == 4:
        return sp.latex(sp.Symbol(words[-1].lower() if "SMALL" in words else words[-1].capitalize())) + " "
    return ("_" if "SUBSCRIPT" in words else "") + unicodedata.normalize("NFKC", character)


def name_latex(name: str) -> str:
    spelled = re.sub(r"(?<=_\d)_(?=\d)| (?=[_^]|$)", "", "".join(map(_spelled, name)))
    for candidate in (sp.latex(sp.Symbol(spelled)), spelled):
        if " " not in name and len(name) < 60 and _SAFE.fullmatch(candidate):
            return candidate
    return text_latex(name)


def text_latex(text: str) -> str:
    return rf"\text{{{''.join(map(_as_text, text))}}}"


def _as_text(character: str) -> str:
    if character.isascii() and (character.isalnum() or character in " .,;:!?()[]+-=*/'@"):
        return character
    if character in "#$%&_{}":
        return f"\\{character}"
    plain = unicodedata.normalize("NFKD", character)[0]
    return plain if plain.isascii() and plain.isalpha() else f"[U+{ord(character):04X}]"


def variable_latex(own: sp.Basic, with_time: bool = False) -> str:
    if isinstance(own, sp.Derivative):
        base, bar, script = (
            variable_latex(own.expr).partition("_")
            if "text" not in variable_latex(own.expr)
            else (variable_latex(own.expr), "", "")
        )
        order = own.derivative_count
        return rf"\{'d' * order}ot{{{base}}}{bar}{script}" if order <= 3 else f"{{{base}{bar}{script}}}^{{({order})}}"
    if isinstance(own, (sp.Indexed, MatrixElement)):
        indices = own.indices if isinstance(own, sp.Indexed) else own.indices[: 1 + (own.parent.shape[1] != 1)]
        base = name_latex(str(own.args[0]))
        return f"{f'{{{base}}}' if '_' in base else base}_{{{','.join(name_latex(str(i)) for i in indices)}}}"
    if isinstance(own, sp.Function):
        arguments = f"({', '.join(name_latex(str(a)) for a in own.args)})" if with_time else ""
        return name_latex(own.func.__name__) + arguments
    return name_latex(own.name if isinstance(own, sp.Symbol) else str(own))


def free_name(wanted: str, taken: Iterable[str]) -> str:
    """`wanted`, or a marked form of it if the user has that name or a numbered one like it."""
    stems = {re.split(r"[_\d(\[]", name)[0] for name in taken}
    return next(
        name for name in (wanted + mark for mark in ("", "tilde", "hat", "bar", "check", "breve")) if name not in stems
    )

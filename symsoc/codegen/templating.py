"""Filling the templates."""

import functools
import itertools
from importlib import resources
from typing import Any

from Cython.Tempita import Template


@functools.cache
def _template(name: str) -> Template:
    return Template(resources.files("symsoc.templates").joinpath(f"{name}.in").read_text("utf-8"), name=name)


def render(template: str, /, **values: Any) -> str:
    """`template` is the file's name without ".in". A template may `include` another."""
    values["include"] = lambda other, **more: render(other, **(values | more)).rstrip("\n")
    return _template(template).substitute(dict(values, polynomial=_polynomial))


def _polynomial(coefficients: list[float], x: str, square: str) -> str:
    """In single precision, by Horner's rule in the square on pairs of terms, which halves the chain of operations."""
    terms = [f"<float>{c}" for c in coefficients]
    pairs = [f"({a} + {b} * {x})" if b else a for a, b in itertools.zip_longest(terms[::2], terms[1::2])]
    return functools.reduce(lambda rest, pair: f"({pair}\n        + {square} * {rest})", reversed(pairs))

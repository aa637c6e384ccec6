"""Filling the templates."""

import functools
from importlib import resources
from typing import Any

from Cython.Tempita import Template


@functools.cache
def _template(name: str) -> Template:
    return Template(resources.files("symsoc.templates").joinpath(f"{name}.in").read_text("utf-8"), name=name)


def render(template: str, /, **values: Any) -> str:
    """`template` is the file's name without ".in". A template may `include` another."""
    values["include"] = lambda other, **more: render(other, **(values | more)).rstrip("\n")
    return _template(template).substitute(dict(values))

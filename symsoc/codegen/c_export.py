"""A Controller as one C99 file."""

import re
import textwrap

from symsoc.codegen import routines
from symsoc.codegen.printer import literal
from symsoc.codegen.scalar import input_name, scalar_body
from symsoc.codegen.templating import render
from symsoc.control.controller import Controller
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import MATH_FUNCTIONS
from symsoc.graph.routines import Network, array_read
from symsoc.system.system import TIME

_RESERVED = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|inline|int|long|register|"
    "restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile|while|main|search|"
    f"[tl]?gamma|round|ceil|abs|[yj][01]|NAN|INFINITY|{'|'.join(MATH_FUNCTIONS)}"
)


def c_source(controller: Controller, name: str, states: list[str], controls: list[str]) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or re.fullmatch(_RESERVED, name):
        raise ProblemError(
            f"`name` must be a C identifier that C and libm do not use, such as 'control', not {name!r}."
        )
    called: dict[object, str] = {}

    def call(routine: object, block: str) -> str:
        function = f"{name}_{routines.function_name(routine, called)}"
        return f"{function}({block}, weights)" if isinstance(routine, Network) else f"{function}({block})"

    body = scalar_body(controller.graph, "u", lambda node: "t" if node is TIME else input_name(node), call, c=True)
    nodes = g.walk(controller.graph)
    used = {array: values for array, values in controller.arrays.items() if array in map(array_read, nodes)}
    return render(
        "export/control.c",
        name=name,
        horizon=controller.horizon,
        legend=[*_legend("x", states), *_legend("u", controls)],
        searches=any(node.op == "search" for node in nodes),
        routines=[routines.definition(routine, f"{name}_{function}", c=True) for routine, function in called.items()],
        arrays={array: _numbers(values.tolist()) for array, values in used.items()},
        body=body,
    )


def _legend(array: str, names: list[str]) -> list[str]:
    # No name may end the comment, or form a trigraph.
    return [f"{array}[{i}]: {re.sub(r'[*/?]', '.', ascii(name))}" for i, name in enumerate(names[:50])]


def _numbers(values: list[float]) -> str:
    lines = (", ".join(map(literal, values[start : start + 4])) for start in range(0, len(values), 4))
    return textwrap.indent(",\n".join(lines), " " * 8)

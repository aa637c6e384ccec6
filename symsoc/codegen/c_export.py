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
from symsoc.graph.routines import Network, array_read
from symsoc.system.system import TIME

_KEYWORDS = (
    "auto|break|case|char|const|continue|default|do|double|else|enum|extern|float|for|goto|if|inline|int|long|register|"
    "restrict|return|short|signed|sizeof|static|struct|switch|typedef|union|unsigned|void|volatile|while|"
    "alignas|alignof|asm|bool|constexpr|false|nullptr|static_assert|thread_local|true|typeof(_unqual)?|linux|unix|i386"
)
# What math.h declares, in C99 to C23, POSIX and glibc. Each function has a form for each floating type.
_FUNCTIONS = (
    "a?(sin|cos|tan)(h|pi)?|atan2(pi)?|sincos|exp(2|10)?(m1)?|log(2|10)?(p1)?|log1p|[il]?logb|pow(n|r|10)?|r?sqrt|cbrt|"
    "rootn|compoundn|hypot|erfc?|[tl]?gamma|[yj][01n]|fabs|ceil|floor|trunc|l{0,2}(round|rint)|roundeven|nearbyint|"
    "u?fromfpx?|fmod|modf|drem|remainder|remquo|frexp|ldexp|scalb(l?n)?|significand|copysign|nan|fdim|fma|"
    "next(after|toward|up|down)|f(max|min)(mag|imum(_mag)?(_num)?)?|canonicalize|[gs]etpayload(sig)?|totalorder(mag)?|"
    "finite|isinf|isnan|(d|f|f[0-9]+x?)(add|sub|mul|div|fma|sqrt)"
)
_MACROS = (
    "fpclassify|signbit|is(finite|normal|subnormal|zero|canonical|signaling|eqsig|unordered|lessgreater)|"
    "is(less|greater)(equal)?|signgam|math_errhandling|(float|double)_t|INFINITY|MAXFLOAT|HUGE(_VAL.*)?|S?NAN|"
    "SNAN(F|L|F[0-9]+X?)|(FP|MATH)_[A-Z].*|M_(E|PI|PI_[24]|[12]_PI|2_SQRTPI|LN2|LN10|LOG2E|LOG10E|SQRT2|SQRT1_2)([fl].*)?"
)
RESERVED = f"{_KEYWORDS}|({_FUNCTIONS})([fl]|f[0-9]+x?)?(_r)?|{_MACROS}|main|search|l{{0,2}}abs|mem(set|cpy|move|cmp)"


def c_source(controller: Controller, name: str, states: list[str], controls: list[str]) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name) or re.fullmatch(RESERVED, name):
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

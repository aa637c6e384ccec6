"""Each part of the derivation as lines of LaTeX."""

import dataclasses
from collections.abc import Callable, Sequence

import sympy as sp

from symsoc.equations.derivation import Derivation
from symsoc.equations.folding import Folding
from symsoc.equations.names import free_name, name_latex, variable_latex
from symsoc.equations.riccati import RiccatiEquations
from symsoc.equations.typesetting import Typesetter, enclosed, equation, signed_sum, width
from symsoc.model.model import Model
from symsoc.model.series import Series

LARGE = 8  # states or controls, past which equations are folded
_MOST_ROWS = 6


class Pages:
    def __init__(self, derivation: Derivation, riccati: Callable[[], RiccatiEquations | None]) -> None:
        model = derivation.model
        self.large = max(len(model.states), len(model.controls)) > LARGE
        self._riccati, self._taken = riccati, derivation.taken
        self.names: dict[sp.Basic, str] = {
            symbol: variable_latex(own, with_time=symbol in model.values)
            for symbol, own in model.names.backward.items()
            if own in model.names.forward or symbol in [draw.symbol for draw in model.draws]
        }
        self.type = Typesetter(self.names)
        self.dense = self._dense_parts(model) if self.large else {}
        if self.dense:
            drift = tuple(
                sp.Add(*(t for t in sp.Add.make_args(b) if not self._is_dense(model, t))) for b in model.drift
            )
            derivation = Derivation(dataclasses.replace(model, drift=drift), (derivation.y_name, derivation.z_name))
        self.derivation, self.model = derivation, derivation.model
        self.t, self.horizon = self.names[model.time], self.type.doprint(model.horizon)

        first, k = derivation.first, model.noises
        self.brownian = [self._token(self._free("W") + (f"_{{{j + first}}}" if k > 1 else "")) for j in range(k)]
        entries = list(model.diffusion)
        z = [derivation.z(*entry) for entry in entries]
        self.names |= {symbol: name_latex(symbol.name) for symbol in [*derivation.y, *z]}
        self.folding = Folding(self.names, first)
        for family in (model.states, model.controls, derivation.y, self.brownian):
            self.folding.add_family(family)
        self.folding.add_family(z, entries)

    def _free(self, name: str) -> str:
        return name_latex(free_name(name, self._taken))

    def _token(self, latex: str) -> sp.Symbol:
        symbol = sp.Symbol(f"A~{latex}", real=True)
        self.names[symbol] = latex
        return symbol

    # ---- A dense linear drift is shown as A x + B u ----

    @staticmethod
    def _is_dense(model: Model, term: sp.Expr) -> bool:
        core = term.as_coeff_Mul()[1]
        return core.is_Symbol and core.name[0] in "xu"

    def _dense_parts(self, model: Model) -> dict[str, str]:
        cores = [t.as_coeff_Mul()[1] for b in model.drift for t in sp.Add.make_args(b) if self._is_dense(model, t)]
        if len(cores) <= 6 * len(model.states):
            return {}
        return {
            kind: self._free(name) for kind, name in (("x", "A"), ("u", "B")) if any(c.name[0] == kind for c in cores)
        }

    def _matrix_terms(self, latex: str, count: int) -> list[sp.Expr]:
        tokens = [self._token(rf"({latex})_{{{i + self.derivation.first}}}") for i in range(count)]
        self.folding.add_family(tokens)
        return tokens

    @property
    def _linear(self) -> str:
        return " + ".join(f"{matrix} {kind}" for kind, matrix in self.dense.items())

    def _with_transpose(self, slopes: Sequence[sp.Expr], kind: str) -> Sequence[sp.Expr]:
        if kind not in self.dense:
            return slopes
        tokens = self._matrix_terms(rf"{self.dense[kind]}^\top {name_latex(self.derivation.y_name)}", len(slopes))
        return [slope + token for slope, token in zip(slopes, tokens, strict=True)]

    # ---- Layout ----

    def _equation(self, left: str, pieces: list[str], relation: str = "=") -> list[str]:
        return equation(left, pieces, 4 if self.large else None, relation)

    def _folded(self, expr: sp.Expr) -> sp.Expr:
        return self.folding.fold(expr) if self.large else expr

    def _rows(self, rows: list[sp.Tuple], write: Callable[..., tuple[str, list[str]]]) -> list[str]:
        shown = self.folding.runs(rows) if self.large else [(row, "") for row in rows]
        lines = []
        for number, (row, span) in enumerate(shown):
            if not self.large or len(shown) <= _MOST_ROWS or number < 2 or number == len(shown) - 1:
                left, pieces = write(*row)
                lines += self._equation(left, [*pieces, span] if span else pieces)
            elif number == 2:
                lines.append(r"&\;\;\vdots")
        return lines

    def _differential(self, terms: Sequence[tuple[sp.Expr, str]]) -> list[str]:
        def term(factor: sp.Expr, of: str) -> tuple[list[str], bool]:
            negative = not factor.is_Add and factor.could_extract_minus_sign()
            size = -factor if negative else factor
            return (
                [rf"\mathrm{{d}}{of}"] if size == 1 else enclosed(self.type.operand(size), "", rf"\,\mathrm{{d}}{of}")
            ), negative

        return signed_sum(term(*pair) for pair in terms if pair[0] != 0)

    def _at(self, symbol: sp.Symbol, time: str) -> str:
        return f"{self.names[symbol]}({time})"

    def _values(self, symbols: Sequence[sp.Symbol], values: Sequence[sp.Expr], time: str) -> list[str]:
        rows = [sp.Tuple(*pair) for pair in zip(symbols, values, strict=True)]
        return self._rows(rows, lambda symbol, value: (self._at(symbol, time), self.type.pieces(value)))

    # ---- The parts ----

    def state(self) -> list[str]:
        model, drift = self.model, self.model.drift
        if self.dense:
            drift = tuple(
                b + token for b, token in zip(drift, self._matrix_terms(self._linear, len(drift)), strict=True)
            )
        noise: list[list[sp.Expr]] = [[] for _ in drift]
        for (i, j), entry in model.diffusion.items():
            noise[i] += [entry, self.brownian[j]]

        def write(x: sp.Symbol, b: sp.Expr, *noise: sp.Expr) -> tuple[str, list[str]]:
            terms = [(b, self.t), *zip(noise[::2], map(self.type.doprint, noise[1::2]), strict=True)]
            return rf"\mathrm{{d}}{self.names[x]}", self._differential(terms)

        lines = self._rows([sp.Tuple(x, b, *w) for x, b, w in zip(model.states, drift, noise, strict=True)], write)
        note = [rf"&\quad \text{{with the constant coefficients of the drift in }} {', '.join(self.dense.values())}"]
        return lines + self._values(model.states, model.initial, "0") + note * bool(self.dense)

    def cost(self) -> list[str]:
        model, shown = self.model, lambda expr: self._folded(self.derivation.with_means(expr))
        running, terminal = shown(model.running_cost), shown(model.terminal_cost)
        terms = []
        if running != 0:
            terms.append((enclosed(self._differential([(running, self.t)]), rf"\int_0^{{{self.horizon}}}", ""), False))
        if terminal != 0:
            terms.append(
                (enclosed(self.type.operand(terminal), r"\Bigl.", rf"\Bigr|_{{{self.t} = {self.horizon}}}"), False)
            )
        lines = self._equation(self._free("J"), enclosed(signed_sum(terms), r"\mathbb{E}\biggl[", r"\biggr] \to \min"))
        return lines + self._limits() + self._parameters()

    def _limits(self) -> list[str]:
        model, show = self.model, self.type.doprint
        bounded = [
            sp.Tuple(u, -sp.oo if a is None else a, sp.oo if b is None else b)
            for u, (a, b) in zip(model.controls, model.bounds, strict=True)
        ]
        runs = self.folding.runs(bounded) if self.large else [(row, "") for row in bounded]
        lines = [
            rf"{show(u)} &\in \left[{show(a)},\; {show(b)}\right] {span}"
            for (u, a, b), span in runs
            if (a, b) != (-sp.oo, sp.oo)
        ]
        relations = {c.relation: "" for c in model.control_set}
        for constraint, multiplier in zip(model.constraints, self.derivation.multipliers, strict=True):
            when = rf"\text{{at }} {self.t} = {self.horizon}, " if constraint.site == "terminal" else ""
            relations[constraint.relation] = rf"\quad ({when}\text{{multiplier }} {show(multiplier)})"
        for relation, note in list(relations.items())[: 2 * _MOST_ROWS]:
            left, right = (self._folded(model.names(side, "constraints")) for side in relation.args)
            sign = {"==": "=", "<=": r"\le", ">=": r"\ge"}.get(relation.rel_op, relation.rel_op)
            if width(show(left)) < 16:
                lines += self._equation(show(left), [*self.type.pieces(right), note], sign)
            else:
                lines += self._equation(
                    "", [*self.type.pieces(left), *enclosed(self.type.pieces(right), sign, ""), note], ""
                )
        return lines

    def _parameters(self) -> list[str]:
        model, pieces = self.model, []
        for symbol, value in list(model.values.items())[: 4 * _MOST_ROWS]:
            if value is not None:
                text = r"\text{ is data}" if isinstance(value, Series) else f"= {self.type.doprint(sp.sympify(value))}"
                pieces.append(rf"{self.names[symbol]} {text},\quad")
        for draw in model.draws[:_MOST_ROWS]:
            kind = name_latex(type(draw.distribution).__name__.removesuffix("Distribution") + " ")
            arguments = ", ".join(self.type.doprint(a) for a in draw.distribution.args if isinstance(a, sp.Expr))
            pieces.append(rf"{self.names[draw.symbol]} \sim {kind}({arguments}),\quad")
        return (
            self._equation(r"\text{where}", [*pieces[:-1], pieces[-1].removesuffix(r",\quad")], r"\quad")
            if pieces
            else []
        )

    def hamiltonian(self) -> list[str]:
        linear = self._token(rf"{name_latex(self.derivation.y_name)}^\top ({self._linear})") if self.dense else 0
        return self._equation(self._free("H"), self.type.pieces(self._folded(self.derivation.hamiltonian) + linear))

    def adjoint(self) -> list[str]:
        derivation, k = self.derivation, self.model.noises

        def write(y: sp.Symbol, slope: sp.Expr) -> tuple[str, list[str]]:
            if k > 3 or self.large:
                row = self.names[y].partition("_")[2].strip("{}")
                z = f"{name_latex(derivation.z_name)}_{{{row + ',' if row else ''}j}}"
                span = rf"\sum_{{j={derivation.first}}}^{{{derivation.first + k - 1}}}"
                noise = [rf"+ {span} {z} \,\mathrm{{d}}{self._free('W')}_j"] * bool(k)
            else:
                i = derivation.y.index(y)
                noise = [
                    rf"+ {self.type.doprint(derivation.z(i, j))} \,\mathrm{{d}}{self.names[w]}"
                    for j, w in enumerate(self.brownian)
                ]
            drift = self._differential([(slope if slope.is_Add else -slope, self.t)])
            drift = enclosed(drift, "-" * slope.is_Add, "")
            return rf"\mathrm{{d}}{self.names[y]}", [
                noise[0].removeprefix("+ "),
                *noise[1:],
            ] if slope == 0 and noise else drift + noise

        slopes = self._with_transpose(derivation.state_slopes, "x")
        lines = self._rows([sp.Tuple(*pair) for pair in zip(derivation.y, slopes, strict=True)], write)
        return lines + self._values(derivation.y, derivation.terminal, self.horizon)

    def gradient(self) -> list[str]:
        def write(u: sp.Symbol, slope: sp.Expr) -> tuple[str, list[str]]:
            left = rf"\frac{{\delta {self._free('J')}}}{{\delta {self._at(u, self.t)}}}"
            return left, enclosed(self.type.pieces(slope), r"\mathbb{E}\Bigl[", r"\Bigr]")

        slopes = self._with_transpose(self.derivation.gradient, "u")
        return self._rows([sp.Tuple(*pair) for pair in zip(self.model.controls, slopes, strict=True)], write)

    def riccati(self) -> list[str]:
        riccati, model, show = self._riccati(), self.model, self.type.doprint
        if riccati is None:
            return []
        small = len(model.states) <= 2 and len(model.controls) <= 2
        system = riccati.by_entries if small else riccati.by_matrices
        lines = []
        for slope, final in zip(system.equations, system.terminal, strict=True):
            left = (
                rf"\frac{{\mathrm{{d}}}}{{\mathrm{{d}}{self.t}}} {show(slope.lhs.expr)}" if small else show(slope.lhs)
            )
            lines += equation(left, self.type.pieces(slope.rhs)) + equation(
                show(final.lhs), self.type.pieces(final.rhs)
            )
        if small:
            laws = zip(model.controls, system.feedback, strict=True)
            return lines + [
                line for u, law in laws for line in equation(f"{{{self.names[u]}}}^*", self.type.pieces(law))
            ]
        return lines + equation("u^*", self.type.pieces(system.feedback)) + self._legend(riccati)

    def _legend(self, riccati: RiccatiEquations) -> list[str]:
        show = self.type.doprint
        present = {name: show(symbol) for name, (symbol, matrix) in riccati.blocks.items() if matrix.todok()}
        half = r"\tfrac12 "
        forms = {
            "drift": {"A": "# x", "B": "# u", "a": "#"},
            "stacked noise": {"C": "# x", "D": "# u", "c": "#"},
            "running cost": {
                "Q": rf"{half}x^\top # x",
                "S": r"u^\top # x",
                "R": rf"{half}u^\top # u",
                "q": r"#^\top x",
                "r": r"#^\top u",
                "e": f"{half}#",
            },
            "terminal cost": {"M": rf"{half}x^\top # x", "m": r"#^\top x", "n": f"{half}#"},
        }
        lines = []
        for title, terms in forms.items():
            if used := [form.replace("#", present[name]) for name, form in terms.items() if name in present]:
                lines.append(rf"\text{{{title}}} &= {' + '.join(used)}")
        for name, text in present.items():
            matrix = riccati.blocks[name][1]
            if max(matrix.shape) <= 6:
                lines.append(
                    f"{text} &= " + (show(matrix.T) + r"^\top" if matrix.cols == 1 < matrix.rows else show(matrix))
                )
        return lines

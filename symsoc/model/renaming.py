"""The user's symbols, however they were made, exchanged for canonical real ones, and back."""

from collections.abc import Iterable, Mapping
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef
from sympy.matrices.expressions.matexpr import MatrixElement

from symsoc.errors import ProblemError
from symsoc.model import spellings
from symsoc.model.reading import brief

_NAMED = (sp.Symbol, AppliedUndef, sp.Indexed, MatrixElement)
_UNEVALUATED = (sp.Sum, sp.Product, sp.Subs, sp.MatrixExpr, sp.Integral, sp.UnevaluatedExpr, sp.Limit)


def canonical(prefix: str, count: int) -> tuple[sp.Symbol, ...]:
    return tuple(sp.Symbol(f"{prefix}{i}", real=True) for i in range(count))


def is_random(thing: Any) -> bool:
    # By attribute, since importing sympy.stats is slow and most problems do without it.
    return isinstance(thing, sp.Expr) and hasattr(thing, "pspace")


def require_variable(thing: Any, argument: str) -> None:
    named = thing.expr if isinstance(thing, sp.Derivative) else thing
    if not isinstance(named, _NAMED):
        raise ProblemError(
            f"`{argument}` must hold symbols, such as sympy.symbols('x') or sympy.Function('x')(t), "
            f"not {brief(repr(thing))}."
        )


class Renaming:
    """A two-way table between the user's variables and canonical symbols."""

    def __init__(self, pairs: Iterable[tuple[sp.Basic, sp.Symbol]] = ()) -> None:
        self.forward: dict[sp.Basic, sp.Symbol] = {}
        self.backward: dict[sp.Symbol, sp.Basic] = {}
        self._by_name: dict[str, sp.Basic] = {}
        for own, symbol in pairs:
            self.declare(own, symbol)

    def declare(self, own: sp.Basic, symbol: sp.Symbol, argument: str = "") -> None:
        if own in self.forward:
            raise ProblemError(f"{own} in `{argument}` is declared twice. Give each variable its own symbol.")
        if not isinstance(own, sp.Dummy) and not is_random(own):
            self._refuse_twin(own, argument)
            self._by_name[_name(own)] = own
        self.forward[own], self.backward[symbol] = symbol, own

    def extended(self, pairs: Mapping[sp.Basic, sp.Symbol], argument: str) -> "Renaming":
        wider = Renaming(self.forward.items())
        for own, symbol in pairs.items():
            wider.declare(own, symbol, argument)
        return wider

    def named(self, name: str) -> sp.Basic | None:
        return self._by_name.get(name)

    def restore(self, expr: sp.Basic) -> sp.Basic:
        return spellings.as_typed(expr.xreplace(self.backward))

    def __call__(self, expr: sp.Basic, argument: str) -> sp.Expr:
        """The expression in canonical symbols. Whatever was not declared is refused."""
        done: dict[sp.Basic, sp.Basic] = {}

        def rename(part: sp.Basic, bound: frozenset[sp.Basic], evaluated: bool) -> sp.Basic:
            if part in self.forward and part not in bound:
                return self.forward[part]
            if part in bound or (part.is_Atom and not part.is_Symbol and not is_random(part)):
                return self._require_real(part, expr, argument)
            if part not in done:
                if spellings.is_statistic(part):
                    done[part] = rename(self._statistic(part, argument), bound, False)
                elif not evaluated and not is_random(part) and _needs_evaluation(part):
                    done[part] = rename(_evaluate(part), bound, True)
                elif is_random(part) or isinstance(part, (*_NAMED, sp.Derivative)):
                    raise self._undeclared(part, expr, argument)
                else:
                    inner = bound | frozenset(getattr(part, "bound_symbols", ()))
                    done[part] = spellings.respelled(part.func(*(rename(a, inner, False) for a in part.args)))
            return done[part]

        renamed = rename(expr, frozenset(), False)
        kinds = set(map(type, done.values()))
        if sp.DiracDelta in kinds:
            renamed = spellings.without_idle_impulses(renamed)
            for impulse in sorted(renamed.atoms(sp.DiracDelta), key=str):
                raise self._impulse(impulse, expr, argument)
        if sp.Contains in kinds:
            raise ProblemError(
                f"`{argument}` asks for membership of a set that is not made of intervals, in {brief(expr)}. "
                "Write the condition with inequalities, such as (a <= t) & (t < b)."
            )
        return renamed

    def _impulse(self, impulse: sp.Basic, expr: sp.Basic, argument: str) -> ProblemError:
        s = self.restore(impulse.args[0])
        return ProblemError(
            f"`{argument}` holds the impulse {self.restore(impulse)}, in {brief(expr)}, which no time step can see. "
            f"In place of DiracDelta({s}), give a short pulse of the same area: "
            f"Piecewise((1/width, ({s} >= 0) & ({s} < width)), (0, True)), with a small width."
        )

    def _statistic(self, part: sp.Basic, argument: str) -> sp.Basic:
        """A moment or a probability of `sympy.stats`, carried out while its variables are still random."""
        from sympy.stats import Expectation, Probability

        # SymPy takes any plain symbol for a constant, which only time is sure to be.
        plain = [own for own, symbol in self.forward.items() if symbol.name[0] in "xup"]
        hidden = {p: sp.Dummy() for p in sp.preorder_traversal(part) if is_random(p)}
        if not any(a.xreplace(hidden).has(*plain) for a in part.args):
            value = (part if isinstance(part, Probability) else part.rewrite(Expectation)).doit()
            if not any(is_random(p) or spellings.is_statistic(p) for p in sp.preorder_traversal(value)):
                return value
        raise ProblemError(
            f"`{argument}` holds {brief(part)}, which SymPy cannot work out from `sympy.stats` variables alone. For an "
            "average over the paths use symsoc.Mean, as in Mean(x**2) - Mean(x)**2. Else give the number itself."
        )

    @staticmethod
    def _require_real(atom: sp.Basic, expr: sp.Basic, argument: str) -> sp.Basic:
        if atom in (sp.I, sp.nan, sp.zoo):
            what = "is complex" if atom is sp.I else "holds NaN, or a division by zero"
            raise ProblemError(f"`{argument}` {what}: {brief(expr)}. Every value must be a real number.")
        return atom

    def _refuse_twin(self, own: sp.Basic, argument: str) -> None:
        twin = self._by_name.get(_name(own))
        if twin is not None:
            raise ProblemError(
                f"`{argument}` uses {own}, but the declared {twin} is another symbol of the same name, with different "
                f"assumptions: {sp.srepr(own)} against {sp.srepr(twin)}. Make the symbol once and use it everywhere."
            )

    def _undeclared(self, part: sp.Basic, expr: sp.Basic, argument: str) -> ProblemError:
        if is_random(part):
            fix = f"Put a symbol in its place, and give the random variable in `parameters`: {{symbol: {part}}}."
        elif isinstance(part, sp.Derivative):
            fix = "Add it to `states`, or put a symbol in its place and give that in `parameters`."
        else:
            self._refuse_twin(part, argument)
            fix = f"Add it to `states` or `controls`, or give it a value: parameters={{{part}: ...}}."
        return ProblemError(f"`{argument}` uses {part}, which is not declared, in {brief(expr)}. {fix}")


def _name(own: sp.Basic) -> str:
    return own.name if isinstance(own, sp.Symbol) else str(own)


def _needs_evaluation(part: sp.Basic) -> bool:
    return isinstance(part, (*_UNEVALUATED, sp.Derivative)) or any(isinstance(a, sp.MatrixExpr) for a in part.args)


def _evaluate(part: sp.Basic) -> sp.Basic:
    """Sums, derivatives and matrix products carried out, before renaming turns velocities into constants."""
    if isinstance(part, MatrixElement):
        return part if isinstance(part.parent, sp.MatrixSymbol) else part.parent.as_explicit()[part.i, part.j]
    if not isinstance(part, sp.MatrixExpr):
        part = part.func(*(a.as_explicit() if isinstance(a, sp.MatrixExpr) else a for a in part.args))
    return part.doit()

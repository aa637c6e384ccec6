"""The user's own rule, with coefficients to tune."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.control.formula import formula_law
from symsoc.control.law import Law, weight
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.graph.evaluation import Evaluator
from symsoc.model import reading
from symsoc.model.renaming import require_variable
from symsoc.policies.policy import Control, Detail, Family, Metric, Policy, Spread
from symsoc.system import switches
from symsoc.system.instance import Instance


@dataclass(frozen=True, eq=False)
class Ansatz(Policy):
    """The control is `rule`: one expression a control, in time, states, parameters and the `coefficients`.

    coefficients: symbol → starting value. The tuned values are in `Solution.coefficients`.
    """

    rule: Any
    coefficients: Any

    def __post_init__(self) -> None:
        given = reading.mapping(self.coefficients, "coefficients", "{gain: 1.0}")
        if not given:
            raise ProblemError("An Ansatz needs `coefficients` to tune. For a fixed rule, use symsoc.evaluate.")
        for symbol in given:
            require_variable(symbol, "coefficients")
        object.__setattr__(self, "coefficients", {s: reading.number(v, f"coefficients[{s}]") for s, v in given.items()})

    def family(self, instance: Instance, spread: Spread, detail: Detail, seed: int) -> Family:
        return _Rule(instance.remember((self, "law"), lambda: self._law(instance)), self.coefficients, spread, instance)

    def _law(self, instance: Instance) -> Law:
        law = formula_law(instance, self.rule, "rule", list(self.coefficients))
        tuned = {weight(i): g.variable("coefficient", i) for i in range(law.width)}
        for node in g.substitute(law.raw, tuned):
            if switches.is_discontinuous(instance.values, node, instance.horizon, law=law.data):
                raise ProblemError(switches.describe_discontinuity("rule", self.rule))
        return law


class _Rule(Family):
    scheduled = groups_are_controls = False

    def __init__(self, law: Law, starting: dict[Any, float], spread: Spread, instance: Instance) -> None:
        self.law, self.starting, self.spread, self.system = law, starting, spread, instance.system
        self.groups = np.arange(law.width)

    def start(self, idle: Control, times: Array) -> Array:
        return np.array([list(self.starting.values())])

    def _along_paths(self, row: Array) -> tuple[Array, Array]:
        """The control at each sample, and its derivative with respect to each coefficient."""

        def layout() -> Evaluator:
            tuned = [weight(i) for i in range(self.law.width)]
            return Evaluator([node for u in self.law.raw for node in (u, *gradient(u, tuned))])

        t, x = self.spread.samples
        evaluator = self.system.remember((self.law.raw, "slopes"), layout)
        table = evaluator.table(len(t), t=[t], x=x.T, row=[0.0], weights=row, law=self.law.data)
        table = np.nan_to_num(table.reshape(-1, 1 + self.law.width))
        return table[:, 0], table[:, 1:]

    def fit(self, control: Control, times: Array) -> Array:
        from scipy.optimize import least_squares

        if isinstance(control, Controller) and control.law.raw == self.law.raw:
            return control.rows.copy()
        wanted = control(*self.spread.samples).ravel()
        start = self.start(control, times)[0]
        found = least_squares(
            lambda c: self._along_paths(c)[0] - wanted, start, lambda c: self._along_paths(c)[1], x_scale="jac"
        )
        return found.x[None]

    def metric(self, knots: Array, rows: Array) -> Metric:
        slopes = self._along_paths(rows[0])[1]
        return _Gram(slopes.T @ slopes / len(self.spread.samples[0]))

    def coefficients(self, rows: Array) -> dict[Any, float]:
        return dict(zip(self.starting, rows[0].tolist(), strict=True))


class _Gram(Metric):
    """Measures with the Gram matrix. It solves with the identity: each coefficient has its own measured curvature."""

    def __init__(self, gram: Array) -> None:
        self._gram = gram

    def apply(self, rows: Array) -> Array:
        return rows @ self._gram

"""A finished control: a law, its weights over time, and the control set. It needs no problem and no compiler."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from symsoc.arrays import Array
from symsoc.control.law import ROW, Law
from symsoc.errors import ProblemError
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.nodes import Node
from symsoc.system.system import TIME
from symsoc.system.values import EDGE

_POINTS_AT_ONCE = 16_384  # so that NumPy's temporaries stay in the cache


@dataclass(frozen=True, eq=False)
class Controller:
    """With as many `rows` as `knots`, weights are linear between knots, and a repeated knot is a break.

    With one row fewer, they are constant on each interval.
    """

    law: Law
    knots: Array
    rows: Array
    states: int
    projection: tuple[Node, ...]  # of the inputs `point`
    set_data: Array

    @property
    def horizon(self) -> float:
        return float(self.knots[-1])

    @property
    def controls(self) -> int:
        return len(self.law.raw)

    @property
    def is_stepwise(self) -> bool:
        return len(self.rows) < len(self.knots)

    @property
    def breaks(self) -> Array:
        return self.knots if self.is_stepwise else self.knots[1:][np.diff(self.knots) == 0]

    @property
    def arrays(self) -> dict[str, Array]:
        return {"weights": self.rows.ravel(), "law": self.law.data, "set": self.set_data, "knots": self.knots}

    def require_sizes(self, states: int, controls: int) -> None:
        if self.controls != controls or (self.law.feedback and self.states != states):
            raise ProblemError(
                f"The Solution is for {self.states} states and {self.controls} controls, but the problem has {states} "
                f"and {controls}. Use a Solution of a problem of the same size."
            )

    @property
    def unlimited(self) -> "Controller":
        """Without its projection."""
        return replace(self, projection=tuple(g.variables("point", self.controls)))

    def projected(self, raw: tuple[Node, ...] | list[Node]) -> list[Node]:
        return g.substitute(self.projection, dict(zip(g.variables("point", self.controls), raw, strict=True)))

    @cached_property
    def graph(self) -> list[Node]:
        """The control, in the inputs `t` and `x` and in `arrays`. Times beyond either end count as that end."""
        piece, share = _locate(self.knots)
        raw = g.substitute(self.law.raw, {ROW: piece * self.law.width})
        if not self.is_stepwise:
            later = g.substitute(self.law.raw, {ROW: (piece + 1) * self.law.width})
            raw = [a + share * (b - a) for a, b in zip(raw, later, strict=True)]
        return g.substitute(self.projected(raw), {TIME: g.at_most(g.at_least(TIME, 0), self.horizon)})

    @cached_property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self.graph)

    def __call__(self, times: Array, states: Array | None = None) -> Array:
        """Controls (n, m), for times (n,) or (1,) and states (n, d) or (1, d)."""
        count = len(times) if states is None or len(states) == 1 else len(states)
        result = np.empty((count, self.controls))
        for start in range(0, count, _POINTS_AT_ONCE):
            part = slice(start, start + _POINTS_AT_ONCE)
            t = times[0] if len(times) == 1 else times[part]
            x = None if states is None else states[0] if len(states) == 1 else np.ascontiguousarray(states[part].T)
            for column, value in enumerate(self._evaluator(t=[t], x=x, **self.arrays)):
                result[part, column] = value
        return result

    def rows_at(self, times: Array) -> Array:
        """The weights at each time; or the only row, if there is just one."""
        if len(self.rows) == 1:
            return self.rows
        piece, share = locate(self.knots, times)
        if self.is_stepwise:
            return self.rows[piece]
        return self.rows[piece] + share[:, None] * (self.rows[piece + 1] - self.rows[piece])


def _locate(knots: Array) -> tuple[Node, Node]:
    pieces, horizon = len(knots) - 1, float(knots[-1])
    if pieces == 1:
        return g.ZERO, TIME / horizon
    if np.abs(knots - np.linspace(0, horizon, pieces + 1)).max() <= EDGE / 10 * horizon:
        position = TIME * (pieces / horizon)
        piece = g.apply("floor", g.where(position, pieces - 1, position, pieces - 1) + EDGE * pieces)
        return piece, position - piece
    piece = g.search("knots", 0, pieces, TIME + EDGE * horizon)
    start, end = g.gather("knots", piece), g.gather("knots", piece, 1)
    return piece, (TIME - start) / (end - start)


def locate(knots: Array, times: Array) -> tuple[Array, Array]:
    """The interval of each time, and how far across it the time lies."""
    piece = np.searchsorted(knots[1:-1], times + EDGE * knots[-1], side="right")
    start = knots[piece]
    return piece, np.minimum((times - start) / (knots[piece + 1] - start), 1)

"""From a scheme and a law to the four blocks of the path loop: start, forward, finish and backward."""

from collections.abc import Sequence
from typing import Literal

from symsoc.control.law import ROW, Law
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import Adjoints, gradient, pull_back
from symsoc.graph.block import Block, Store, Tally, stores
from symsoc.graph.factoring import factor_out
from symsoc.graph.nodes import ONE, ZERO, Level, Node
from symsoc.schemes import baseline
from symsoc.schemes.scheme import DT, Move, Scheme, normal, retimed
from symsoc.system.quantiles import PIECES
from symsoc.system.system import System
from symsoc.system.values import piecewise_linear

# 1 on the steps where a held control is updated.
FRESH = g.variable("fresh", level=Level.TIME)

# "gradient" serves solvers. "record" also writes out the control, and "hold" keeps that control between updates.
Purpose = Literal["gradient", "record", "hold"]


class PathBuilder:
    def __init__(self, system: System, law: Law, purpose: Purpose = "gradient", dithers: bool = False) -> None:
        """`dithers`: noise of a size in the array `dither` is added to the control, which rounds the kinks in it."""
        self.system, self.law, self.purpose = system, law, purpose
        self.raw = g.substitute(law.raw, {ROW: ZERO})  # the kernel points `weights` at the step's row
        self._project = list if law.plain else system.control_set.project  # plain weights are feasible already
        sizes = g.variables("dither", system.controls, Level.SHARED) if dithers else [ZERO] * system.controls
        shaken = [
            u + size * normal(2 * system.noises + i) for i, (u, size) in enumerate(zip(self.raw, sizes, strict=True))
        ]
        self.u = self._project(shaken if dithers else self.raw)
        self.held = g.variables("x", len(system.x) + system.controls)[len(system.x) :] if purpose == "hold" else []
        self.x = [*system.x, *self.held]
        self.prices = [g.variable("means", len(system.means) + i, Level.SHARED) for i in range(len(system.means))]

    def build(self, scheme: Scheme, single: bool, has_baseline: bool) -> tuple[dict[str, Block], int]:
        """The blocks, and the order of their step. `single`: for one path at a time, with no lanes."""
        system = self.system
        applied = self._sampled_control() if self.purpose != "gradient" else []
        during = self._means_at("during")
        integrands = [system.running_cost, system.outside(terminal=False), *(system.inners[i] for i in during)]
        move = scheme.step(system, (lambda _: applied) if self.held else self._control, integrands)
        moved = [*move.x, *(applied if self.held else [])]
        if single:
            moved = factor_out(moved, self.x)

        cost = move.averages[0] * DT
        if has_baseline:
            cost = cost - baseline.martingale(system, move.noise, self.u)
        measured = dict(zip(during, move.averages[2:], strict=True)) | self._measured_after(move)
        priced, tallies = self._priced(cost, measured)
        forward = Block(
            [*stores("moved", moved), Store("cost", 0, cost, add=True), *stores("control", applied)], tallies
        )
        final, tallies = self._priced(system.terminal_cost, {i: system.inners[i] for i in self._means_at("terminal")})
        forward.stores += self.trespass(move.averages[1])
        terminal, earlier, adjoints = self._backward(scheme, moved, priced, final)
        if single:
            earlier = factor_out(earlier, g.variables("later", len(earlier)))
        blocks = {
            "start": self.start(),
            "forward": forward,
            "finish": Block(
                [Store("cost", 0, system.terminal_cost, add=True), *stores("y", terminal)], tallies + self.trespassers()
            ),
            "backward": Block(stores("y", earlier), gradient_tallies(adjoints), adjoints.effects),
        }
        return blocks, move.order

    def trespass(self, outside: Node) -> list[Store]:
        return [] if outside is ZERO else [Store("outside", 0, outside, add=True)]

    def trespassers(self) -> list[Tally]:
        """Counts the paths that have been beyond a wall."""
        ever = g.variable("outside") + self.system.outside(terminal=True)
        return [Tally("trespassers", ZERO, 0, g.where(0, ever, 1, 0))] if self.system.walls else []

    def start(self) -> Block:
        system = self.system
        drawn = {
            z: piecewise_linear("quantiles", 3 * PIECES * i, PIECES, normal(i)) for i, z in enumerate(system.draws)
        }
        initial = retimed(system, g.substitute(system.initial, drawn), "start")
        return Block(stores("x", [*initial, *(ZERO for _ in self.held)]))

    def projection(self) -> list[Node] | None:
        if not (self.law.holds_controls and self.system.model.has_control_set):
            return None
        return self.system.control_set.project(g.variables("point", self.system.controls))

    def _control(self, x: Sequence[Node]) -> list[Node]:
        return g.substitute(self.u, dict(zip(self.system.x, x, strict=True)))

    def _sampled_control(self) -> list[Node]:
        """The control at the start of the step, whose weights lie at ROW."""
        sampled = retimed(self.system, self._project(self.law.raw), "start")
        return (
            [g.where(0, FRESH, new, old) for new, old in zip(sampled, self.held, strict=True)] if self.held else sampled
        )

    def _means_at(self, site: str) -> list[int]:
        return [i for i, mean in enumerate(self.system.model.means) if mean.site == site]

    def _measured_after(self, move: Move) -> dict[int, Node]:
        system, after = self.system, self._means_at("after")
        inners = retimed(system, [system.inners[i] for i in after], "end")
        return dict(zip(after, system.at(inners, move.x, system.u), strict=True))

    def _priced(self, cost: Node, measured: dict[int, Node]) -> tuple[Node, list[Tally]]:
        """The cost plus each mean's inner expression at its price; and tallies of the means and of their slopes.

        A mean's price is the derivative of the whole objective with respect to it. That couples the paths.
        """
        priced = g.total([cost, *(self.prices[i] * value for i, value in measured.items())])
        slopes = gradient(priced, self.system.means)
        values = measured | {len(slopes) + i: slope for i, slope in enumerate(slopes) if slope is not ZERO}
        return priced, [Tally("measures", ZERO, i, value) for i, value in values.items()]

    def _backward(
        self, scheme: Scheme, moved: list[Node], priced: Node, final: Node
    ) -> tuple[list[Node], list[Node], Adjoints]:
        """The carried values at the horizon, the map that takes them a step back, and the step's gradient."""
        system = self.system
        if scheme.backward is None:
            seeds = [*zip(moved, g.variables("later", len(moved)), strict=True), (priced, ONE)]
            adjoints = pull_back(seeds, self.x, weights=self.purpose == "gradient")
            return gradient(final, self.x), adjoints.inputs, adjoints
        terminal, earlier, slopes = (system.at(part, system.x, self.u) for part in scheme.backward(system))
        return terminal, earlier, pull_back(zip(self.raw, slopes, strict=True), [], weights=True)


def gradient_tallies(adjoints: Adjoints) -> list[Tally]:
    return [Tally("gradient", read.args[0], read.data[1], value) for read, value in adjoints.reads]

"""The model's formulas as graphs. Parameter values play no part, so one System serves every solve of a problem."""

import copy
import dataclasses
import math
from collections.abc import Sequence
from functools import cached_property

import sympy as sp

from symsoc.equations.linear_quadratic import LinearQuadratic, recognise
from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.lowering import Lowering
from symsoc.graph.nodes import Level, Node
from symsoc.model.model import Model
from symsoc.system.domains import find_edges
from symsoc.system.memory import Remembering
from symsoc.system.projection import ControlSet, Quadric

TIME = g.variable("t", level=Level.TIME)


class System(Remembering):
    """Graphs in the inputs `t`, `parameter`, `x`, `u` and `means`.

    `x` holds the states, then each random draw that a parameter needs: those are states that never move, and that no
    policy sees. After the model's parameters come the numbers of settings.py.
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.states, self.controls, self.noises = len(model.states), len(model.controls), model.noises
        random = {s: value for s, value in model.values.items() if s in model.random_parameters}
        used = set().union(*(sp.sympify(value).free_symbols for value in random.values()))
        hidden = [draw.symbol for draw in model.draws if draw.symbol in used]
        self.x = g.variables("x", self.states + len(hidden))
        self.u = g.variables("u", self.controls)
        self.parameters = g.variables("parameter", len(model.values), Level.TIME)
        self.means = g.variables("means", len(model.means), Level.SHARED)
        self.draws = g.variables("draw", len(model.draws))

        self.symbols: dict[sp.Basic, Node] = {model.time: TIME}
        self.symbols |= zip([*model.states, *hidden], self.x, strict=True)
        self.symbols |= zip(model.controls, self.u, strict=True)
        self.symbols |= zip((mean.symbol for mean in model.means), self.means, strict=True)
        self.symbols |= ((s, p) for s, p in zip(model.values, self.parameters, strict=True) if s not in random)
        guarded = frozenset([*model.states, *(mean.symbol for mean in model.means)])
        self.lower = Lowering(self.symbols, guarded, random)
        drawn = dict(zip((draw.symbol for draw in model.draws), self.draws, strict=True))
        lower, at_start = self.lower, Lowering(self.symbols | drawn, definitions=random)

        self.horizon = lower(model.horizon)
        self.initial = [at_start(e) for e in (*model.initial, *hidden)]
        self.drift = [*map(lower, model.drift), *(g.ZERO for _ in hidden)]
        self.diffusion = {index: lower(entry) for index, entry in model.diffusion.items()}
        self.running_cost, self.terminal_cost = lower.cost(model.running_cost), lower.cost(model.terminal_cost)
        self.inners = [lower(mean.inner) for mean in model.means]
        self.excesses = [lower(constraint.excess) for constraint in model.constraints]
        self.walls, self.edges = find_edges(model, lower)
        settings = len(self.walls) + self.controls * bool(model.control_set)
        self.parameters = g.variables("parameter", len(model.values) + settings, Level.TIME)
        self._sides = self.parameters[len(model.values) :][: len(self.walls)]
        self.control_set = ControlSet(
            low=[g.constant(-math.inf) if low is None else lower(low) for low, _ in model.bounds],
            high=[g.constant(math.inf) if high is None else lower(high) for _, high in model.bounds],
            quadrics=[Quadric({m: lower(c) for m, c in q.terms.items()}, q.equality) for q in model.control_set],
            scales=[g.ONE] * self.controls,
        )

    @cached_property
    def natural(self) -> "System":
        """The same, but it projects onto the control set by the scales of `settings.control_scales`."""
        other = copy.copy(self)
        Remembering.__init__(other)
        other.control_set = dataclasses.replace(self.control_set, scales=self.parameters[-self.controls :])
        return other

    def outside(self, terminal: bool) -> Node:
        """Positive beyond a wall of the terminal cost, or of the running cost."""
        pairs = zip(self.walls, self._sides, strict=True)
        return g.total(wall.crossed(side) for wall, side in pairs if wall.terminal == terminal)

    @cached_property
    def running_bends(self) -> list[Node]:
        """The diagonal of f_uu."""
        return [gradient(slope, [u])[0] for slope, u in zip(self.running_slopes, self.u, strict=True)]

    @cached_property
    def running_slopes(self) -> list[Node]:
        return gradient(self.running_cost, self.u)

    @cached_property
    def kinks(self) -> list[Node]:
        """Values that cross zero where a formula changes branch, apart from the guards."""
        guarded, nodes = {edge.base for edge in self.edges}, g.walk(self.formulas)
        found = [n.args[0] - n.args[1] for n in nodes if n.op == "where" and guarded.isdisjoint(n.args[:2])]
        return [node for node in found + [n.args[0] for n in nodes if n.data == "fabs"] if node.level == Level.PATH]

    @property
    def formulas(self) -> list[Node]:
        """All that a path depends on."""
        return [*self.drift, *self.diffusion.values(), self.running_cost, self.terminal_cost, *self.inners]

    @cached_property
    def timed(self) -> list[Node]:
        """The largest parts of the problem that depend on time and parameters alone."""
        roots = [*self.formulas, *self.excesses, *self.control_set.coefficients]
        return [node for node in g.walk(roots, lambda n: n.level <= Level.TIME) if node.level == Level.TIME]

    @cached_property
    def linear_quadratic(self) -> LinearQuadratic | str:
        return recognise(self.model)

    @cached_property
    def is_linear_quadratic(self) -> bool:
        """As typed. Such a problem has no local minimum but the global one, if any."""
        return not isinstance(recognise(self.model, rewrite=False), str)

    @cached_property
    def control_scales_noise(self) -> bool:
        return bool(g.inputs_of(self.diffusion.values(), "u"))

    @cached_property
    def constraints_vary(self) -> bool:
        return any(node.level == Level.TIME for node in g.walk(self.excesses))

    def at(self, formulas: Sequence[Node], x: Sequence[Node], u: Sequence[Node]) -> list[Node]:
        return g.substitute(formulas, dict(zip([*self.x, *self.u], [*x, *u], strict=True)))

    def evaluator(self, outputs: Sequence[Node]) -> Evaluator:
        return self.remember(tuple(outputs), lambda: Evaluator(outputs))

"""A problem with a value for every parameter: what solvers work on."""

import math
from functools import cached_property

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.errors import ProblemError, SolveError
from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node
from symsoc.model.features import Feature
from symsoc.model.model import Value
from symsoc.system import breaks, checks, settings, switches
from symsoc.system.memory import Remembering
from symsoc.system.quantiles import PIECES, quantile_table
from symsoc.system.system import TIME, System
from symsoc.system.values import Values

_RANGE_OVER_CAP = 5


class Instance(Remembering):
    def __init__(self, system: System, given: dict[sp.Symbol, Value]) -> None:
        super().__init__()
        self.system, self.model = system, system.model
        missing = [str(self.model.shown(symbol)) for symbol, value in given.items() if value is None]
        if missing:
            raise ProblemError(
                f"No value is given for {', '.join(missing)}. Pass one: parameters={{{missing[0]}: ...}}."
            )
        self.values = Values(system, given)
        self.horizon = self._number(system.horizon)
        if not 0 < self.horizon < math.inf:
            raise ProblemError(
                f"`horizon` must be a positive number, or an expression in numeric parameters, but "
                f"{self.model.shown(self.model.horizon)} gives {self.horizon:g}."
            )
        edges = [series.times for series in self.values.series.values()]
        times = np.concatenate([np.linspace(0, self.horizon, 65), *edges])
        self.probe_times = times[(times >= 0) & (times <= self.horizon)]
        checks.check_parameters(self.values, self.horizon, self.probe_times)
        checks.check_control_set(self.values, self.probe_times)
        if self.values.settings:
            middle = self.horizon / 2
            at = self.typical_start, self.project(np.array([middle]), np.zeros((1, system.controls)))[0], middle
            scales = settings.control_scales(self.values, *at) if self.model.control_set else []
            self.values = Values(system, given, settings.wall_sides(self.values, *at) + scales)
            self.__dict__.pop("projection", None)  # it holds the scales

    @cached_property
    def natural(self) -> "Instance":
        """The same, but the nearest point of its control set does not depend on the controls' units."""
        if not self.model.control_set or self.system.control_set.scales[0] is not g.ONE:
            return self
        return Instance(self.system.natural, self.values.given)

    @property
    def control_scales(self) -> Array:
        """By which distances to the control set are measured."""
        return self.values.table(self.system.control_set.scales, np.zeros(1))[0]

    def magnitude(self, cost: float) -> float:
        """The size of a cost, which a constant that the user added to it cannot raise."""
        return min(abs(cost), abs(cost - self._fixed_cost))

    @cached_property
    def _fixed_cost(self) -> float:
        running, terminal = map(_fixed_part, (self.system.running_cost, self.system.terminal_cost))
        if running is terminal is g.ZERO:
            return 0.0
        edges = np.union1d(self.probe_times, self.breaks.clip(0, self.horizon))
        nodes, weights = np.polynomial.legendre.leggauss(3)
        times = np.append((edges[1:] + edges[:-1])[:, None] + np.outer(np.diff(edges), nodes), 2 * self.horizon) / 2
        table = np.nan_to_num(self.values.table([running, terminal], times))
        return float(np.outer(np.diff(edges) / 2, weights).ravel() @ table[:-1, 0] + table[-1, 1])

    def _number(self, node: Node) -> float:
        """The value of a node, or NaN if it varies with time."""
        if node.op == "const":
            return node.data
        (baked,), data = self.values.bake([node], "set")
        return math.nan if TIME in g.walk([baked]) else float(self.system.evaluator([baked])(set=data)[0])

    @cached_property
    def quantiles(self) -> Array:
        if not self.model.draws:
            return np.zeros(1)
        numbers = {s: sp.Float(v) for s, v in zip(self.values.given, self.values.at(0.0), strict=False)}
        tables = [
            quantile_table(d.distribution.xreplace(numbers), self.model.shown(d.symbol)) for d in self.model.draws
        ]
        return np.concatenate([*tables, [0.0]])

    @cached_property
    def breaks(self) -> Array:
        """The times at which a coefficient may leap, and so the optimal control too; or races through a pulse."""
        return breaks.find_breaks(self.values, self.system.timed, self.horizon)

    @cached_property
    def projection(self) -> tuple[tuple[Node, ...], Array]:
        """The projection of the inputs `point` at time `t`, and the data that it reads from the array `set`."""
        point = g.variables("point", self.system.controls)
        return self.values.bake(self.system.control_set.project(point), "set")

    def project(self, times: Array, controls: Array) -> Array:
        """The nearest points of the control set, for one row of controls at each time."""
        if not self.model.has_control_set:
            return controls
        nodes, data = self.projection
        return self.system.evaluator(nodes).table(len(times), t=[times], point=controls.T, set=data)

    @cached_property
    def spans(self) -> Array:
        """How wide the control set is along each control: infinite where it is open."""
        count, control_set = self.system.controls, self.system.control_set
        if not control_set.quadrics:
            low, high = (self.values.table(side, self.probe_times) for side in (control_set.low, control_set.high))
            return (high - low).max(axis=0)
        far = 1e12
        ends = self.project(np.full(2 * count, self.horizon / 2), np.vstack([np.eye(count), -np.eye(count)]) * far)
        spans = ends[:count].diagonal() - ends[count:].diagonal()
        return np.where(spans < 1e-3 * far, spans, np.inf)

    @cached_property
    def typical_start(self) -> Array:
        """The initial states, with each random draw at its median."""
        tables = self.quantiles[:-1].reshape(-1, 3, PIECES)
        medians = [values[np.searchsorted(knots, 0.0, side="right") - 1] for knots, values, _ in tables]
        start = self.values.table(self.system.initial, np.zeros(1), draw=medians)[0]
        for i in np.flatnonzero(~np.isfinite(start[: self.system.states]))[:1]:
            raise ProblemError(f"`initial` gives {self.model.shown(self.model.states[i])} the value {start[i]}.")
        return start

    @cached_property
    def initial_excess(self) -> Array:
        """Each constraint's excess at the typical start; NaN for one that holds a control."""
        system, start = self.system, np.zeros(1)
        means = np.zeros(len(system.means))
        for i, inner in enumerate(system.inners):
            means[i] = self.values.table(
                [inner], start, x=self.typical_start, u=[np.nan] * system.controls, means=means
            )[0, 0]
        return self.values.table(system.excesses, start, means=means)[0]

    def ranges(self, covered: Array) -> Array:
        """What each constraint's tolerance is a share of: as a rule, the range that its quantity has covered.

        A cap on a mean that cannot be negative must hold to a share of the cap, however far out the paths began.
        """
        caps, is_shortfall = self._caps
        return np.where(is_shortfall, caps, np.minimum(covered, caps))

    @cached_property
    def _caps(self) -> tuple[Array, Array]:
        model, inners = self.model, {mean.symbol: mean.inner for mean in self.model.means}
        caps, is_shortfall = np.full(len(model.constraints), np.inf), np.zeros(len(model.constraints), bool)
        at_zero = self.values.table(self.system.excesses, self.probe_times, means=np.zeros(len(inners)))
        for j, constraint in enumerate(model.constraints):
            inner, *others = (inners[symbol] for symbol in constraint.excess.free_symbols & inners.keys())
            if not others and inner.is_nonnegative and (cap := np.abs(at_zero[:, j]).min()) > 0:
                caps[j], is_shortfall[j] = _RANGE_OVER_CAP * cap, inner.has(sp.Max, sp.Min)
        return caps, is_shortfall

    def require_feasible_start(self) -> None:
        for constraint, excess in zip(self.model.constraints, self.initial_excess, strict=True):
            excess = abs(excess) if constraint.equality else excess
            if (
                constraint.site == "after"
                and not self.model.draws
                and excess > 1e-12 * np.abs(self.typical_start).max()
            ):
                raise SolveError(
                    f"The constraints cannot be met: {constraint.relation} is off by {excess:.3g} at t = 0, before any "
                    "control acts. Change `initial`, or let the limit depend on time."
                )

    def evidence(self, feature: Feature) -> str | None:
        if feature is Feature.DISCONTINUITY:
            return self.remember(feature, lambda: switches.find_discontinuity(self.values, self.horizon))
        if feature is Feature.NONLINEARITY:
            return found if isinstance(found := self.system.linear_quadratic, str) else None
        return self.model.evidence(feature)


def _fixed_part(cost: Node) -> Node:
    """The terms that hold no state and no control."""
    if cost.level <= g.Level.TIME:
        return cost
    if cost.op == "sum":
        return g.combine([(cost.data[0], g.ONE), *zip(cost.data[1], map(_fixed_part, cost.args), strict=True)])
    if cost.op == "mul" and cost.args[0].level <= g.Level.TIME:
        return cost.args[0] * _fixed_part(cost.args[1])
    return _fixed_part(cost.args[3]) if cost.op == "where" and cost.args[0] is cost.args[3] else g.ZERO

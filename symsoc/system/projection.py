"""The paper's P_N: the nearest point of the control set, as a graph that every solver, `control` and `export_c` share.

A box is a clip. Anything more is Dykstra's algorithm, written as ascent on one constraint's multiplier at a time,
with the box kept inside each step so that a simplex takes only a few sweeps. Where a few planes meet, each
sweep ends with Newton's step on all their multipliers, which is exact once the right ones are active.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient
from symsoc.graph.nodes import ZERO, Node, where
from symsoc.graph.routines import Projection

_SETTLED = 4e-15
_MOST_JOINT_PLANES = 8
_SWEEPS_A_PASS = Projection.most_sweeps // 2 - 1


@dataclass(frozen=True)
class Quadric:
    """A polynomial in the controls that is zero (`equality`) or at most zero. `terms` is keyed as in `Terms`."""

    terms: dict[tuple[int, ...], Node]
    equality: bool

    @property
    def curved(self) -> bool:
        return any(len(monomial) == 2 for monomial in self.terms)

    @property
    def members(self) -> list[int]:
        return sorted({i for monomial in self.terms for i in monomial})

    @property
    def duals(self) -> int:
        """How many values the sweep keeps for it: its multiplier, then an ellipsoid's correction."""
        return 1 + len(self.members) * self.curved

    def monomials(self, u: Sequence[Node] | dict[int, Node]) -> list[Node]:
        return [functools.reduce(g.multiply, (u[i] for i in m), c) for m, c in self.terms.items()]

    def hessian(self, i: int, j: int) -> Node:
        return self.terms.get((min(i, j), max(i, j)), ZERO) * (2 if i == j else 1)


@dataclass(frozen=True)
class ControlSet:
    low: list[Node]
    high: list[Node]
    quadrics: list[Quadric]
    scales: list[Node]  # distances are measured in these units, which a box does not feel

    @property
    def coefficients(self) -> list[Node]:
        return [*self.low, *self.high, *(c for quadric in self.quadrics for c in quadric.terms.values())]

    def project(self, point: Sequence[Node]) -> list[Node]:
        if not self.quadrics:
            return [self._clip(i, value) for i, value in enumerate(point)]
        routine, given = self._routine
        return g.call(routine, [*point, *given])

    def _clip(self, i: int, value: Node) -> Node:
        if self.low[i].data != -math.inf:
            value = g.at_least(value, self.low[i])
        return value if self.high[i].data == math.inf else g.at_most(value, self.high[i])

    @functools.cached_property
    def _routine(self) -> tuple["Nearest", list[Node]]:
        given = [node for node in dict.fromkeys([*self.coefficients, *self.scales]) if node.op != "const"]
        closed = self.substituted(dict(zip(given, g.variables("given", len(given)), strict=True)))
        pairs = zip(g.variables("loop", len(self.low)), closed.scales, strict=True)
        sweep = g.substitute(closed.in_scales.sweep(), {u: u / scale for u, scale in pairs})
        sweep[: len(self.low)] = map(g.multiply, sweep, closed.scales)
        return Nearest(len(self.low), tuple(sweep), closed), given

    def substituted(self, new: dict[Node, Node]) -> "ControlSet":
        quadrics = [Quadric({m: new.get(c, c) for m, c in q.terms.items()}, q.equality) for q in self.quadrics]
        low, high, scales = ([new.get(c, c) for c in part] for part in (self.low, self.high, self.scales))
        return ControlSet(low, high, quadrics, scales)

    @property
    def in_scales(self) -> "ControlSet":
        """The set of the controls divided by their scales."""
        quadrics = [
            Quadric(dict(zip(q.terms, q.monomials(self.scales), strict=True)), q.equality) for q in self.quadrics
        ]
        low, high = (
            [c if c.data in (math.inf, -math.inf) else c / s for c, s in zip(side, self.scales, strict=True)]
            for side in (self.low, self.high)
        )
        return ControlSet(low, high, quadrics, [g.ONE] * len(low))

    def sweep(self, polishes: bool = True) -> list[Node]:
        """One visit to each constraint. z is the point less all corrections but the box's, so that u = clip(z)."""
        m = len(self.low)
        sizes = [quadric.duals for quadric in self.quadrics]
        state = iter(g.variables("loop", 2 * m + sum(sizes) + 2))
        u, z = [next(state) for _ in range(m)], [next(state) for _ in range(m)]
        duals = [[next(state) for _ in range(size)] for size in sizes]
        sweeps, polishing = state

        z = [where(0, sweeps, old, fresh) for old, fresh in zip(z, u, strict=True)]
        duals = [[where(0, sweeps, value, 0) for value in dual] for dual in duals]
        moves: list[Node] = []
        pushes: list[Node] = []
        for quadric, dual in zip(self.quadrics, duals, strict=True):
            visit = self._visit_ellipsoid if quadric.curved else self._visit_plane
            dual[:], change, push = visit(quadric, z, dual)
            for i, step in zip(quadric.members, change, strict=True):
                z[i] = z[i] - step
            moves += change
            pushes += push

        planes = [(plane, dual) for plane, dual in zip(self.quadrics, duals, strict=True) if not plane.curved]
        if 1 < len(planes) <= _MOST_JOINT_PLANES:
            z = self._visit_together(planes, z)

        # A far point loses digits in z. So, once settled, start again from the result: that leaves it feasible.
        # A point that is settled by the first sweep was inside already.
        settled = where(_SETTLED * _size([*z, *pushes]), _size(moves), where(sweeps, _SWEEPS_A_PASS, 0, 1), 1)
        u = [self._clip(i, value) for i, value in enumerate(z)]
        final = where(4 * _size(u), _size([*z, *pushes]), where(0, sweeps, polishing, 1), 1) if polishes else g.ONE
        counters = [(1 - settled) * (sweeps + 1), g.at_least(polishing, settled), 1 - settled * final]
        return [*u, *z, *(value for dual in duals for value in dual), *counters]

    def _visit_plane(self, plane: Quadric, z: list[Node], dual: list[Node]) -> tuple[list[Node], ...]:
        """The new multiplier, the change to z, and this constraint's whole correction."""
        normal = [plane.terms[(i,)] for i in plane.members]
        excess = g.total(plane.monomials([self._clip(i, value) for i, value in enumerate(z)]))
        direction, gap = g.sign(excess), g.apply("fabs", excess)
        # The excess is piecewise linear in the multiplier: coordinate i counts from when it enters the box.
        entries = []
        for i, a in zip(plane.members, normal, strict=True):
            p, q = ((z[i] - side[i]) * direction / a for side in (self.low, self.high))
            entries.append(where(0, where(p, q, q, p), where(p, q, p, q), math.inf))
        reach = gap / g.total(where(0, entry, 0, a * a) for entry, a in zip(entries, normal, strict=True))
        safe = gap / g.total(where(entry, reach, a * a, 0) for entry, a in zip(entries, normal, strict=True))
        clear = functools.reduce(g.at_most, (where(0, entry, entry, math.inf) for entry in entries), reach)
        new = dual[0] + direction * g.at_least(safe, clear)
        new = new if plane.equality else g.at_least(new, 0)
        new = where(g.apply("fabs", new), math.inf, new, dual[0])
        return [new], [(new - dual[0]) * a for a in normal], [new * a for a in normal]

    def _visit_together(self, planes: list[tuple[Quadric, list[Node]]], z: list[Node]) -> list[Node]:
        """Newton's step on the active planes' multipliers, if it raises the dual function. Returns the new z."""
        u = [self._clip(i, value) for i, value in enumerate(z)]
        free = [where(0, g.apply("fabs", a - b), 0, 1) if a is not b else g.ONE for a, b in zip(u, z, strict=True)]
        normals = [[plane.terms.get((i,), ZERO) for i in range(len(z))] for plane, _ in planes]
        active = [g.ONE if plane.equality else where(0, dual[0], 1, 0) for plane, dual in planes]
        rows = [
            [g.dot(free, map(g.multiply, a, b)) * (p * q) for b, q in zip(normals, active, strict=True)]
            for a, p in zip(normals, active, strict=True)
        ]
        for j, row in enumerate(rows):
            row[j] = where(0, row[j], row[j], 1)
        excesses = [g.total(plane.monomials(u)) for plane, _ in planes]
        steps = _solve_definite(rows, list(map(g.multiply, active, excesses)))
        steps = [
            s if plane.equality else g.at_least(s, -dual[0]) for s, (plane, dual) in zip(steps, planes, strict=True)
        ]

        shifts = [g.dot(steps, column) for column in zip(*normals, strict=True)]
        moves = [self._clip(i, value - shift) - u[i] for i, (value, shift) in enumerate(zip(z, shifts, strict=True))]
        rise = g.dot(steps, excesses) + g.dot(
            moves, [shift + move / 2 for shift, move in zip(shifts, moves, strict=True)]
        )
        rise = rise + g.dot(moves, [a - b for a, b in zip(u, z, strict=True)])
        least = 1e-24 * g.dot(z, z) + 1e-6 * g.dot(shifts, shifts)
        for step, (_, dual) in zip(steps, planes, strict=True):
            dual[0] = where(least, rise, dual[0] + step, dual[0])
        return [where(least, rise, value - shift, value) for value, shift in zip(z, shifts, strict=True)]

    def _visit_ellipsoid(self, quadric: Quadric, z: list[Node], dual: list[Node]) -> tuple[list[Node], ...]:
        members, (multiplier, *push) = quadric.members, dual
        point = [self._clip(i, z[i]) + p for i, p in zip(members, push, strict=True)]
        linear = [quadric.terms.get((i,), ZERO) for i in members]
        hessian = [[quadric.hessian(i, j) for j in members] for i in members]

        def shrunk(multiplier: Node, vector: list[Node]) -> list[Node]:
            rows = [[multiplier * h + float(i == j) for j, h in enumerate(row)] for i, row in enumerate(hessian)]
            return _solve_definite(rows, vector)

        def nearest(multiplier: Node) -> list[Node]:
            return shrunk(multiplier, [y - multiplier * a for y, a in zip(point, linear, strict=True)])

        for _ in range(2):  # Newton's method on the multiplier, which later sweeps continue
            w = nearest(multiplier)
            slope = [g.dot(row, w) + a for row, a in zip(hessian, linear, strict=True)]
            excess = g.total(quadric.monomials(dict(zip(members, w, strict=True))))
            multiplier = multiplier + excess / g.dot(slope, shrunk(multiplier, slope))
            multiplier = where(0, multiplier, multiplier, 0)
        new = [y - w for y, w in zip(point, nearest(multiplier), strict=True)]
        return [multiplier, *new], [b - a for a, b in zip(push, new, strict=True)], new


@dataclass(frozen=True, repr=False)
class Nearest(Projection):
    """A projection that knows its set, in the inputs `given`, and so has an exact adjoint."""

    control_set: ControlSet = field(compare=False)

    def pull_back(self, called: Node, seeds: Sequence[Node]) -> tuple[list[Any], list[Node]]:
        """By the optimality conditions, it is the w that minimises w'Mw / 2 - seeds'w along the faces that bind.

        M is the identity plus each ellipsoid's Hessian times its multiplier.
        """
        m, given, names = self.outputs, called.args[self.outputs :], g.variables("given", self.given)
        whole = self.control_set.substituted(dict(zip(names, given, strict=True)))
        own, sweep = whole.in_scales, self.control_set.in_scales.sweep(polishes=False)
        point = [value / scale for value, scale in zip(called.args, whole.scales, strict=False)]
        found = iter(g.call(_Inner(len(sweep), tuple(sweep)), [*point, *[ZERO] * (len(sweep) - m), *given]))
        u, z = ([next(found) for _ in range(m)] for _ in range(2))
        free = [where(0, g.apply("fabs", a - b), 0, 1) for a, b in zip(u, z, strict=True)]
        bends: dict[tuple[int, int], Node] = {}
        normals = []
        for quadric in own.quadrics:
            multiplier, *_ = [next(found) for _ in range(quadric.duals)]
            for i, j in itertools.product(quadric.members * quadric.curved, repeat=2):
                bends[i, j] = bends.get((i, j), ZERO) + multiplier * quadric.hessian(i, j) * (free[i] * free[j])
            normal = list(map(g.multiply, free, gradient(g.total(quadric.monomials(u)), u)))
            length = g.dot(normal, normal)
            scale = where(0, length if quadric.equality else length * multiplier, g.power(length, -0.5), 0)
            normals.append([scale * entry for entry in normal])
        seeded = [seed * scale * mask for seed, scale, mask in zip(seeds, whole.scales, free, strict=True)]
        adjoints = [w / scale for w, scale in zip(_along_faces(seeded, bends, normals), whole.scales, strict=True)]
        return [*adjoints, *[None] * len(given)], []


class _Inner(Projection):
    """An iteration within an adjoint."""

    def pull_back(self, called: Node, seeds: Sequence[Node]) -> tuple[list[Any], list[Node]]:
        return [None] * len(called.args), []


def _along_faces(vector: list[Node], bends: dict[tuple[int, int], Node], normals: list[list[Node]]) -> list[Node]:
    """By conjugate gradients on the faces' multipliers, which faces that repeat each other do not trouble."""
    m = len(vector)

    def solved(right: list[Node]) -> list[Node]:
        rows = [[bends.get((i, j), ZERO) + float(i == j) for j in range(m)] for i in range(m * bool(bends))]
        return _solve_definite(rows, right) if bends else right

    start, (*state, before, count, _) = solved(vector), g.variables("loop", 2 * m + 3)
    w, direction = state[:m], state[m:]
    residuals = [g.dot(normal, w) for normal in normals]
    square = g.dot(residuals, residuals)
    busy = where(_SETTLED**2 * len(normals) * g.dot(start, start), square, where(count, 4 * m, 1, 0), 0)
    kept = where(0, count, square / before, 0)
    direction = [g.dot(residuals, a) + kept * d for *a, d in zip(*normals, direction, strict=True)]
    step = solved(direction)
    length = where(0, busy, square / g.dot(direction, step), 0)
    sweep = [*(a - g.gated(length, b) for a, b in zip(w, step, strict=True)), *direction, square, count + 1, busy]

    inner = set(g.variables("loop", len(sweep)))
    for node in g.walk(sweep):
        if not inner.isdisjoint(node.args):
            inner.add(node)
    given = [n for n in g.walk(sweep, lambda n: n not in inner) if n not in inner and n.op != "const"]
    closed = g.substitute(sweep, dict(zip(given, g.variables("given", len(given)), strict=True)))
    return g.call(_Inner(m, tuple(closed)), [*start, *given])


def _size(values: Sequence[Node]) -> Node:
    return g.total(g.apply("fabs", value) for value in values)


def _solve_definite(rows: list[list[Node]], vector: list[Node]) -> list[Node]:
    """Gaussian elimination. Zeros drop out, so a diagonal matrix costs one division a row."""
    rows = [[*row, value] for row, value in zip(rows, vector, strict=True)]
    for i, pivot in enumerate(rows):
        for row in rows[i + 1 :]:
            if row[i] is not ZERO:
                factor = row[i] / pivot[i]
                row[i + 1 :] = [a - factor * b for a, b in zip(row[i + 1 :], pivot[i + 1 :], strict=True)]
    solution: list[Node] = []
    for i, row in reversed(list(enumerate(rows))):
        solution.insert(0, (row[-1] - g.dot(row[i + 1 : -1], solution)) / row[i])
    return solution

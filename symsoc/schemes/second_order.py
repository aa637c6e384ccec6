"""A derivative-free step of weak order 2, after Platen's (Kloeden and Platen, section 15.1).

Time is frozen at the middle of the step. That keeps order 2, and never evaluates a coefficient on a break. With
additive noise, or none, all the support points drop out and this is Heun's method.
"""

import math
from collections import defaultdict

from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node
from symsoc.schemes.scheme import DT, ROOT_DT, Control, Move, Scheme, noise_terms, normal
from symsoc.system.system import System

Entry = tuple[int, int]

# Order 2 needs each entry of σ at two points for each noise that moves it. Past these counts, the noise term is left
# at order 1, or a feedback in it is held: more steps are then cheaper than the support points.
_MOST_PAIRS = 256
_MOST_PAIRS_AN_ENTRY = 3
_MOST_POLICY_CALLS = 4


def step(system: System, control: Control, integrands: list[Node]) -> Move:
    x, count = system.x, len(system.x)
    u = control(x)
    first = system.at([*system.drift, *integrands], x, u)
    sigma = dict(zip(system.diffusion, system.at(list(system.diffusion.values()), x, u), strict=True))
    moved_by = _entries_moved_by_each_noise(sigma)
    if len(moved_by) > _MOST_POLICY_CALLS and system.control_scales_noise and _reads_states(system, control):
        return held_step(system, control, integrands)
    noise = noise_terms(system, sigma)
    drifted = [value + b * DT for value, b in zip(x, first, strict=False)]
    predicted = [value + w for value, w in zip(drifted, noise, strict=True)]
    second = system.at([*system.drift, *integrands], predicted, control(predicted))
    sums = [a + b for a, b in zip(first, second, strict=True)]

    affordable = sum(map(len, moved_by.values())) <= _MOST_PAIRS + _MOST_PAIRS_AN_ENTRY * len(sigma)
    extra = _noise_corrections(system, control, sigma, drifted, moved_by) if affordable else [[] for _ in x]
    moved = [g.total([x[i], sums[i] * (DT / 2), noise[i], *extra[i]]) for i in range(count)]
    return Move(moved, [value / 2 for value in sums[count:]], noise, order=2 if affordable else 1)


def _entries_moved_by_each_noise(sigma: dict[Entry, Node]) -> dict[int, list[Entry]]:
    noises_of = defaultdict(set)
    for i, j in sigma:
        noises_of[i].add(j)
    moved_by = defaultdict(list)
    movers: dict[Node, list[int]] = {}
    for entry, value in sigma.items():
        if value not in movers:
            movers[value] = sorted({j for i in g.inputs_of([value], "x") for j in noises_of[i]})
        for noise in movers[value]:
            moved_by[noise].append(entry)
    return moved_by


def _reads_states(system: System, control: Control) -> bool:
    """False for an open-loop control, and for one that is already held."""
    return bool(g.inputs_of(control(g.variables("elsewhere", len(system.x))), "elsewhere"))


def _noise_corrections(
    system: System, control: Control, sigma: dict[Entry, Node], drifted: list[Node], moved_by: dict[int, list[Entry]]
) -> list[list[Node]]:
    """For each state, the terms that stand for the double Itô integrals and for the drift of σ."""
    formulas = system.diffusion
    centre = dict(zip(formulas, system.at(list(formulas.values()), drifted, control(drifted)), strict=True))
    level = {entry: [(0.5, centre[entry]), (-0.5, value)] for entry, value in sigma.items()}
    terms: list[list[Node]] = [[] for _ in drifted]
    columns = defaultdict(list)
    for (i, j), value in sigma.items():
        columns[j].append((i, value))

    for r, entries in sorted(moved_by.items()):
        needed = [formulas[entry] for entry in entries]
        sides = []
        for side in (ROOT_DT, -ROOT_DT):
            point = list(drifted)
            for i, value in columns[r]:
                point[i] = point[i] + value * side
            sides.append(system.at(needed, point, control(point) if g.inputs_of(needed, "u") else system.u))
        for (i, j), up, down in zip(entries, *sides, strict=True):
            level[i, j] += [(0.25, up), (0.25, down), (-0.5, centre[i, j])]
            terms[i].append((up - down) * (ROOT_DT / 4) * _double_integral(r, j, system.noises))
    for (i, j), parts in level.items():
        terms[i].append(g.combine(parts) * ROOT_DT * normal(j))
    return terms


def _double_integral(r: int, j: int, noises: int) -> Node:
    """Twice ∫∫ dW_r dW_j / Δt, with the Lévy area replaced by a variable of the same variance."""
    if r == j:
        return normal(j) * normal(j) - 1
    area = (normal(r) * normal(noises + j) - normal(noises + r) * normal(j)) / math.sqrt(2)
    return normal(r) * normal(j) + area


SECOND_ORDER = Scheme("steps of weak order 2 with their exact adjoint", True, step)


def held_step(system: System, control: Control, integrands: list[Node]) -> Move:
    """The same step with the control read once, and held: order 1 for a feedback.

    Where a flexible policy scales the noise, an optimiser could bend it between the support points to cancel noise that
    it does not cancel in truth. A held control is a true control, so it offers no such false gain.
    """
    u = control(system.x)
    return step(system, lambda _: u, integrands)._replace(order=1)


HELD = Scheme("steps with the control held, and their exact adjoint", True, held_step)

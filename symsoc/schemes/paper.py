"""The single-sample scheme (3.33)-(3.35) of Archibald, Bao and Yong."""

from collections.abc import Callable

from symsoc.graph import nodes as g
from symsoc.graph.adjoint import gradient, pull_back
from symsoc.graph.nodes import Level, Node
from symsoc.schemes import euler
from symsoc.schemes.scheme import DT, DT_BEFORE, ROOT_DT, Backward, Scheme, normal
from symsoc.system.system import System

Entry = tuple[int, int]


def varying_entries(system: System) -> list[Entry]:
    """The entries of σ that depend on states or controls. Only their Z enters the equations."""
    return [entry for entry, value in system.diffusion.items() if value.level == Level.PATH]


def hamiltonian_slopes(system: System, y: list[Node], z: Callable[[Entry], Node]) -> tuple[list[Node], list[Node]]:
    """H_x and H_u."""
    seeds = [*zip(system.drift, y, strict=False), (system.running_cost, g.ONE)]
    seeds += [(system.diffusion[entry], z(entry)) for entry in varying_entries(system)]
    slopes = pull_back(seeds, [*system.x[: system.states], *system.u]).inputs
    return slopes[: system.states], slopes[system.states :]


def terminal_values(system: System) -> tuple[list[Node], Callable[[Entry], Node]]:
    """Y = h_x and, by (2.7), Z = h_xx σ."""
    x = system.x[: system.states]
    y = gradient(system.terminal_cost, x)
    rows: dict[int, list[tuple[int, Node]]] = {}

    def z(entry: Entry) -> Node:
        i, j = entry
        if i not in rows:
            used = sorted(g.inputs_of([y[i]], "x") & set(range(len(x))))
            rows[i] = list(zip(used, gradient(y[i], [x[r] for r in used]), strict=True))
        return g.total(h * system.diffusion[r, j] for r, h in rows[i] if (r, j) in system.diffusion)

    return y, z


def backward(system: System) -> Backward:
    """(3.34) and (3.35), shifted by half a step so that H_x and H_u are taken at the same point.

    Step n receives Y_n, and Y_n+1 for Z_n = Y_n+1 ξ_n / √Δt. So Z itself, with its d x k entries, is never stored.
    """
    d = system.states
    noisy = sorted({i for i, _ in varying_entries(system)})
    later = g.variables("later", d + len(noisy))
    y, y_next = later[:d], dict(zip(noisy, later[d:], strict=True))

    def carried(y: list[Node], h_x: list[Node]) -> list[Node]:
        return [*(value + slope * DT_BEFORE for value, slope in zip(y, h_x, strict=True)), *(y[i] for i in noisy)]

    h_x, h_u = hamiltonian_slopes(system, y, lambda entry: y_next[entry[0]] * (normal(entry[1]) / ROOT_DT))
    y_last, z_last = terminal_values(system)
    terminal = carried(y_last, hamiltonian_slopes(system, y_last, z_last)[0])
    return Backward(terminal, carried(y, h_x), [slope * DT for slope in h_u])


PAPER = Scheme("the single-sample scheme (3.33)-(3.35)", False, euler.step, backward)

"""The Euler-Maruyama step (3.33), with its exact adjoint."""

from symsoc.graph import nodes as g
from symsoc.graph.nodes import Node
from symsoc.schemes.scheme import DT, Control, Move, Scheme, noise_terms
from symsoc.system.system import System


def step(system: System, control: Control, integrands: list[Node]) -> Move:
    noise = noise_terms(system, system.diffusion)
    moved = [g.total([x, b * DT, w]) for x, b, w in zip(system.x, system.drift, noise, strict=True)]
    u = control(system.x)
    return Move(
        system.at(moved, system.x, u), system.at(integrands, system.x, u), system.at(noise, system.x, u), order=1
    )


EULER = Scheme("Euler steps with their exact adjoint", False, step)

"""The paper's grid scheme (3.21), and the gradient (3.24) that reads its Y and Z."""

from symsoc.control.mesh import interpolate
from symsoc.graph import nodes as g
from symsoc.graph.block import Block, Store, Tally, stores
from symsoc.graph.nodes import ZERO, Level, Node
from symsoc.schemes import euler
from symsoc.schemes.paper import hamiltonian_slopes, terminal_values
from symsoc.schemes.path import PathBuilder
from symsoc.schemes.scheme import DT, ROOT_DT, normal, retimed
from symsoc.system.system import System

LANES = 16


def field_width(system: System) -> int:
    """A mesh point holds Y, then Z row by row."""
    return system.states * (1 + system.noises)


def grid_blocks(builder: PathBuilder) -> dict[str, Block]:
    system, law = builder.system, builder.law
    d, k, x = system.states, system.noises, system.x
    entries = [(i, j) for i in range(d) for j in range(k)]

    field = interpolate("field", ZERO, field_width(system), x)
    h_x, h_u = hamiltonian_slopes(system, field[:d], lambda entry: field[d + entry[0] * k + entry[1]])
    slopes = [slope * DT for slope in system.at(h_u, x, builder.u)]

    # One sample of (3.21), from the mesh point `point` under its control `here`. The lanes are the samples.
    point, here = g.variables("point", d, Level.SHARED), g.variables("here", system.controls, Level.SHARED)
    arrival = g.substitute(euler.step(system, lambda _: here, []).x, dict(zip(x, point, strict=True)))
    later = retimed(system, system.at([*field[:d], *h_x], x, builder.u), "end")
    later = g.substitute(later, dict(zip(x, arrival, strict=True)))
    mass = g.variable("mass")
    sample: list[Node] = [(later[i] + later[d + i] * DT) * mass for i in range(d)]
    sample += [later[i] * mass * (normal(j) / ROOT_DT) for i, j in entries] if system.diffusion else []

    # When all the samples of a block arrive in one cell, its corners are read once rather than lane by lane.
    cells = [node for node in g.walk(sample) if node.data == "floor" and node.level == Level.PATH]
    shared = {cell: g.variable("cells", i * LANES, Level.SHARED) for i, cell in enumerate(cells)}

    y_last, z_last = terminal_values(system)
    move = euler.step(system, lambda _: builder.u, [system.running_cost, system.outside(terminal=False)])
    # An open-loop gradient is averaged along paths. A surface's is read at its points; paths only give the cost.
    tallies = [] if law.feedback else [Tally("gradient", ZERO, i, slope) for i, slope in enumerate(slopes)]
    return {
        "start": builder.start(),
        "forward": Block(
            [
                *stores("moved", move.x),
                Store("cost", 0, move.averages[0] * DT, add=True),
                *builder.trespass(move.averages[1]),
            ],
            tallies,
        ),
        "finish": Block([Store("cost", 0, system.terminal_cost, add=True)], builder.trespassers()),
        "edge": Block(stores("out", system.at([*y_last, *map(z_last, entries)], x, builder.u))),
        "locate": Block(stores("cells", cells)),
        "expect": Block(stores("out", sample, add=True)),
        "expect_in_cell": Block(stores("out", g.substitute(sample, shared), add=True)),
        "slope": Block(stores("out", slopes if law.feedback else [])),
    }

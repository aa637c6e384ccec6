"""The kernel of the paper's grid scheme: a sweep back over the mesh, and paths forward."""

from symsoc.codegen.spec import Field, KernelSpec
from symsoc.control.law import Law
from symsoc.kernels import fields
from symsoc.kernels.paths import on_path_loop
from symsoc.schemes.grid import LANES, field_width, grid_blocks
from symsoc.schemes.path import PathBuilder
from symsoc.system.system import System

_SWEEP = (
    Field("double*", "field", "Y and Z at each time and mesh point"),
    Field("long long", "field_stride"),
    Field("long long", "samples", "for each conditional expectation"),
    Field("double*", "masses", "the weight of each sample"),
    Field("double*", "nodes", "the samples' normals; or NULL to draw them"),
    Field("long long", "nodes_stride", "from one step's to the next"),
    Field("double*", "drawn", "room for each thread to draw them"),
    Field("long long", "first_step", "the sweep runs down to this step"),
    Field("long long", "last_step"),
)


def grid_spec(system: System, law: Law) -> KernelSpec:
    builder, struct = PathBuilder(system, law), fields.PATHS + fields.SOBOL + fields.DESCENT + fields.MESH + _SWEEP
    blocks = grid_blocks(builder)
    spec = on_path_loop(system, "grid/grid.pyx", "the grid scheme (3.21) and (3.24)", struct, blocks, LANES, True)
    spec.sizes |= {"FIELD_WIDTH": field_width(system), "CELLS": len(blocks["locate"].stores)}
    spec.settings["on_surface"], spec.projection = law.feedback, builder.projection()
    return spec

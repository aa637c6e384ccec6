"""The compiler's pipeline in one place: scheme and law → graphs → Cython → library."""

from collections.abc import Callable, Hashable
from functools import cached_property

from symsoc.codegen.kernel_source import KernelSource, write_kernel
from symsoc.codegen.spec import KernelSpec
from symsoc.compiling import library
from symsoc.control.law import Law
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.kernels.paths import path_spec
from symsoc.schemes.path import Purpose
from symsoc.schemes.scheme import Scheme
from symsoc.system.system import System


class Kernel:
    """Generated source that compiles on first use."""

    def __init__(self, source: KernelSource) -> None:
        self.source, self.program = source, library.Program(source.text, source.entries, source.uses_blas)
        self.columns = Evaluator(source.columns)
        self.table_inputs = {node.data[0] for node in g.walk(source.columns) if node.op == "input"}

    @cached_property
    def library(self) -> library.Library:
        return library.load(self.program)


def make_kernel(system: System, key: Hashable, spec: Callable[[], KernelSpec]) -> Kernel:
    return system.remember(key, lambda: Kernel(write_kernel(system, spec())))


def path_kernel(
    system: System, scheme: Scheme, law: Law, *, single: bool, descends: bool = False, purpose: Purpose = "gradient"
) -> Kernel:
    """`single`: one path at a time, with no lanes."""
    key = scheme, law.raw, law.holds_controls, single, descends, purpose
    return make_kernel(system, key, lambda: path_spec(system, scheme, law, single, descends, purpose))

"""The compiler's pipeline in one place: scheme and law → graphs → Cython → library."""

from collections.abc import Callable, Hashable
from functools import cached_property

from symsoc.codegen.kernel_source import KernelSource, write_kernel
from symsoc.compiling import library
from symsoc.control.law import Law
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.routines import Network
from symsoc.schemes.path import PathBuilder, PathGraphs, Purpose
from symsoc.schemes.scheme import Scheme
from symsoc.system.system import System


class Kernel:
    """Generated source that compiles on first use."""

    def __init__(self, source: KernelSource) -> None:
        self.source = source
        self.columns = Evaluator(source.columns)
        self.table_inputs = {node.data[0] for node in g.walk(source.columns) if node.op == "input"}

    @cached_property
    def library(self) -> library.Library:
        return library.load(self.source.text)


def make_kernel(system: System, key: Hashable, graphs: Callable[[], PathGraphs]) -> Kernel:
    return system.remember(key, lambda: Kernel(write_kernel(system, graphs())))


def path_kernel(
    system: System, scheme: Scheme, law: Law, *, single: bool, descends: bool = False, purpose: Purpose = "gradient"
) -> Kernel:
    """`single`: one path at a time, with no lanes."""

    def graphs() -> PathGraphs:
        lanes = 1 if single else _lanes(system, law)
        return PathBuilder(system, law, purpose).build(scheme, lanes, descends)

    return make_kernel(system, (scheme, law.raw, law.holds_controls, single, descends, purpose), graphs)


def _lanes(system: System, law: Law) -> int:
    """Enough for long vectors and efficient matrix products; few enough that a step stays in the cache."""
    if any(isinstance(node.data, Network) for node in g.walk(law.raw)):
        return 64
    return 32 if len(system.x) <= 200 else 16

"""The kernels that run paths forward and backward: to sample them, to record them, or to descend on them."""

from symsoc.codegen.spec import Field, KernelSpec
from symsoc.control.law import Law
from symsoc.graph import nodes as g
from symsoc.graph.block import Block
from symsoc.graph.factoring import MOST_CARRIED
from symsoc.graph.routines import Network
from symsoc.kernels import fields
from symsoc.schemes import baseline
from symsoc.schemes.path import PathBuilder, Purpose
from symsoc.schemes.scheme import Scheme
from symsoc.system.system import System

_FROM_MESH = Field("long long", "from_mesh", "whether `paths` paths start at each mesh point and time")
_DITHER = Field("double*", "dither", "the size of the noise that is added to each control")
_COST_EVERY = Field("long long", "cost_every", "a power of two: only one iteration in so many is priced")


def path_spec(system: System, scheme: Scheme, law: Law, single: bool, descends: bool, purpose: Purpose) -> KernelSpec:
    searches = purpose == "gradient" and not descends
    dithers = searches and law.feedback and not single and bool(g.inputs_of(system.kinks, "u"))
    lanes, builder = 1 if single else _lanes(system, law), PathBuilder(system, law, purpose, dithers)
    has_baseline = searches and baseline.is_worthwhile(system, law)
    blocks, order = builder.build(scheme, single, has_baseline)
    own: tuple[Field, ...]
    if purpose != "gradient":
        template, own = "sampling", fields.RECORDS
    elif not descends:
        template, own = "sampling", fields.SOBOL * (not single) + fields.BASELINE * has_baseline + (_DITHER,) * dithers
    elif single and law.plain:
        template, own = "single_sample", (*fields.DESCENT, _COST_EVERY)
    elif law.holds_controls and law.feedback:
        template, own = "mesh_descent", (*fields.DESCENT, *fields.MESH, _FROM_MESH)
    else:
        template, own = "descent", fields.DESCENT
    struct = fields.PATHS + fields.BACKWARD + fields.MEANS * bool(system.means) + own
    spec = on_path_loop(system, f"paths/{template}.pyx", scheme.name, struct, blocks, lanes, descends)
    spec.projection = builder.projection() if descends or law.plain else None
    spec.order, spec.at_middle = order, scheme.at_middle
    return spec


def on_path_loop(
    system: System, template: str, title: str, struct: tuple[Field, ...], blocks: dict[str, Block], lanes: int,
    descends: bool,
) -> KernelSpec:  # fmt: skip
    """With what the files of templates/paths/ need."""
    carried, adjoints = len(blocks["start"].stores), len(blocks.get("backward", Block()).stores)
    sizes = {"CARRIED": carried, "ADJOINTS": adjoints, "MEANS": len(system.means)}
    settings = {"in_registers": lanes == 1 and carried <= MOST_CARRIED, "on_step": _on_step}
    return KernelSpec(template, title, struct, blocks, ("sample", *["descend"] * descends), lanes, sizes, settings)


def _on_step(n: str) -> dict[str, str]:
    """Where the path loop finds each array's row for a step."""
    return {
        "noise": f"noise + {n} * NORMALS * LANES",
        "dither": "job.dither",
        "trespassers": "sums + job.sums_size - 1",
        "tape": "tape + CARRIED * LANES",
        "table": f"table + {n} * COLUMNS",
        "weights": f"weights + {n} * stride",
        "gradient": f"gradient + {n} * stride",
        "means": f"job.means + {n} * 2 * MEANS",
        "measures": f"gradient + job.weights_size + {n} * 2 * MEANS",
        **{name: f"job.{name} + {n} * job.{name}_stride" for name in ("baseline", "field")},
    }


def _lanes(system: System, law: Law) -> int:
    """Enough for long vectors and efficient matrix products; few enough that a step stays in the cache."""
    if any(isinstance(node.data, Network) for node in g.walk(law.raw)):
        return 64
    return 32 if len(system.x) <= 200 else 16

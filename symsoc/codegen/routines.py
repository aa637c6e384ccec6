"""The functions behind a graph's calls."""

from symsoc.codegen.scalar import input_name, scalar_body
from symsoc.codegen.templating import render
from symsoc.graph.nodes import Node
from symsoc.graph.routines import Network, NetworkAdjoint, Projection

PROJECTED_AT_ONCE = 32  # points


def activation_starts(network: Network) -> list[int]:
    """The row at which each layer's activations start. Each has a row of ones after it, for the biases."""
    return [sum(network.sizes[:i]) + i for i in range(len(network.sizes) + 1)]


def scratch_rows(call: Node) -> int:
    network = call.data.network if isinstance(call.data, NetworkAdjoint) else call.data
    if not isinstance(network, Network):
        return 0
    rows = activation_starts(network)[-1]
    return (rows + 1) // 2 if network.single else rows


def function_name(routine: object, called: dict[object, str]) -> str:
    kind = "nearest" if isinstance(routine, Projection) else "network"
    return called.setdefault(routine, f"{kind}_{len(called)}")


def lane_call(routine: object, blocks: list[str], called: dict[object, str]) -> list[str]:
    """`blocks` points at the call's own rows and, for an adjoint, at those of the call that it pulls back."""
    if isinstance(routine, Projection):
        return [f"{function_name(routine, called)}({blocks[0]}, LANES, LANES)"]
    if isinstance(routine, NetworkAdjoint):
        function_name(routine.network, called)
        return [f"network_backward({', '.join(blocks)}, weights, gradient, work, active)"]
    function_name(routine, called)
    return [f"network_forward({blocks[0]}, weights, work)"]


def definition(routine: object, name: str, c: bool = False) -> str:
    template = "export/{}.c" if c else "common/{}.pxi"
    if isinstance(routine, Network):
        return render(template.format("network"), name=name, network=routine, starts=activation_starts(routine))
    assert isinstance(routine, Projection)
    body = scalar_body(routine.sweep, "loop", input_name, lambda *_: "", c)
    return render(template.format("projection"), name=name, routine=routine, body=body, at_once=PROJECTED_AT_ONCE)

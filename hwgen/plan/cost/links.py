"""What the link kernels cost."""

from gradchain.hwgen.link_protocol import TAG_BITS
from gradchain.hwgen.plan.cost.memory import ram
from gradchain.hwgen.plan.netlist import Kernel, Resources

# A flit's last lane is its tag: its channel, and a count. See templates/include/link.h.
_TAG_LANE_BITS = 32
_COUNT_BITS = 7


def link_rams(kernel: Kernel) -> Resources:
    sizes, ports = kernel.sizes, {**kernel.inputs, **kernel.outputs}
    if kernel.template == "link/send":
        return ram(sizes["window"], ports["wire"].bits) + ram(sizes["window"], TAG_BITS)
    if kernel.template == "link/demux" and (depth := sum(sizes["regions"])):
        return ram(depth, ports["merged"].bits - _TAG_LANE_BITS) + ram(depth, _COUNT_BITS)
    return Resources()

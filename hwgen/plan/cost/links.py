"""What the link kernels cost."""

from gradchain.hwgen.plan.cost.logic import logic_luts
from gradchain.hwgen.plan.cost.memory import ram
from gradchain.hwgen.plan.netlist import Kernel, Resources

TAG_BITS = 14
COUNT_BITS = 7


def link_rams(kernel: Kernel) -> Resources:
    sizes, ports = kernel.sizes, {**kernel.inputs, **kernel.outputs}
    if kernel.template == "link/send":
        return ram(sizes["window"], ports["wire"].bits) + ram(sizes["window"], TAG_BITS)
    if kernel.template == "link/demux" and (depth := sum(sizes["regions"])):
        return ram(depth, ports["merged"].bits - 32) + ram(depth, COUNT_BITS)
    return Resources()


def link_cost(kernel: Kernel) -> Resources:
    return link_rams(kernel) + Resources(lut=logic_luts(kernel))

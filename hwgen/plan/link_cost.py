"""What the link kernels cost. The LUT counts are fitted to Yosys for 7-series parts."""

from gradchain.hwgen.plan.memory import ram
from gradchain.hwgen.plan.netlist import Kernel, Resources

TAG_BITS = 14
COUNT_BITS = 7


def link_cost(kernel: Kernel) -> Resources:
    sizes, ports = kernel.sizes, {**kernel.inputs, **kernel.outputs}
    match kernel.template:
        case "link/send":
            kept = ram(sizes["window"], ports["wire"].bits) + ram(sizes["window"], TAG_BITS)
            return kept + Resources(lut=3200)
        case "link/receive":
            return Resources(lut=3700)
        case "link/monitor":
            return Resources(lut=220)
        case "link/mux":
            return Resources(lut=len(sizes["regions"]) * (15 + ports["merged"].bits // 3))
        case "link/demux" if sizes["regions"]:
            depth = sum(sizes["regions"])
            buffer = ram(depth, ports["merged"].bits - 32) + ram(depth, COUNT_BITS)
            return buffer + Resources(lut=25 * len(sizes["regions"]))
        case "link/pack":
            return Resources(lut=15 + 2 * sizes["beats_per_flit"])
        case "link/unpack":
            return Resources(lut=10 + (sizes["beats_per_flit"] - 1) * ports["beats"].bits * 2 // 3)
        case "link/split":
            return Resources(lut=10 + ports["flits"].bits - 32)
        case _:
            return Resources(lut=10)

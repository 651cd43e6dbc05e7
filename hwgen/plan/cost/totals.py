"""Prices each kernel, from what its class says of it."""

from dataclasses import replace

from gradchain.hwgen.kernels.base import Kernel, KernelSpec
from gradchain.hwgen.kernels.stores import Mover
from gradchain.hwgen.plan.cost.memory import fifo, ram, ultra_ram
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.support.sizes import LUT_RAM_WORDS


def kernel_cost(kernel: Kernel) -> Resources:
    """Returns its cost, which includes the FIFOs of its outputs."""
    return storage_cost(kernel) + Resources(dsp=kernel.spec.dsps, lut=_logic_luts(kernel.spec))


def _logic_luts(spec: KernelSpec) -> int:
    weights = spec.lut_weights()
    return round(sum([weights[name] * amount for name, amount in spec.lut_terms().items()], weights["fixed"]))


def storage_cost(kernel: Kernel) -> Resources:
    """Returns the cost of its RAMs, and of the FIFOs of its outputs."""
    rams = (own for own in kernel.spec.rams if not own.in_registers)
    costs = [(ultra_ram if own.name in kernel.ultra else ram)(*own.size) for own in rams]
    for port, stream in kernel.outputs.items():
        # A FIFO also holds what is in the pipeline before it.
        if stream.depth > LUT_RAM_WORDS and (more := kernel.spec.more_stages.get(port)):
            stream = replace(stream, depth=stream.depth + more)
        costs.append(fifo(stream))
    return Resources.total(costs)


def dram_bytes(request: Request, kernel: Kernel) -> float:
    """Returns the bytes that a mover moves for each batch."""
    assert isinstance(kernel.spec, Mover)
    word = kernel.spec.written
    return kernel.spec.moved * word.bits / 8 * (1 if word.carries.per_batch else request.batch_size)

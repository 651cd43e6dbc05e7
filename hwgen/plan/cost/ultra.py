"""Moves a die's deepest RAMs and FIFOs to UltraRAM, until its block RAM suffices."""

from collections.abc import Iterator
from dataclasses import replace

from gradchain.hwgen.plan.cost.memory import fifo, ram, ultra_ram
from gradchain.hwgen.plan.cost.rams import declared_rams
from gradchain.hwgen.plan.netlist import Kernel, Resources

# An UltraRAM holds eight blocks' bits but has one block's ports. On the whole it stands in for this many.
_BLOCKS_PER_ULTRA = 5


def in_blocks(budget: Resources) -> Resources:
    """The budget with all its RAM counted as block RAM."""
    return replace(budget, bram=budget.bram + _BLOCKS_PER_ULTRA * budget.uram, uram=0)


def _choices(kernel: Kernel) -> Iterator[tuple[str, Resources, Resources]]:
    """Each RAM or output stream, with its cost in block RAM and in UltraRAM."""
    for name, size in declared_rams(kernel).items():
        yield name, ram(*size), ultra_ram(*size)
    for stream in kernel.outputs.values():
        yield stream.name, fifo(stream), fifo(replace(stream, ultra=True))


def use_ultra(kernels: list[Kernel], used: Resources, budget: Resources) -> list[Kernel]:
    if used.bram <= budget.bram or not budget.uram:
        return kernels
    choices = [(index, *choice) for index, kernel in enumerate(kernels) for choice in _choices(kernel)]
    kernels = list(kernels)
    for index, name, blocks, ultra in sorted(choices, key=lambda choice: -choice[2].bram / choice[3].uram):
        if used.bram > budget.bram and blocks.bram and used.uram + ultra.uram <= budget.uram:
            used += ultra - blocks
            kernel = kernels[index]
            outputs = {
                port: replace(s, ultra=s.ultra or s.name == name) for port, s in kernel.outputs.items()
            }
            kernels[index] = replace(kernel, outputs=outputs, ultra=kernel.ultra | {name})
    return kernels

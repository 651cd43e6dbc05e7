"""Moves a die's deepest RAMs and FIFOs to UltraRAM, until its block RAM suffices."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.plan.cost.memory import fifo, ram, ultra_ram
from gradchain.hwgen.plan.resources import Resources

# An UltraRAM holds eight blocks' bits but has one block's ports. On the whole it stands in for this many.
_BLOCKS_PER_ULTRA = 5


def in_blocks(budget: Resources) -> Resources:
    """Returns the budget with all its RAM counted as block RAM."""
    return replace(budget, bram=budget.bram + _BLOCKS_PER_ULTRA * budget.uram, uram=0)


class _Choice(NamedTuple):
    """Pairs a RAM or an output stream with its cost in block RAM and in UltraRAM."""

    kernel: int
    name: str
    blocks: Resources
    ultra: Resources


def _choices(kernels: list[Kernel]) -> Iterator[_Choice]:
    for index, kernel in enumerate(kernels):
        # A link's buffers stay in block RAM.
        for own in () if kernel.spec.traits.is_link else kernel.spec.rams:
            if not own.in_registers:
                yield _Choice(index, own.name, ram(*own.size), ultra_ram(*own.size))
        for stream in kernel.outputs.values():
            yield _Choice(index, stream.name, fifo(stream), fifo(replace(stream, ultra=True)))


def _moved(kernel: Kernel, name: str) -> Kernel:
    outputs = {
        port: replace(own, ultra=own.ultra or own.name == name) for port, own in kernel.outputs.items()
    }
    return replace(kernel, outputs=outputs, ultra=kernel.ultra | {name})


def use_ultra(kernels: list[Kernel], used: Resources, budget: Resources) -> list[Kernel]:
    """Those that free the most blocks for each UltraRAM go first."""
    if used.bram <= budget.bram or not budget.uram:
        return kernels
    choices = sorted(_choices(kernels), key=lambda choice: -choice.blocks.bram / choice.ultra.uram)
    kernels = list(kernels)
    for index, name, blocks, ultra in choices:
        if used.bram > budget.bram and blocks.bram and used.uram + ultra.uram <= budget.uram:
            used += ultra - blocks
            kernels[index] = _moved(kernels[index], name)
    return kernels

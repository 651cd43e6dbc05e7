"""Finds RAM on other boards for the stores that their own cannot hold."""

from dataclasses import replace

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.routing import Copy
from gradchain.hwgen.plan.circuit import Circuit
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.stages import Pace

_LEAST_LOAN = 16  # blocks: each part of a FIFO brings a link channel with it
_BLOCK_WORDS = 512


def lend(circuit: Circuit, pace: Pace, free: list[float]) -> None:
    """`free` is the block RAM left on each die. What finds no room stays where it is, over the budget."""
    request, free = pace.request, list(free)
    borrowers = [kernel for kernel in circuit.kernels if kernel.lent]
    circuit.kernels = [kernel for kernel in circuit.kernels if not kernel.lent]
    # The busiest get the nearest.
    for kernel in sorted(borrowers, key=lambda k: -(k.cycles * request.batch_size + k.batch_cycles)):
        home = kernel.board * pace.dies + kernel.die
        for site in sorted(range(len(free)), key=lambda site: abs(site - home)):
            board, die = divmod(site, pace.dies)
            if (blocks := kernel_cost(kernel).bram) <= free[site]:
                free[site] -= blocks
                kernel = replace(kernel, board=board, die=die)
                break
            if isinstance(kernel.spec, Copy) and free[site] >= _LEAST_LOAN:
                part, kernel = _split(kernel, (free[site] - 1) / blocks, site)
                free[site] -= kernel_cost(part).bram
                circuit.kernels.append(replace(part, board=board, die=die))
        circuit.kernels.append(kernel)


def _split(relay: Kernel, share: float, site: int) -> tuple[Kernel, Kernel]:
    """Two FIFOs in a row make one."""
    whole = relay.outputs["out"]
    depth = max((int(whole.depth * share) // _BLOCK_WORDS - 1) * _BLOCK_WORDS, 1)
    part = replace(whole, name=f"{relay.name}_part_{site}", depth=depth)
    rest = replace(relay, inputs={"in": part}, outputs={"out": replace(whole, depth=whole.depth - depth)})
    return replace(relay, name=part.name, outputs={"out": part}), rest

"""Builds pieces of work into a netlist, and finds what each site then holds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.plan.builders.assembly import Piece, assemble
from gradchain.hwgen.plan.builders.wiring import Netlist, wire
from gradchain.hwgen.plan.cost.ultra import use_ultra
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.lending import lend
from gradchain.hwgen.plan.search.pricing import paced_cost
from gradchain.hwgen.plan.stages import Pace


class Built(NamedTuple):
    netlist: Netlist  # with its UltraRAM chosen
    totals: list[Resources]  # of each site
    overheads: list[Resources]  # what of that no piece had priced: links, merges and control

    def fits(self, pace: Pace) -> bool:
        die = pace.request.die_budget(pace.dies)
        return all(total.fits(die) for total in self.totals)

    def by_board(self, dies: int, boards: int) -> tuple[Resources, ...]:
        return tuple(
            Resources.total(self.totals[board * dies : (board + 1) * dies]) for board in range(boards)
        )


def build(pace: Pace, pieces: Sequence[Piece], used: Sequence[Resources], blocks: Sequence[float]) -> Built:
    """For each site, `used` is the price of its pieces, and `blocks` the RAM that they and loans may fill."""
    circuit = assemble(pace, pieces)
    lend(circuit, pace, [most - cost.bram for most, cost in zip(blocks, used, strict=True)])
    netlist, die = wire(circuit, pace), pace.request.die_budget(pace.dies)
    by_site: dict[int, list[Kernel]] = defaultdict(list)
    for kernel in netlist.kernels:
        by_site[kernel.board * pace.dies + kernel.die].append(kernel)
    totals, overheads, settled = [], [], dict[str, Kernel]()
    for site, priced in enumerate(used):
        costs = [paced_cost(pace, kernel) for kernel in by_site[site]]
        total = Resources.total(costs)
        lent = sum(cost.bram for cost, kernel in zip(costs, by_site[site], strict=True) if kernel.lent)
        overheads.append(replace(total - priced - Resources(bram=lent), lent=0))
        kernels = use_ultra(by_site[site], total, die)
        if kernels is not by_site[site]:
            total = Resources.total(paced_cost(pace, kernel) for kernel in kernels)
        totals.append(total)
        settled |= {kernel.name: kernel for kernel in kernels}
    return Built(replace(netlist, kernels=tuple(settled[k.name] for k in netlist.kernels)), totals, overheads)

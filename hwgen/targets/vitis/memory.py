"""Shares a card's few memory ports among its many stores, and gives each port its banks."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, combinations, pairwise

from gradchain.hwgen.boards import Board
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.support.sizes import ceil_div, power_of_two

# Vitis can attach this many kernel ports to the whole of an HBM, and to each bank of DDR.
MAX_PORTS = {"HBM": 32, "DDR": 15}
_NARROWEST_WORD = 32


@dataclass(frozen=True)
class Group:
    """A group is the stores of one die whose words are equally wide. One port serves them in turn."""

    die: int
    bits: int
    movers: tuple[Kernel, ...]
    load: float  # The port is predicted to be busy in this share of its cycles.

    @property
    def bases(self) -> tuple[int, ...]:
        """Returns each store's first word, and then the end of the last store."""
        return (0, *accumulate(mover.dram.words for mover in self.movers if mover.dram))

    @property
    def bytes(self) -> int:
        return self.bases[-1] * self.bits // 8


def slr_of(board: Board, die: int) -> int:
    """The plan's die 0 has the links, so it is the SLR with the network ports. The nearest follow."""
    return sorted(range(board.dies), key=lambda slr: abs(slr - board.network_die))[die]


def bank_bytes(board: Board) -> int:
    return int(board.dram_gib * 2**30) // board.banks


def host_bank(board: Board) -> str:
    return f"{board.memory}[{_controller(board, 0)}]"


def group_movers(request: Request, period: int, movers: Sequence[Kernel], *, taken: int) -> list[Group]:
    """Each store has a port of its own while there are enough. The host has `taken` some."""
    board, by_controller = request.board, defaultdict(list)
    for mover in movers:
        bits = power_of_two(max(mover.inputs["written"].bits, _NARROWEST_WORD))
        load = (mover.cycles + mover.batch_cycles / request.batch_size) / period
        by_controller[_controller(board, mover.die)].append(Group(mover.die, bits, (mover,), load))
    for controller, groups in by_controller.items():
        while len(groups) > MAX_PORTS[board.memory] - taken * (controller == _controller(board, 0)):
            pairs = [(a, b) for a, b in combinations(groups, 2) if (a.die, a.bits) == (b.die, b.bits)]
            if not pairs:
                break  # The rules will refuse the design.
            a, b = min(pairs, key=lambda pair: pair[0].load + pair[1].load)
            groups[:] = [group for group in groups if group is not a and group is not b]
            groups.append(Group(a.die, a.bits, a.movers + b.movers, a.load + b.load))
    return [group for groups in by_controller.values() for group in groups]


def banks_of(board: Board, groups: Sequence[Group]) -> list[str]:
    """In HBM, the host has bank 0, and each port has banks to itself if there are enough."""
    if board.memory == "DDR" or not groups:
        return [f"DDR[{_controller(board, group.die)}]" for group in groups]
    ends = [*accumulate((ceil_div(group.bytes, bank_bytes(board)) for group in groups), initial=1)]
    spans = pairwise(ends) if ends[-1] <= board.banks else [(1, board.banks)] * len(groups)
    return [f"HBM[{first}]" if end == first + 1 else f"HBM[{first}:{end - 1}]" for first, end in spans]


def _controller(board: Board, die: int) -> int:
    return slr_of(board, die) % board.banks if board.memory == "DDR" else 0

"""The way that a replica's gradient sums take to the host, and the totals back. See docs/replicas.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from gradchain.hwgen.commands import SUMS, TOTALS
from gradchain.hwgen.graph import Node
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.kernels.streams import private, sum_type
from gradchain.hwgen.plan.netlist import Kernel, Stream
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.sizes import ceil_div

EXCHANGED = "exchanged"  # the tensor of every stream on that way
EXPORT = "kernels/export_sums"
_NARROW_LANES, _WIDE_LANES, _LANE_BITS = 8, 16, 32


class Load(NamedTuple):
    """What one slice exchanges."""

    patient: bool  # its layer's lag is longer than the convolutions'
    words: int


class Stretch(NamedTuple):
    """Rounds in which the same slices take turns."""

    rounds: int
    turns: int
    own_turns: int
    first: int  # the port that takes the first turn
    finishing: Load  # of the slices that end with it


def word_bits(request: Request) -> int:
    """Wide enough for the host's port, if a link can carry that."""
    narrow = request.board.host_gbps * 1e9 <= _NARROW_LANES * _LANE_BITS * request.hertz
    return (_NARROW_LANES if narrow else _WIDE_LANES) * _LANE_BITS


def _words(name: str, count: int, lanes: int) -> Stream:
    return signal(name, "uint32_t", lanes, private(EXCHANGED, count, lanes, per_batch=True))


def exchanged(
    circuit: Circuit, request: Request, name: str, node: Node, sums: Stream, bits: int
) -> tuple[Stream, int]:
    """The sums of all replicas together, and their width."""
    bits += (request.replicas - 1).bit_length()
    wide, lanes = bits > _LANE_BITS, word_bits(request) // _LANE_BITS
    slots = lanes // 2 if wide else lanes  # sums in a word
    moves = sums.beats * ceil_div(sums.lanes, slots)
    count = ceil_div(sums.beats * sums.lanes, slots)
    leaving, returning = (_words(f"{name}_{way}", count, lanes) for way in ("export", "totals"))
    totals = signal(f"{name}_import", sum_type(bits), sums.lanes, sums.content)
    circuit.add(
        leaving.name,
        EXPORT,
        {"sums": sums},
        {"words": leaving},
        steps=moves,
        wide=wide,
        moves=moves,
        layer=node.name,
        patient=request.lag_of(node) > request.lag,
        returning=returning,
    )
    circuit.add(
        totals.name,
        "import_sums",
        {"words": returning},
        {"sums": totals},
        steps=moves,
        wide=wide,
        moves=moves,
    )
    return totals, bits


def load_of(export: Kernel) -> Load:
    return Load(export.sizes["patient"], export.outputs["words"].beats)


def stretches(own: Sequence[Load], further: Sequence[Load] = ()) -> Iterator[Stretch]:
    """Patient slices start when the others have finished."""
    for patient in (False, True):
        near, far = ([load.words for load in loads if load.patient == patient] for loads in (own, further))
        first = sum(load.patient < patient for load in own)
        for start, end in pairwise([0, *sorted({*near, *far})]):
            own_turns, far_turns = (sum(words >= end for words in each) for each in (near, far))
            yield Stretch(end - start, own_turns + far_turns, own_turns, first, Load(patient, end))


def exchange_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    """For the first board, and each with sums: one kernel that gathers them, and one that deals them out."""
    exports = sorted(
        (k for k in kernels if k.template == EXPORT), key=lambda k: (load_of(k).patient, -load_of(k).words)
    )
    if not exports:
        return []
    made: list[Kernel] = []
    further: list[Load] = []
    for board in sorted({0, *(kernel.board for kernel in exports)}, reverse=True):
        local = [kernel for kernel in exports if kernel.board == board]
        own = list(map(load_of, local))
        gathered = {f"from_{kernel.name}": kernel.outputs["words"] for kernel in local}
        dealt = {f"to_{kernel.name}": kernel.sizes["returning"] for kernel in local}
        if made:
            next_gather, next_deal = made[:2]
            gathered["further"], dealt["further"] = next_gather.outputs["merged"], next_deal.inputs["merged"]
        sizes = {"stretches": tuple(stretches(own, further))}
        words = sum(load.words for load in own + further)
        sums = _words(f"board{board}_{SUMS}" if board else SUMS, words, exports[0].outputs["words"].lanes)
        totals = replace(sums, name=f"board{board}_{TOTALS}" if board else TOTALS)
        made[:0] = (
            Kernel(f"board{board}_{role}", "kernels/turns", board, inputs, outputs, sizes, batch_cycles=words)
            for role, inputs, outputs in (
                ("gather", gathered, {"merged": sums}),
                ("deal", {"merged": totals}, dealt),
            )
        )
        further += own
    return made

"""Builds the way of a replica's gradient sums to the host, and the totals back. See docs/replicas.md."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.base import Kernel, place
from gradchain.hwgen.kernels.exchange import ExportSums, ImportSums, Load, Stretch, Turns
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.builders.streams import private, sum_type
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.protocol.commands import SUMS, TOTALS
from gradchain.hwgen.support.sizes import ceil_div

EXCHANGED = "exchanged"  # the tensor of every stream on that way
_NARROW_LANES, _WIDE_LANES, _LANE_BITS = 8, 16, 32


def word_bits(request: Request) -> int:
    """Makes a word wide enough for the host's port, if a link can carry that."""
    narrow = request.board.host_gbps * 1e9 <= _NARROW_LANES * _LANE_BITS * request.hertz
    return (_NARROW_LANES if narrow else _WIDE_LANES) * _LANE_BITS


def _words(name: str, count: int, lanes: int) -> Stream:
    return signal(name, "uint32_t", lanes, private(EXCHANGED, count, lanes, per_batch=True))


def exchanged(
    circuit: Circuit, request: Request, name: str, node: Node, sums: Stream, bits: int
) -> tuple[Stream, int]:
    """Returns the sums of all replicas together, and their width."""
    bits += (request.replicas - 1).bit_length()
    wide, lanes = bits > _LANE_BITS, word_bits(request) // _LANE_BITS
    slots = lanes // 2 if wide else lanes  # sums in a word
    count = ceil_div(sums.beats * sums.lanes, slots)
    leaving, returning = (_words(f"{name}_{way}", count, lanes) for way in ("export", "totals"))
    totals = signal(f"{name}_import", sum_type(bits), sums.lanes, sums.content)
    load = Load(request.lag_of(node) > request.lag, count)
    circuit.add(leaving.name, ExportSums(sums, leaving, wide, load, returning))
    circuit.add(totals.name, ImportSums(totals, returning, wide))
    return totals, bits


def exports_among(kernels: Sequence[Kernel]) -> list[tuple[Kernel, ExportSums]]:
    return [(kernel, kernel.spec) for kernel in kernels if isinstance(kernel.spec, ExportSums)]


def stretches(own: Sequence[Load], further: Sequence[Load] = ()) -> Iterator[Stretch]:
    """Patient slices start when the others have finished."""
    for patient in (False, True):
        near, far = ([load.words for load in loads if load.patient == patient] for loads in (own, further))
        first = sum(load.patient < patient for load in own)
        for start, end in pairwise([0, *sorted({*near, *far})]):
            own_turns, far_turns = (sum(words >= end for words in each) for each in (near, far))
            yield Stretch(end - start, own_turns + far_turns, own_turns, first, Load(patient, end))


def exchange_kernels(kernels: Sequence[Kernel]) -> list[Kernel]:
    """Gives the first board, and each with sums, one kernel that gathers them and one that deals them out."""
    exports = sorted(exports_among(kernels), key=lambda pair: (pair[1].load.patient, -pair[1].load.words))
    if not exports:
        return []
    made: list[Kernel] = []
    further: list[Load] = []
    for board in sorted({0, *(kernel.board for kernel, _ in exports)}, reverse=True):
        local = {kernel.name: export for kernel, export in exports if kernel.board == board}
        own = [export.load for export in local.values()]
        gathered = {f"from_{name}": export.words for name, export in local.items()}
        dealt = {f"to_{name}": export.returning for name, export in local.items()}
        inward, outward = (made[0].outputs["merged"], made[1].inputs["merged"]) if made else (None, None)
        order = tuple(stretches(own, further))
        words = sum(load.words for load in own + further)
        sums = _words(f"board{board}_{SUMS}" if board else SUMS, words, exports[0][1].words.lanes)
        totals = replace(sums, name=f"board{board}_{TOTALS}" if board else TOTALS)
        made[:0] = (
            place(f"board{board}_gather", Turns(True, gathered, inward, sums, order), board),
            place(f"board{board}_deal", Turns(False, dealt, outward, totals, order), board),
        )
        further += own
    return made

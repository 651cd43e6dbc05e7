"""Builds kernels that keep what a tile's own RAM cannot: on another board, or in DRAM."""

from dataclasses import replace

from gradchain.hwgen.kernels.base import Stored
from gradchain.hwgen.kernels.routing import Copy
from gradchain.hwgen.kernels.stores import DRAM_LATENCY, Banks, LentRam, Memory, Mover, Queue
from gradchain.hwgen.kernels.stream import Stream, lane_bits
from gradchain.hwgen.plan.builders.regrouping import deepen, regroup
from gradchain.hwgen.plan.builders.streams import amended, flat
from gradchain.hwgen.plan.circuit import DEPTH, Circuit, signal
from gradchain.hwgen.plan.storage import Place
from gradchain.hwgen.support.sizes import MAX_LINK_BITS, ceil_div, power_of_two

# Two of the shortest fit a FIFO in LUT RAM.
_BURSTS = (24, 64)
# Block RAM has bytes of nine bits, which only a wide word fills.
_NARROWEST_WORD = {"dram": 64, "neighbour": 256}
_LOCAL_BITS = 2**20  # a smaller FIFO is not worth a store of its own
_REQUEST_LANES = 3  # as in templates/stores/requests.j2
_MOVER_LOAD = 0.5  # words are as narrow and bursts as short as keeps a mover this idle


def memory_word(bits_per_cycle: float, place: Place) -> tuple[int, int]:
    """Returns the bits in a word and the words in a burst, for a store with this much traffic."""
    for burst in _BURSTS:
        bits = power_of_two(
            max(bits_per_cycle * (1 + DRAM_LATENCY / burst) / _MOVER_LOAD, _NARROWEST_WORD[place])
        )
        if bits <= MAX_LINK_BITS:
            return bits, burst
    return MAX_LINK_BITS, _BURSTS[-1]


def place_for(bits: int, overflow: Place) -> Place:
    """Says where a FIFO of so many bits goes."""
    return overflow if bits > _LOCAL_BITS else "local"


def hold(
    circuit: Circuit,
    name: str,
    source: Stream,
    place: Place,
    stores: Stored,
    *,
    record: int,
    records: int,
    cycles: float,
) -> Stream:
    """Adds a FIFO for `records` runs of `record` beats. The source's beats come in as little as `cycles`.

    No beat waits for a later record than its own.
    """
    if place == "local":
        return deepen(circuit, name, source, record * records)
    content = source.carries
    bits, burst = memory_word(2 * source.beats * source.bits / cycles, place)
    runs = flat(content, source.beats // record, record * source.lanes)
    words = regroup(circuit, f"{name}_words", source.holding(runs), bits // lane_bits(source.type))
    kept = signal(name, words.type, words.lanes, runs if words.lanes != source.lanes else content)
    if place == "neighbour":
        kept = replace(kept, depth=max(words.words * records, DEPTH))
        circuit.add(name, Copy(words, {"out": kept}), stores)
    else:
        bursts = ceil_div(words.words, burst)
        size, requests = (bursts * records * burst, burst), runs.positions * bursts
        memory = _memory(circuit, name, words, place, stores, size, words.beats, requests, requests)
        circuit.add(name, Queue(words, kept, memory))
    return regroup(circuit, f"{name}_beats", kept, source.lanes, content=content)


def weight_banks(
    circuit: Circuit,
    name: str,
    words: Stream,
    place: Place,
    *,
    backward: bool,
    rows: tuple[int, int],
    burst: int,
    rounds: int,
    pieces: tuple[int, int],
    passes: int,
) -> Stream:
    """Replays a bank for each of a batch's passes, a group's pieces together.

    The bank arrives in `rounds`, each with a piece for every group. `pieces` is the words in one, and in
    the last group's. `rows` is the rows in a sample, and in a pass.
    """
    piece, last_piece = pieces
    groups = (words.beats // rounds - last_piece) // piece + 1
    replayed = amended(
        words, tensor=f"{name}.blocks", form="blocks", positions=passes * words.carries.positions
    )
    blocks = signal(name, words.type, words.lanes, replayed)
    reads, writes = passes * ceil_div(words.beats, burst), rounds * groups * ceil_div(piece, burst)
    size = (2 * words.beats, burst)
    memory = _memory(circuit, name, blocks, place, "weights", size, words.beats, reads, writes)
    circuit.add(name, Banks(words, blocks, memory, backward, rows, rounds, groups, piece, last_piece))
    return blocks


def _memory(
    circuit: Circuit,
    name: str,
    model: Stream,
    place: Place,
    stores: Stored,
    size: tuple[int, int],
    words: int,
    reads: int,
    writes: int,
) -> Memory:
    """Adds a memory that gives back the stream `model`. `size` is its words, and those of a burst.

    For each sample or batch of `model` it takes `words` in so many `writes`, and serves so many `reads`.
    """
    asked = flat(model.carries, reads + writes, _REQUEST_LANES)
    requests = signal(f"{name}_requests", "uint32_t", _REQUEST_LANES, asked)
    written, fetched = (
        signal(
            f"{name}_{port}", model.type, model.lanes, flat(model.carries, beats, model.lanes), 2 * size[1]
        )
        for port, beats in (("written", words), ("fetched", model.beats))
    )
    memory = (Mover if place == "dram" else LentRam)(requests, written, fetched, *size, reads)
    circuit.add(f"{name}_{'mover' if place == 'dram' else 'ram'}", memory, stores)
    return memory

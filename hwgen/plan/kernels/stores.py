"""Kernels that keep what a tile's own RAM cannot: on another board, or in DRAM."""

from dataclasses import replace

from gradchain.hwgen.manifest import Dram, Endpoint
from gradchain.hwgen.plan.circuit import DEPTH, Circuit, signal
from gradchain.hwgen.plan.kernels.regrouping import deepen, regroup
from gradchain.hwgen.plan.kernels.streams import amended, private
from gradchain.hwgen.plan.netlist import Stream, lane_bits
from gradchain.hwgen.plan.storage import Place
from gradchain.hwgen.sizes import MAX_LINK_BITS, ceil_div, power_of_two

# A mover serves requests in order, so each read is charged the cycles from its request to its first word.
# Writes are posted: nothing but a later read waits for them to land.
DRAM_LATENCY = 40
WRITE_CYCLES = 2
# Two of the shortest fit a FIFO in LUT RAM.
_BURSTS = (24, 64)
# Block RAM has bytes of nine bits, which only a wide word fills.
_NARROWEST_WORD = {"dram": 64, "neighbour": 256}
_LOCAL_BITS = 2**20  # a smaller FIFO is not worth a store of its own
_REQUEST_LANES = 3  # as in templates/stores/requests.j2
_MOVER_LOAD = 0.5  # words are as narrow and bursts as short as keeps a mover this idle


def memory_word(bits_per_cycle: float, place: Place) -> tuple[int, int]:
    """(bits in a word, words in a burst) for a store with this much traffic."""
    for burst in _BURSTS:
        bits = power_of_two(
            max(bits_per_cycle * (1 + DRAM_LATENCY / burst) / _MOVER_LOAD, _NARROWEST_WORD[place])
        )
        if bits <= MAX_LINK_BITS:
            return bits, burst
    return MAX_LINK_BITS, _BURSTS[-1]


def place_for(bits: int, overflow: Place) -> Place:
    """Where a FIFO of so many bits goes."""
    return overflow if bits > _LOCAL_BITS else "local"


def hold(
    circuit: Circuit, name: str, source: Stream, place: Place, *, record: int, records: int, cycles: float
) -> Stream:
    """A FIFO for `records` runs of `record` beats. The source's beats come in as little as `cycles`.

    No beat waits for a later record than its own.
    """
    if place == "local":
        return deepen(circuit, name, source, record * records)
    content = source.carries
    bits, burst = memory_word(2 * source.beats * source.bits / cycles, place)
    flat = private(content.tensor, source.beats // record, record * source.lanes, per_batch=content.per_batch)
    words = regroup(circuit, f"{name}_words", source.holding(flat), bits // lane_bits(source.type))
    kept = signal(name, words.type, words.lanes, flat if words.lanes != source.lanes else content)
    if place == "neighbour":
        kept = replace(kept, depth=max(words.words * records, DEPTH))
        circuit.add(name, "fork", {"in": words}, {"out": kept}, steps=words.beats, lent=True)
    else:
        bursts = ceil_div(words.words, burst)
        size, requests = Dram(words=bursts * records * burst, burst=burst), flat.positions * bursts
        inputs, outputs = _memory(circuit, name, words, place, size, 2 * words.beats, requests, requests)
        circuit.add(
            name,
            "stores/queue",
            {"in": words, **inputs},
            {"out": kept, **outputs},
            steps=words.beats + requests,
            burst=burst,
            slots=bursts * records,
            record=words.words,
        )
    return regroup(circuit, f"{name}_beats", kept, source.lanes, content=content)


def weight_banks(
    circuit: Circuit,
    name: str,
    words: Stream,
    place: Place,
    endpoint: Endpoint,
    *,
    burst: int,
    rounds: int,
    pieces: tuple[int, int],
    passes: int,
) -> Stream:
    """Replays a bank for each of a batch's passes, a group's pieces together.

    The bank arrives in `rounds`, each with a piece for every group. `pieces` is the words in one, and in
    the last group's.
    """
    piece, last_piece = pieces
    groups = (words.beats // rounds - last_piece) // piece + 1
    replayed = amended(words, tensor=f"{name}.blocks", positions=passes * words.carries.positions)
    blocks = signal(name, words.type, words.lanes, replayed)
    reads, writes = passes * ceil_div(words.beats, burst), rounds * groups * ceil_div(piece, burst)
    size = Dram(words=2 * words.beats, burst=burst)
    inputs, outputs = _memory(circuit, name, blocks, place, size, blocks.beats + words.beats, reads, writes)
    circuit.add(
        name,
        "stores/banks",
        {"in": words, **inputs},
        {"out": blocks, **outputs},
        steps=blocks.beats,
        endpoint=endpoint,
        burst=burst,
        rounds=rounds,
        groups=groups,
        piece=piece,
        last_piece=last_piece,
    )
    return blocks


def _memory(
    circuit: Circuit, name: str, model: Stream, place: Place, size: Dram, words: int, reads: int, writes: int
) -> tuple[dict[str, Stream], dict[str, Stream]]:
    """Adds a memory that gives back the stream `model`, and gives its controller's inputs and outputs.

    For each sample or batch of `model` it moves `words` both ways, in so many `reads` and `writes`.
    """
    tensor, per_batch = model.carries.tensor, model.carries.per_batch
    requests = signal(
        f"{name}_requests",
        "uint32_t",
        _REQUEST_LANES,
        private(tensor, reads + writes, _REQUEST_LANES, per_batch=per_batch),
    )
    written, fetched = (
        signal(f"{name}_{port}", model.type, model.lanes, content, 2 * size.burst)
        for port, content in (
            ("written", private(tensor, words - model.beats, model.lanes, per_batch=per_batch)),
            ("fetched", private(tensor, model.beats, model.lanes, per_batch=per_batch)),
        )
    )
    ports = ({"requests": requests, "written": written}, {"fetched": fetched})
    if place == "dram":
        steps = words + reads * DRAM_LATENCY + writes * WRITE_CYCLES
        circuit.add(f"{name}_mover", "stores/mover", *ports, steps=steps, dram=size, moved=words)
    else:
        circuit.add(
            f"{name}_ram", "stores/ram", *ports, steps=words + reads + writes, lent=True, words=size.words
        )
    return {"from_memory": fetched}, {"requests": requests, "to_memory": written}

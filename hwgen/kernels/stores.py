"""Defines the kernels of stores: memories, their controllers, and what reorders the words around them."""

from collections.abc import Iterable, Sequence
from typing import Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms, no_terms, paced_by
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.kernels.tiles import Tile
from gradchain.hwgen.manifest import Dram, Endpoint, Traits
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div

# A mover serves requests in order, so each read is charged the cycles from its request to its first word.
# Writes are posted: nothing but a later read waits for them to land.
DRAM_LATENCY = 40
WRITE_CYCLES = 2


def _passes(samples: int, to: Recipient) -> tuple[int, int]:
    """Counts the passes over so many samples, as a low lane and a high one."""
    assert to.endpoint.passes
    rows, pass_rows = to.endpoint.passes
    return divmod(ceil_div(samples * rows, pass_rows), 2**16)[::-1]


class BanksCommand(Command):
    swap: int
    passes_low: int
    passes_high: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(run.swap, *_passes(run.samples, to)) for run in cls.runs(header, to.node)]


class AccumulateCommand(Command):
    passes_low: int
    passes_high: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(*_passes(header.count, to))]


class Memory(KernelSpec):
    """Serves a controller's requests for bursts."""

    dsps, endpoint = 0, None
    requests: Stream
    written: Stream
    fetched: Stream
    words: int
    burst: int
    reads: int  # So many of the requests read.

    def ports(self) -> Ports:
        return {"requests": self.requests, "written": self.written}, {"fetched": self.fetched}

    @property
    def moved(self) -> int:
        """Counts the words that go in and out, for each sample or batch."""
        return self.written.beats + self.fetched.beats


class Mover(Memory):
    template = "stores/mover"
    rams = ()

    def cycles(self) -> Cycles:
        waiting = self.reads * DRAM_LATENCY + (self.requests.beats - self.reads) * WRITE_CYCLES
        return paced_by(self.requests, self.moved + waiting)

    def lut_terms(self) -> Terms:
        return {"word_bits": self.written.bits}

    def lut_weights(self) -> Terms:
        """Returns assumed weights, which include its port of the vendor's interconnect."""
        return {"fixed": 1200, "word_bits": 2}

    @property
    def traits(self) -> Traits:
        return Traits(transport="memory", dram=Dram(words=self.words, burst=self.burst))


class LentRam(Memory):
    template = "stores/ram"
    lut_row, traits = "untile", Traits(transport="memory")
    lut_terms = no_terms

    def cycles(self) -> Cycles:
        return paced_by(self.requests, self.moved + self.requests.beats)

    @property
    def rams(self) -> Sequence[Ram]:
        return (Ram("memory", self.written.type, (self.words, self.written.lanes)),)


class _Controller(KernelSpec):
    rams, dsps = (), 0
    lut_terms = no_terms
    source: Stream
    result: Stream
    driven: Memory

    def ports(self) -> Ports:
        outputs = {"out": self.result, "requests": self.driven.requests, "to_memory": self.driven.written}
        return {"in": self.source, "from_memory": self.driven.fetched}, outputs


class Queue(_Controller):
    template = "stores/queue"
    endpoint, traits = None, Traits(transport="queue")

    def cycles(self) -> Cycles:
        return paced_by(self.source, self.source.beats + self.driven.reads)

    def sizes(self) -> Sizes:
        burst, record = self.driven.burst, self.source.words
        slots = self.driven.words // burst
        return {"slots": slots, "bursts": ceil_div(record, burst), "last_burst": (record - 1) % burst + 1}


class Banks(_Controller):
    template = "stores/banks"
    backward: bool
    passes: tuple[int, int]  # the rows in a sample and in a pass
    rounds: int
    groups: int
    piece: int
    last_piece: int

    def cycles(self) -> Cycles:
        return 0, self.result.beats

    @property
    def endpoint(self) -> Endpoint:
        return BanksCommand.endpoint(backward=self.backward, passes=self.passes)


class Accumulate(KernelSpec):
    template = "kernels/accumulate"
    rams, dsps = (), 0
    totals: Stream
    fetched: Stream
    stored: Stream
    sums: Stream
    passes: tuple[int, int]  # the rows in a sample and in a pass
    sum_bits: int

    def ports(self) -> Ports:
        return {"totals": self.totals, "fetched": self.fetched}, {"stored": self.stored, "sums": self.sums}

    def cycles(self) -> Cycles:
        return 0, self.totals.beats

    @property
    def endpoint(self) -> Endpoint:
        return AccumulateCommand.endpoint(backward=True, passes=self.passes)

    def lut_terms(self) -> Terms:
        return {"sum_bits": self.sums.lanes * self.sum_bits}

    def sizes(self) -> Sizes:
        return {"sum_bytes": self.fetched.lanes // self.totals.lanes}


class _Reorder(KernelSpec):
    """Takes a new bank of weights in one order and sends it in another, through a RAM of two halves."""

    dsps, endpoint = 0, None
    source: Stream
    result: Stream
    tile: Tile
    groups: int  # of TM outputs
    words: int  # of the inputs
    beats: int  # that hold one input's outputs
    inputs_count: int

    def ports(self) -> Ports:
        return {"in": self.source}, {"out": self.result}

    def cycles(self) -> Cycles:
        return 0, max(self.source.beats, self.result.beats)

    def sizes(self) -> Sizes:
        (m, _, k), lanes = self.tile, self.source.lanes
        return {"parts": m // lanes, "squares": k // lanes, "padded_outputs": self.groups * m}


class Transpose(_Reorder):
    template = "kernels/transpose"

    @property
    def rams(self) -> Sequence[Ram]:
        lanes = self.source.lanes
        shape = (2 * self.tile.k // lanes * self.beats, lanes, lanes)
        return (Ram("halves", self.source.type, shape, banked=2),)

    def lut_terms(self) -> Terms:
        return {"square_bits": self.source.bits * self.source.lanes}


class Untile(_Reorder):
    template = "kernels/untile"
    lut_terms = no_terms

    @property
    def rams(self) -> Sequence[Ram]:
        (m, n, _), lanes = self.tile, self.source.lanes
        return (Ram("halves", self.source.type, (2 * n * self.groups * m // lanes, lanes)),)

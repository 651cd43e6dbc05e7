"""Defines the kernels that move values without changing them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from typing import Self

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms, input_bits, paced_by
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.stream import Stream, lane_bits
from gradchain.hwgen.manifest import Span, Traits
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div, signed_bits


class Regroup(KernelSpec):
    """Takes `channels` of the source, in beats that start at the channel `origin`."""

    template = "kernels/regroup"
    rams, dsps, endpoint = (), 0, None
    source: Stream
    result: Stream
    channels: Span
    origin: int

    def ports(self) -> Ports:
        return {"in": self.source}, {"out": self.result}

    def _alignment(self) -> tuple[int, int]:
        """Returns the first word's offset from the first wanted beat, and the grain of every offset."""
        given, lanes = self.source.carries.origin, self.source.lanes
        offset = self.origin - given - (self.channels[0] - given) // lanes * lanes
        return offset, math.gcd(lanes, self.result.lanes, offset)

    def cycles(self) -> Cycles:
        source, lanes = self.source, self.result.lanes
        words = ceil_div(self.channels[1] - self.origin, lanes)
        splits = _splits(source.lanes, lanes, self._alignment()[0], words)
        return paced_by(source, source.carries.positions * (source.words + splits))

    def lut_terms(self) -> Terms:
        source, result, (_, grain) = self.source, self.result, self._alignment()
        return {
            "shifter_bits": _shifter_lanes(source.lanes, result.lanes, grain) * lane_bits(source.type),
            "held_bits": source.bits * (source.lanes > grain),
            "built_bits": result.bits * (result.lanes > grain),
        }

    def sizes(self) -> Sizes:
        (first, end), (offset, grain) = self.channels, self._alignment()
        source, lanes = self.source, self.result.lanes
        return {
            "first_beat": (first - source.carries.origin) // source.lanes,
            "last_beat": (end - 1 - source.carries.origin) // source.lanes,
            "words": ceil_div(end - self.origin, lanes),
            "first_lane": first - self.origin,
            "last_lane": (end - 1 - self.origin) % lanes,
            "pads_end": (end - self.origin) % lanes != 0,
            "grain": grain,
            "first_offset": offset // grain,
            "offset_bits": signed_bits(max(source.lanes, lanes) // grain),
        }


def _splits(beat_lanes: int, word_lanes: int, offset: int, words: int) -> int:
    """Counts the words after the first that start inside a beat. Each takes a step, as each beat does."""
    common = math.gcd(beat_lanes, word_lanes)
    if offset % common:
        return words - 1
    # Word w starts a beat if offset + w * word_lanes is a multiple of beat_lanes: once in each cycle.
    cycle = beat_lanes // common
    aligned = -offset // common * pow(word_lanes // common, -1, cycle) % cycle
    return words - 1 - len(range(aligned or cycle, words, cycle))


@cache
def _shifter_lanes(source: int, result: int, grain: int) -> int:
    """Each level of a logarithmic shifter holds the lanes that the later, shorter moves may still need."""
    shortest = grain & -grain
    levels = range(shortest.bit_length() - 1, (source - 1).bit_length())
    return sum(min(source, result + (1 << level) - shortest) for level in levels)


class Merge(KernelSpec):
    template = "kernels/merge"
    rams, dsps, endpoint = (), 0, None
    lut_terms = input_bits
    parts: Sequence[Stream]
    whole: Stream
    spans: Sequence[Span]  # Each part gives these beats.

    def ports(self) -> Ports:
        return {f"slice_{index}": part for index, part in enumerate(self.parts)}, {"out": self.whole}

    def cycles(self) -> Cycles:
        return paced_by(self.whole, self.whole.beats)


class Copy(KernelSpec):
    """Repeats a stream for each of its readers. With one reader, it only adds a FIFO."""

    template = "kernels/fork"
    rams, dsps, endpoint = (), 0, None
    lut_row, traits = "dispatch", Traits(transport="fork")
    source: Stream
    copies: Mapping[str, Stream]  # by port

    def ports(self) -> Ports:
        return {"in": self.source}, self.copies

    def cycles(self) -> Cycles:
        # Flits and commands carry no tensor, and whatever sends them is slower.
        return paced_by(self.source, self.source.beats) if self.source.content else (0, 0)

    def lut_terms(self) -> Terms:
        return {"outputs": len(self.copies)}


class StashCommand(Command):
    count: int
    training: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        return [cls(header.count, header.training)]


class Stash(KernelSpec):
    template = "kernels/stash"
    rams, dsps, endpoint, traits = (), 0, StashCommand.endpoint(), Traits(transport="stash")
    source: Stream
    kept: Stream
    samples: int

    def ports(self) -> Ports:
        return {"in": self.source}, {"out": self.kept}

    def cycles(self) -> Cycles:
        return self.source.beats, 0

    def lut_terms(self) -> Terms:
        return {}

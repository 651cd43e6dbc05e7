"""Defines the kernels that take a replica's sums to the host, and the totals back. See docs/replicas.md."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, input_bits
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Traits
from gradchain.hwgen.support.sizes import ceil_div


class Load(NamedTuple):
    """Holds what one slice exchanges."""

    patient: bool  # Its layer's lag is longer than the convolutions'.
    words: int


class Stretch(NamedTuple):
    """Rounds in which the same slices take turns."""

    rounds: int
    turns: int
    own_turns: int
    first: int  # This port takes the first turn.
    finishing: Load  # of the slices that end with it


class _Packed(KernelSpec):
    rams, dsps, endpoint = (), 0, None
    lut_terms = input_bits
    sums: Stream
    words: Stream
    wide: bool  # Each sum takes two lanes of a word.

    def cycles(self) -> Cycles:
        return 0, self.sums.beats * ceil_div(self.sums.lanes, self.words.lanes // (1 + self.wide))

    def sizes(self) -> Sizes:
        return {"pairs": self.words.lanes // 2, "moves": self.cycles()[1]}


class ExportSums(_Packed):
    template = "kernels/export_sums"
    lut_row, traits = "merge", Traits(transport="export")
    load: Load
    returning: Stream  # The totals come back by this.

    def ports(self) -> Ports:
        return {"sums": self.sums}, {"words": self.words}


class ImportSums(_Packed):
    template = "kernels/import_sums"
    lut_row = "collect"

    def ports(self) -> Ports:
        return {"words": self.words}, {"sums": self.sums}


class Turns(KernelSpec):
    """Gathers its parts into one stream, or deals that stream out to them."""

    template = "kernels/turns"
    rams, dsps, endpoint, lut_row = (), 0, None, "collect"
    lut_terms = input_bits
    gathers: bool
    parts: Mapping[str, Stream]  # by port
    further: Stream | None  # It holds the parts of the boards further on.
    merged: Stream
    stretches: Sequence[Stretch]

    def ports(self) -> Ports:
        parts, merged = {**self.parts, "further": self.further}, {"merged": self.merged}
        return (parts, merged) if self.gathers else (merged, parts)

    def cycles(self) -> Cycles:
        return 0, self.merged.beats

"""Says what is asked of the links, and what is built for it."""

from dataclasses import dataclass

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.stream import Stream


@dataclass(frozen=True)
class Route:
    """Every beat written to `source` comes out of each sink. Sinks are on other boards, one on each."""

    name: str  # Its kernels and their streams are named after this.
    source: Stream
    sinks: tuple[Stream, ...]
    beats_per_sample: float
    burst_factor: float = 1  # how many times its mean rate it must be able to run at, if it comes in bursts


@dataclass(frozen=True)
class Wire:
    """Describes one direction of a cable, between two top-level ports."""

    name: str
    source: Stream
    sink: Stream
    words_per_sample: float  # of a loaded link, with trailers, credits and envelopes

    @property
    def word_bits(self) -> int:
        return self.source.bits


@dataclass(frozen=True)
class Links:
    kernels: tuple[Kernel, ...]
    wires: tuple[Wire, ...]
    from_host: tuple[Stream, ...]  # ports of the first board; none if there are no wires
    to_host: tuple[Stream, ...]

"""Describes the signals that join modules: a stream's, and those between a mover and its DRAM."""

from dataclasses import dataclass

from gradchain.hwgen.manifest import Manifest, Stream
from gradchain.hwgen.support.sizes import power_of_two

PAGE_BYTES = 4096  # no AXI4 burst may cross from one page to the next


@dataclass(frozen=True)
class Bus:
    """A bus is a stream's signals: `<name>_tdata`, `_tvalid` and `_tready`, with lane 0 in the low bits."""

    stream: Stream
    is_input: bool  # it enters its board from the host or from a wire

    @property
    def name(self) -> str:
        return self.stream.name

    @property
    def bits(self) -> int:
        return self.stream.bits

    @property
    def inside(self) -> str:
        """Names the signals that kernels use. An input has no kernel to hold its FIFO, so its board does."""
        return f"{self.name}_queued" if self.is_input else self.name


@dataclass(frozen=True)
class DramPort:
    """This is an AXI4 master, `<name>_awaddr` and so on, with `<name>_base` and `<name>_failed`."""

    name: str
    word: Stream
    words: int

    @property
    def bits(self) -> int:
        """Returns the width of its data, which is a word padded to a width that AXI4 has."""
        return power_of_two(max(self.word.bits, 8))

    @property
    def bytes(self) -> int:
        return self.words * self.bits // 8


def dram_ports(manifest: Manifest) -> dict[str, DramPort]:
    """Returns each mover's port under the mover's name."""
    streams = manifest.streams_by_name()
    return {
        kernel.name: DramPort(kernel.name, streams[kernel.inputs["written"]], kernel.dram.words)
        for kernel in manifest.kernels
        if kernel.dram
    }

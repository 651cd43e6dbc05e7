"""Holds what the project, the host and the emulator agree on: names of files and kernels, and the cabling."""

from dataclasses import dataclass

from gradchain.hwgen.manifest import Manifest, Stream
from gradchain.hwgen.support.errors import InputError

IDENTIFY, HALT = "gradchain_identify", "gradchain_halt"
# An io channel moves 256 bits, so the halves of a wire's word travel side by side on two of the four.
_TO_EARLIER_BOARD, _TO_LATER_BOARD = (0, 1), (2, 3)


@dataclass(frozen=True)
class WireEnd:
    """This kernel joins a stream to io channels. No autorun kernel may do that, so the host starts it."""

    kernel: str
    stream: Stream
    sends: bool
    ports: tuple[int, int]

    @property
    def channels(self) -> tuple[str, ...]:
        """Returns the io channels, as the 520N's board package names them."""
        return tuple(f"kernel_{'output' if self.sends else 'input'}_ch{port}" for port in self.ports)


def wire_ends(manifest: Manifest) -> list[tuple[WireEnd, WireEnd]]:
    """Returns, for each wire, the end that sends and the end that receives."""
    streams = manifest.streams_by_name()
    ends = []
    for wire in manifest.wires:
        source, sink = streams[wire.source], streams[wire.sink]
        near, far = _TO_LATER_BOARD, _TO_EARLIER_BOARD
        if source.board > sink.board:
            near, far = far, near
        ends.append(
            (WireEnd(f"{wire.name}_out", source, True, near), WireEnd(f"{wire.name}_in", sink, False, far))
        )
    used = [(end.stream.board, end.channels) for pair in ends for end in pair]
    if len(set(used)) < len(used):
        raise InputError(
            "The target intel has cables for a board's two neighbours only. Use --target verilog."
        )
    return ends


def ends_on(manifest: Manifest, board: int) -> list[WireEnd]:
    return [end for pair in wire_ends(manifest) for end in pair if end.stream.board == board]


def board_numbers(manifest: Manifest) -> list[int]:
    return sorted({kernel.board for kernel in manifest.kernels})


def source_file(board: int) -> str:
    return f"board{board}/board{board}.cl"


def bitstream_file(board: str) -> str:
    return f"{board}/{board}.aocx"

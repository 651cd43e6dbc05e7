"""Reads and writes the files through which words enter and leave the harness."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from gradchain.host.device.streams import Beats
from gradchain.hwgen.manifest import Stream
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.support.sizes import ceil_div

Bytes = NDArray[np.uint8]  # a row for each beat, low byte first

NEVER = 2**32 - 1  # as the cycle in which a beat was taken


@dataclass(frozen=True)
class Log:
    """Holds each beat that a stream offered. Only the last may have been left waiting."""

    data: Bytes
    offered: NDArray[np.uint32]  # cycles
    taken: NDArray[np.uint32]

    @property
    def blocked(self) -> bool:
        return bool(len(self.taken) and self.taken[-1] == NEVER)

    @property
    def moved(self) -> int:
        return len(self.taken) - self.blocked

    @property
    def last_move(self) -> int:
        """Returns the cycle, or 0 if no beat moved."""
        return int(self.taken[self.moved - 1]) if self.moved else 0


def to_bytes(beats: Beats, stream: Stream) -> Bytes:
    """Pads them to whole 32-bit words."""
    if stream.type == "bool":
        packed = np.packbits(beats.astype(np.uint8), axis=1, bitorder="little")
    else:
        packed = np.ascontiguousarray(beats, _lane_type(stream)).view(np.uint8)
    return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 4)))


def from_bytes(data: Bytes, stream: Stream) -> Integers:
    if stream.type == "bool":
        lanes = np.unpackbits(data, axis=1, bitorder="little")
    else:
        lanes = np.ascontiguousarray(data).view(_lane_type(stream))
    return lanes[:, : stream.lanes].astype(np.int64)


def write_feed(path: Path, beats: Beats, stream: Stream) -> None:
    path.write_bytes(to_bytes(beats, stream)[:, ::-1].tobytes())  # $fread takes the high byte first


def read_log(path: Path, stream: Stream) -> Log:
    """Reads it as stream_log.sv wrote it."""
    size = ceil_div(stream.bits, 32) * 4
    records = np.fromfile(path, [("data", np.uint8, (size,)), ("offered", "<u4"), ("taken", "<u4")])
    return Log(records["data"], records["offered"], records["taken"])


def _lane_type(stream: Stream) -> np.dtype[np.integer]:
    return stream.dtype.newbyteorder("<")

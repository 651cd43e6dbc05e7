"""Makes the streams between link kernels."""

from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import LaneType

_DEPTH = 16  # beats. The deep buffers are inside `demux` and `send`


def link_fifo(name: str, board: int, lanes: int, lane_type: LaneType = "uint32_t") -> Stream:
    return Stream(name, board, lane_type, lanes, _DEPTH)

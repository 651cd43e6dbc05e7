"""Writes a link's CRC-32 as a table of XORs."""

import zlib

from gradchain.hwgen.protocol.links import WORD


def _taps() -> tuple[tuple[int, ...], ...]:
    size, zeros = 4 * WORD, zlib.crc32(bytes(4 * WORD))
    flips = [zlib.crc32((1 << bit).to_bytes(size, "little")) ^ zeros for bit in range(32 * WORD)]
    return tuple(
        tuple(sum((flips[32 * lane + i] >> b & 1) << i for i in range(32)) for b in range(32))
        for lane in range(WORD)
    )


CRC_TAPS = _taps()  # for each lane of a word and each bit of the CRC, the lane's bits that flip it

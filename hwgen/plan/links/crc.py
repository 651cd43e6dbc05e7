"""A link's CRC-32 as a table of XORs, for words of 32-bit lanes."""

import zlib


def crc_taps(lanes: int) -> tuple[tuple[int, ...], ...]:
    """For each lane of a word and each bit of the CRC, the lane's bits that flip it."""
    size, zeros = 4 * lanes, zlib.crc32(bytes(4 * lanes))
    flips = [zlib.crc32((1 << bit).to_bytes(size, "little")) ^ zeros for bit in range(32 * lanes)]
    return tuple(
        tuple(sum((flips[32 * lane + i] >> b & 1) << i for i in range(32)) for b in range(32))
        for lane in range(lanes)
    )

"""What the streams between kernels carry."""

from functools import lru_cache

from gradchain.hwgen.manifest import Content, LaneType, Span
from gradchain.hwgen.plan.netlist import Stream, signed_type


def sum_type(bits: int) -> LaneType:
    """Sums travel in lanes of at least 32 bits, which is what C computes in."""
    return signed_type(max(bits, 32))


def amended(stream: Stream, **changes: object) -> Content:
    """What the stream carries, but for these fields."""
    return stream.carries.model_copy(update=changes)


@lru_cache(maxsize=4096)
def private(tensor: str, positions: int, channels: int, *, per_batch: bool) -> Content:
    """Values in an order of their kernels' own, which the manifest does not describe."""
    return Content(
        tensor=tensor,
        channels=(0, channels),
        origin=0,
        positions=positions,
        per_batch=per_batch,
        private=True,
    )


def channel_bank(parameter: str, channels: Span) -> Content:
    """Of a parameter with one value for each channel."""
    return Content(
        tensor=f"{parameter}.bank", channels=channels, origin=channels[0], positions=1, per_batch=True
    )

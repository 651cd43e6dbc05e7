"""Says what the streams between kernels carry."""

from functools import lru_cache

from gradchain.hwgen.kernels.stream import Stream, signed_type
from gradchain.hwgen.manifest import Content, LaneType, Span, WeightForm


def sum_type(bits: int) -> LaneType:
    """Sums travel in lanes of at least 32 bits, which is what C computes in."""
    return signed_type(max(bits, 32))


def amended(stream: Stream, **changes: object) -> Content:
    """Returns what the stream carries, but for these fields."""
    return stream.carries.model_copy(update=changes)


@lru_cache(maxsize=4096)
def private(
    tensor: str, positions: int, channels: int, *, per_batch: bool, form: WeightForm | None = None
) -> Content:
    """Describes values in an order of their kernels' own, which the manifest leaves out."""
    return Content(
        tensor=tensor,
        channels=(0, channels),
        origin=0,
        positions=positions,
        per_batch=per_batch,
        private=True,
        form=form,
    )


def flat(content: Content, positions: int, channels: int) -> Content:
    """Describes the same tensor in such an order."""
    return private(content.tensor, positions, channels, per_batch=content.per_batch, form=content.form)


def channel_bank(parameter: str, channels: Span, form: WeightForm | None = None) -> Content:
    """Describes the bank of a parameter that has one value for each channel."""
    tensor = f"{parameter}.bank"
    return Content(
        tensor=tensor, channels=channels, origin=channels[0], positions=1, per_batch=True, form=form
    )

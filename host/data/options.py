"""Says how the user wants the data prepared."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal, get_args

import numpy as np

from gradchain.host.data.samples import Normalisation
from gradchain.hwgen.support.errors import InputError

Resize = Literal["crop", "stretch"]
# The bits of the pixels that training took. Where a run does not say, it took the top byte of any image.
Bits = Literal[8, 16] | None
# One number, one for each channel, or the same as text with commas.
PerChannel = float | Sequence[float] | str


@dataclass(frozen=True, kw_only=True)
class DataOptions:
    """docs/data.md says what each means."""

    holdout: float | None = None
    shuffle: bool = True
    crop: int = 0
    flip: bool = False
    resize: Resize | None = None
    mean: PerChannel | None = None
    std: PerChannel | None = None
    label_column: str | None = None
    standardise: bool = False

    def __post_init__(self) -> None:
        if self.holdout is not None:
            if not isinstance(self.holdout, Real) or not 0 <= self.holdout < 1:
                raise InputError(f"holdout is {self.holdout!r}. Give a share of 0 or more and under 1.")
            object.__setattr__(self, "holdout", float(self.holdout))
        if not isinstance(self.crop, Integral) or isinstance(self.crop, bool) or self.crop < 0:
            raise InputError(f"crop is {self.crop!r}. Give the most pixels that an image may move by, as 4.")
        if self.resize not in (None, *get_args(Resize)):
            raise InputError(f"resize is {self.resize!r}. Choose crop or stretch.")
        if (self.mean is None) != (self.std is None):
            raise InputError("Only one of mean and std is given. Give both, or neither.")
        for name, kind in (("crop", int), ("shuffle", bool), ("flip", bool), ("standardise", bool)):
            object.__setattr__(self, name, kind(getattr(self, name)))
        for name in ("mean", "std"):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, _numbers(name, value))

    def normalisation(self, channels: int, bits: Bits) -> Normalisation | None:
        """Returns the given one in the data's own units: of pixels with that many bits, or of floats."""
        if self.mean is None or self.std is None:
            return None
        scaled, white = [], 2**bits - 1 if bits else 1
        for name, given in (("mean", self.mean), ("std", self.std)):
            values = _numbers(name, given)
            if len(values) not in (1, channels):
                raise InputError(
                    f"{name} has {len(values)} values, but the network's input has {channels} channel(s). "
                    "Give one value, or one for each channel."
                )
            if bits and max(values) > 1:
                raise InputError(
                    f"{name} holds {max(values):g}, but it applies to pixels scaled to 0 to 1, "
                    f"as in torchvision's Normalize. Divide it by {white:,}."
                )
            scaled.append(tuple(v * white for v in values) * (channels // len(values)))
        return Normalisation(*scaled)


def _numbers(name: str, given: PerChannel) -> tuple[float, ...]:
    try:
        values = np.asarray(given.split(",") if isinstance(given, str) else given, float).ravel().tolist()
    except (TypeError, ValueError):
        values = []
    if not values or not all(math.isfinite(value) and (value > 0 or name == "mean") for value in values):
        kind = "number" if name == "mean" else "positive number"
        raise InputError(f"{name} is {given!r}. Give one {kind}, or one for each channel, as 0.5,0.4,0.3.")
    return tuple(values)

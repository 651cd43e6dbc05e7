"""Defines the streams between kernels."""

from dataclasses import dataclass, field
from functools import cache
from typing import TypeVar, dataclass_transform

import numpy as np

from gradchain.hwgen.manifest import Content, LaneType, Span
from gradchain.hwgen.protocol.beats import beat_count
from gradchain.hwgen.support.sizes import ceil_div

_T = TypeVar("_T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value(kind: type[_T]) -> type[_T]:
    """Makes a dataclass that only mypy keeps frozen. A search makes millions, and frozen ones are slow."""
    return dataclass(unsafe_hash=True)(kind)


@cache
def lane_bits(lane_type: LaneType) -> int:
    return 1 if lane_type == "bool" else 8 * np.dtype(lane_type.removesuffix("_t")).itemsize


def signed_type(bits: int) -> LaneType:
    return "int8_t" if bits <= 8 else "int16_t" if bits <= 16 else "int32_t" if bits <= 32 else "int64_t"


def product_type(bits: int) -> LaneType:
    """Returns the type in which a tile adds up the products of operands of so many bits."""
    return signed_type(4 * bits)


def length(span: Span) -> int:
    return span[1] - span[0]


@value
class Stream:
    """This is a FIFO with one writer and one reader on one board, or a port of that board's top level."""

    name: str
    board: int
    type: LaneType
    lanes: int
    depth: int
    content: Content | None = None
    ultra: bool = False

    def holding(self, content: Content) -> "Stream":
        return Stream(self.name, self.board, self.type, self.lanes, self.depth, content, self.ultra)

    @property
    def bits(self) -> int:
        return self.lanes * lane_bits(self.type)

    @property
    def carries(self) -> Content:
        assert self.content, f"{self.name} carries no tensor"
        return self.content

    @property
    def channel_count(self) -> int:
        return length(self.carries.channels)

    @property
    def words(self) -> int:
        """Counts the beats for each position of its tensor."""
        content = self.carries
        return ceil_div(content.channels[1] - content.origin, self.lanes)

    @property
    def beats(self) -> int:
        """Counts the beats in a sample, or in a batch if that is how often its tensor comes."""
        return beat_count(self.carries, self.lanes)

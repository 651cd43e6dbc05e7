"""SiLU, GELU, tanh and the other curves that treat each value by itself. One kernel serves them all."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Node, Shape, Simple
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Exponents, Rounding, Saved
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Command, Recipient
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.layers.pointwise import functions
from gradchain.hwgen.layers.pointwise.functions import FRACTION_BITS, FUNCTIONS, SEGMENTS, Table, Tables
from gradchain.hwgen.manifest import Endpoint
from gradchain.hwgen.numbers import largest, operand_bits
from gradchain.hwgen.protocol.batch import Header, Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums, products
from gradchain.hwgen.reference.arrays import beside, exact_type, integers
from gradchain.hwgen.support.sizes import signed_bits
from gradchain.hwgen.support.wording import layer_title

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder

_LONGEST_SHIFT = 32  # It leaves nothing of any input's position.


@LAYERS.register
@dataclass(frozen=True)
class Pointwise(Simple):
    function: str  # It is a key of FUNCTIONS.
    alpha: float = 1.0  # Only ELU has one.
    kind: Literal["pointwise"] = "pointwise"

    @property
    def title(self) -> str:
        known = isinstance(self.function, str) and FUNCTIONS.get(self.function)
        return layer_title(self.name, known.title) if known else super().title

    @property
    def tables(self) -> Tables:
        return functions.tables(self.function, self.alpha)

    def check(self) -> None:
        if not isinstance(self.function, str) or self.function not in FUNCTIONS:
            raise self.refusal(f"function is {self.function!r}. Give one of {', '.join(FUNCTIONS)}.")
        if self.function != "elu" and self.alpha != 1:
            raise self.refusal(f"alpha is {self.alpha!r}, but only elu has one. Leave it out.")
        check_ranges(self, alpha=(0, 16))

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=True)

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        exponent = given.operands[0]
        return exponent - functions.FACTOR_BITS if given.backward else self.tables.exponent(exponent)

    def saved(self, node: Node) -> Saved:
        return Saved(inputs=True)

    def _bound(self, bits: int, *, backward: bool) -> int:
        """Returns the largest sum that operands of so many bits can give."""
        tables = self.tables
        if backward:
            return tables.backward.largest * largest(bits)
        return tables.forward.largest * (largest(bits) if tables.has_gains else 1)

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        x, bits = inputs[0], operand_bits(batch.precision)
        sums, slopes = _at_every_input(self, batch.input_exponent(node), bits)
        forward, backward = (self._bound(bits, backward=way) for way in (False, True))
        results = beside(x, sums, exact_type(x, forward))

        def look_up(table: Array, samples: slice) -> Array:
            return table.take(integers(x[samples] + batch.top))

        def way_back(errors: Array) -> Sums:
            table = beside(errors, slopes)
            return products(errors, lambda at: look_up(table, at), backward)

        return Sums(lambda at, _: look_up(results, at), forward), way_back

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        values = FUNCTIONS[self.function].values(inputs[0].astype(np.float64), self.alpha)
        return values.astype(inputs[0].dtype)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        from torch.nn import functional

        return FUNCTIONS[self.function].in_torch(functional, inputs[0], self.alpha)

    def forward_kernels(self, build: Builder, inputs: Stream) -> Stream:
        return self._kernels(build, inputs, None)

    def backward_kernels(self, build: Builder, errors: Stream, saved: Stream | None) -> Stream:
        assert saved
        return self._kernels(build, saved, errors)

    def _kernels(self, build: Builder, pixels: Stream, errors: Stream | None) -> Stream:
        bits = signed_bits(self._bound(build.bits, backward=build.backward))
        sums = build.sums(errors or pixels, bits)
        build.add(Interpolate(pixels, errors, sums, self.function, self.tables, build.bits))
        return build.round(sums, bits)

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        function = rng.choice(list(FUNCTIONS))
        return cls("", function, rng.choice([1.0, 0.3, 2.5]) if function == "elu" else 1.0)


@lru_cache(maxsize=64)
def _at_every_input(layer: Pointwise, exponent: int, bits: int) -> tuple[Reals, Reals]:
    """Returns the reference's forward sum and slope for each input, from the lowest to the highest."""
    tables, x = layer.tables, np.arange(-largest(bits), largest(bits) + 1.0)
    shares, along = np.modf(np.minimum(np.ldexp(np.abs(x), exponent - tables.reach) * SEGMENTS, SEGMENTS - 1))
    shares = np.floor(shares * 2**FRACTION_BITS) / 2**FRACTION_BITS
    segments = along.astype(int) + SEGMENTS * (x > 0)

    def factors(table: Table) -> Reals:
        return np.asarray(
            np.take(table.starts, segments) + np.floor(np.take(table.rises, segments) * shares + 0.5)
        )

    below, above = map(float, tables.tails(exponent))
    constants = np.where(x > 0, above, below) * (along == SEGMENTS - 1)
    return factors(tables.forward) * (x if tables.has_gains else 1) + constants, factors(tables.backward)


class InterpolateCommand(Command):
    count: int
    position_shift: int
    below_low: int
    below_high: int
    above_low: int
    above_high: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        layer, exponent = to.node.layer, to.shifts.input_exponent(header, to.node)
        assert isinstance(layer, Pointwise)
        halves = (tail >> shift & 0xFFFF for tail in layer.tables.tails(exponent) for shift in (0, 16))
        return [cls(header.count, min(max(layer.tables.reach - exponent, 0), _LONGEST_SHIFT), *halves)]


class Interpolate(KernelSpec):
    """With `errors` it is the way back, and `pixels` are the saved inputs."""

    template = "kernels/pointwise"
    rams = ()
    pixels: Stream
    errors: Stream | None
    sums: Stream
    function: str
    tables: Tables
    bits: int

    def ports(self) -> Ports:
        return {"pixels": self.pixels, "errors": self.errors}, {"sums": self.sums}

    def cycles(self) -> Cycles:
        return self.pixels.beats, 0

    @property
    def _table(self) -> Table:
        return self.tables.backward if self.errors else self.tables.forward

    @property
    def _has_constants(self) -> bool:
        return not self.errors and bool(self.tables.below or self.tables.above)

    @property
    def dsps(self) -> int:
        """One interpolates, if the table ever rises, and one multiplies the operand."""
        return self.pixels.lanes * (any(self._table.rises) + bool(self.errors or self.tables.has_gains))

    @property
    def endpoint(self) -> Endpoint:
        without = () if self._has_constants else ("below_low", "below_high", "above_low", "above_high")
        return InterpolateCommand.endpoint(without, backward=bool(self.errors))

    def lut_terms(self) -> Terms:
        lanes = self.pixels.lanes
        return {"lanes": lanes, "input_bits": self.pixels.bits, "constants": lanes * self._has_constants}

    def sizes(self) -> Sizes:
        return {
            "table": self._table,
            "has_constants": self._has_constants,
            "factor_bits": functions.FACTOR_BITS,
            "segment_bits": functions.SEGMENT_BITS,
            "fraction_bits": FRACTION_BITS,
        }

"""Defines the layers where branches meet and part."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from random import Random
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from gradchain.hwgen.graph import LAYERS, Layer, Node, Shape
from gradchain.hwgen.graph.layer import Built, Exponents, Rounding, Saved
from gradchain.hwgen.kernels.branches import Branches
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.numbers import JOIN_BITS
from gradchain.hwgen.plan.builders.streams import amended
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.reference import Array, Context, Passed, Sums
from gradchain.hwgen.reference.arrays import cast, library, widened
from gradchain.hwgen.reference.rounding import shift_down

if TYPE_CHECKING:
    from torch import Tensor

    from gradchain.hwgen.plan.builders.builder import Builder

_SPARE_PIXELS = 2  # Regrouping needs them.


@dataclass(frozen=True)
class _Branching(Layer):
    """It aligns its operands to JOIN_BITS below the coarsest of them."""

    def sum_exponent(self, node: Node, given: Exponents) -> int:
        return max(given.operands) - JOIN_BITS

    def saved(self, node: Node) -> Saved:
        return Saved()

    @classmethod
    def random(cls, rng: Random, shape: Shape) -> Self:
        return cls("")


@dataclass(frozen=True)
class Join(_Branching):
    joins = True

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=True, error=False)

    def _check_alike(self, shapes: Sequence[Shape], flat: Sequence[bool], axes: slice, problem: str) -> None:
        if (shapes[0].pixels > 1 and len(set(flat)) > 1) or len({shape[axes] for shape in shapes}) > 1:
            listed = (f"{shape}{' flattened' * is_flat}" for shape, is_flat in zip(shapes, flat, strict=True))
            raise self.refusal(problem.format(" and ".join(listed)))


@LAYERS.register
@dataclass(frozen=True)
class Add(Join):
    kind: Literal["add"] = "add"

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        self._check_alike(shapes, flat, slice(None), "it adds {}. Give it inputs of one shape.")

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        return _aligned(node, batch, inputs, _added), lambda errors: [errors] * len(node.sources)

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return sum(inputs[1:], inputs[0])

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        return sum(inputs[1:], inputs[0])

    def kernels(self, build: Builder) -> Built:
        stage, sources = build.stage, build.node.sources
        output = _joined(build, stage.inputs, stage.output)
        return Built(output, {port: stage.error for port, source in enumerate(sources) if source.learns})


@LAYERS.register
@dataclass(frozen=True)
class Concat(Join):
    """It joins its inputs along their channels."""

    kind: Literal["concat"] = "concat"

    splits_errors = True

    def check_inputs(self, shapes: Sequence[Shape], flat: Sequence[bool]) -> None:
        self._check_alike(
            shapes, flat, slice(1, None), "it joins {}. Give it inputs of one height and width."
        )

    def output_channels(self, shapes: Sequence[Shape]) -> int:
        return sum(shape.channels for shape in shapes)

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        sums = _aligned(node, batch, inputs, lambda parts: library(parts[0]).concatenate(parts, axis=-1))
        return sums, lambda errors: [
            cast(errors[..., first:end], errors.dtype) for first, end in _spans(node)
        ]

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return np.concatenate(inputs, axis=-1)

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        import torch

        return torch.cat(inputs, 1)

    def kernels(self, build: Builder) -> Built:
        stage, node, errors = build.stage, build.node, {}
        output = _joined(build, stage.inputs, stage.output, spans := _spans(node))
        back = build.going_back()
        for port, (source, span) in enumerate(zip(node.sources, spans, strict=True)):
            if source.learns:
                name, wanted = build.named(f"backward_{port}"), build.pace.blamed[node.name, port]
                content = amended(wanted, tensor=node.error_for(port))
                errors[port] = back.regroup(name, stage.error, wanted.lanes, span, content=content)
        return Built(output, errors)


@LAYERS.register
@dataclass(frozen=True)
class Fork(_Branching):
    """The network puts one wherever an output is read more than once. It adds up their errors."""

    kind: Literal["fork"] = "fork"

    implicit = True

    def rounding(self, node: Node) -> Rounding:
        return Rounding(output=False, error=True)

    def in_integers(self, node: Node, batch: Context, *inputs: Array) -> Passed:
        return inputs[0], lambda *errors: _aligned(node, batch, errors, _added)

    def in_numpy(self, node: Node, weights: Mapping[str, Reals], *inputs: Reals) -> Reals:
        return inputs[0]

    def in_torch(self, node: Node, weights: Mapping[str, Tensor], *inputs: Tensor) -> Tensor:
        return inputs[0][:]  # A hook can ask for the gradient of a view.

    def kernels(self, build: Builder) -> Built:
        if not build.node.learns:
            return Built(None, {})
        wanted = build.pace.blamed[self.name, 0]
        return Built(None, {0: _joined(build.going_back(), build.stage.returns, wanted)})


def _joined(
    build: Builder, parts: Sequence[Stream], result: Stream, spans: Sequence[tuple[int, int]] = ()
) -> Stream:
    """Builds the kernels that add the parts up, or that place each at its span of channels."""
    pace, node, name = build.pace, build.node, build.name
    lanes = pace.working_lanes(
        node.output.channels, node.output.pixels, min(map(pace.most_words, (*parts, result)))
    )
    leads = (pace.leads.backward if build.backward else pace.leads.forward)[node.name]
    inputs, words = [], []
    for port, (part, lead) in enumerate(zip(parts, leads, strict=True)):
        # A concatenation's part keeps the lanes that its channels will have in the whole.
        word, lane = divmod(spans[port][0] if spans else 0, lanes)
        part = build.regroup(f"{name}_part_{port}", part, lanes, origin=-lane)
        depth = math.ceil(lead * part.beats) + _SPARE_PIXELS * part.words
        inputs.append(build.deepen(f"{name}_lead_{port}", part, depth))
        words.append((word, word + part.words))
    bits = build.bits + JOIN_BITS + (0 if spans else (len(parts) - 1).bit_length())
    build.add(Branches(inputs, sums := build.sums(replace(result, lanes=lanes), bits), words, build.backward))
    return build.round(sums, bits)


def _spans(node: Node) -> list[tuple[int, int]]:
    """Returns where each input's channels lie in a concatenation."""
    return list(pairwise(accumulate((source.shape.channels for source in node.sources), initial=0)))


def _aligned(
    node: Node, batch: Context, parts: Sequence[Array], combine: Callable[[list[Array]], Array]
) -> Sums:
    shifts, bound = batch.shifts.alignments(batch.header, node), len(parts) * batch.top << JOIN_BITS

    def aligned(part: Array, shift: int) -> Array:
        if shift <= JOIN_BITS:
            return widened(part, bound) * (1 << JOIN_BITS - shift)
        return shift_down(widened(part, bound) + (1 << shift - JOIN_BITS - 1), shift - JOIN_BITS)

    return Sums(lambda at, _: combine(list(map(aligned, (part[at] for part in parts), shifts))), bound)


def _added(parts: list[Array]) -> Array:
    for part in parts[1:]:
        parts[0] += part
    return parts[0]

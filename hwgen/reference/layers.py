"""What each type of layer does to one batch, forward and backward, up to its rounding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from gradchain.hwgen import graph
from gradchain.hwgen.graph import Network, Node
from gradchain.hwgen.numbers import (
    JOIN_BITS,
    LEAK_BITS,
    MAX_SUM_BITS,
    dropout_numbers,
    leak,
    moment_shift,
    rectifier_cap,
)
from gradchain.hwgen.reference import pooling
from gradchain.hwgen.reference.arrays import Array, beside, cast, library, on_host, widened
from gradchain.hwgen.reference.context import Context
from gradchain.hwgen.reference.convolution import Product, convolution
from gradchain.hwgen.reference.floats import Floats, to_float
from gradchain.hwgen.reference.noise import noise
from gradchain.hwgen.reference.normalisation import Affine, Normalisation, measured_moments
from gradchain.hwgen.reference.requantising import Sums
from gradchain.hwgen.reference.response import Response
from gradchain.hwgen.reference.rounding import shift_down
from gradchain.hwgen.reference.windows import channel_totals


class Layer(ABC):
    """It keeps what its way back needs. It never changes the tensors that it is given."""

    def __init__(self, network: Network, node: Node, batch: Context) -> None:
        self._network, self._node, self._batch = network, node, batch

    @abstractmethod
    def forward(self, *inputs: Array) -> Sums | Array:
        """Sums, if the node rounds its output."""

    @abstractmethod
    def backward(self, *errors: Array) -> Sums | list[Array]:
        """Takes the gradients. Gives sums if the node rounds its error, or else each source's errors."""

    def _times(self, values: Array, gains: Callable[[slice], Array], most: int) -> Sums:
        bound = self._batch.top * most
        return Sums(lambda samples, _: widened(values[samples], bound) * gains(samples), bound)


class _Weighted(Layer):
    def forward(self, *inputs: Array) -> Sums:
        self._inputs, self._products = inputs[0], convolution(self._node, self._batch.top)
        return self._sums(self._products.forward, self._inputs, self._products.forward_bound)

    def backward(self, *errors: Array) -> Sums | list[Array]:
        node, batch = self._node, self._batch
        if node.trains_weight:
            batch.gradients[node.weight] = self._products.gradient(self._inputs, errors[0])
        if node.bias and node.bias in node.trained:
            one_map = errors[0].reshape(1, -1, 1, node.output.channels)
            batch.gradients[node.bias] = channel_totals(one_map, batch.top)[0]
        if not node.needs_backward:
            return []
        return self._sums(self._products.backward, errors[0], self._products.backward_bound)

    def _sums(self, arrange: Callable[[Array], Product], values: Array, bound: int) -> Sums:
        weights = self._batch.banks[self._node.weight]
        products = {bank: arrange(weights[bank]) for bank, _ in self._batch.spans(self._node)}
        return Sums(lambda samples, bank: products[bank](values[samples]), bound)


class _ReLU(Layer):
    def forward(self, *inputs: Array) -> Array:
        node, batch = self._node, self._batch
        assert isinstance(node.layer, graph.ReLU)
        exponent = batch.shifts.input_exponent(batch.header, node)
        self._most = rectifier_cap(node.layer.cap or math.inf, exponent, batch.precision)
        source = self._network.by_name.get(node.sources[0].name)
        done = source and source.rounds_output and self._most >= batch.top  # by the source's rounding
        self._outputs = inputs[0] if done else inputs[0].clip(0, self._most)
        if batch.tracing:
            batch.record(node.mask_tensor, self._mask())
        return self._outputs

    def backward(self, *errors: Array) -> list[Array]:
        absorbed = any(self._network.by_name[reader.name].absorbs_relu for reader in self._node.readers)
        return [errors[0] if absorbed else errors[0] * self._mask()]

    def _mask(self) -> Array:
        mask = self._outputs > 0
        if self._most <= self._batch.top:
            mask &= self._outputs < self._most
        return mask


class _LeakyReLU(Layer):
    def forward(self, *inputs: Array) -> Sums:
        self._positive = self._batch.record(self._node.mask_tensor, inputs[0] > 0)
        return self.backward(*inputs)

    def backward(self, *errors: Array) -> Sums:
        assert isinstance(self._node.layer, graph.LeakyReLU)
        one, slope, kind = 1 << LEAK_BITS, leak(self._node.layer), errors[0].dtype
        return self._times(errors[0], lambda at: cast(self._positive[at], kind) * (one - slope) + slope, one)


class _Dropout(Layer):
    def forward(self, *inputs: Array) -> Sums:
        node, batch = self._node, self._batch
        assert isinstance(node.layer, graph.Dropout)
        threshold, self._gain, bits = dropout_numbers(node.layer)
        if not batch.header.training:
            return self._times(inputs[0], lambda _: 1 << bits, 1 << bits)
        drawn = noise(batch.header.seed, node.mask_tensor, batch.header.numbers, inputs[0])
        self._kept = batch.record(node.mask_tensor, drawn >= threshold)
        return self.backward(*inputs)

    def backward(self, *errors: Array) -> Sums:
        return self._times(
            errors[0], lambda at: cast(self._kept[at], errors[0].dtype) * self._gain, self._gain
        )


class _MaxPool(Layer):
    def forward(self, *inputs: Array) -> Array:
        node, batch = self._node, self._batch
        self._outputs, self._winners = pooling.max_forward(node, inputs[0], batch.top)
        batch.record(f"{node.name}.winners", self._winners)
        if node.absorbs_relu and batch.tracing:
            live = library(self._winners).where(self._outputs > 0, self._winners, node.window.taps)
            batch.record(f"{node.name}.live_winners", live)
        return self._outputs

    def backward(self, *errors: Array) -> Sums | list[Array]:
        node, bound = self._node, self._batch.top * self._node.window.overlap
        live = errors[0] * (self._outputs > 0) if node.absorbs_relu else errors[0]
        if not node.rounds_error:
            return [pooling.max_backward(node, live, self._winners)]
        return Sums(
            lambda at, _: pooling.max_backward(node, widened(live[at], bound), self._winners[at]), bound
        )


class _Average(Layer):
    def forward(self, *inputs: Array) -> Sums:
        bound = self._batch.top * pooling.average_gains(self._node)[0]
        return Sums(lambda at, _: pooling.average_forward(self._node, widened(inputs[0][at], bound)), bound)

    def backward(self, *errors: Array) -> Sums:
        bound = self._batch.top * pooling.average_gains(self._node)[1]
        return Sums(lambda at, _: pooling.average_backward(self._node, widened(errors[0][at], bound)), bound)


class _Branches(Layer):
    def _aligned(self, parts: Sequence[Array], combine: Callable[[list[Array]], Array]) -> Sums:
        shifts = self._batch.shifts.alignments(self._batch.header, self._node)
        bound = len(parts) * self._batch.top << JOIN_BITS

        def aligned(part: Array, shift: int) -> Array:
            if shift <= JOIN_BITS:
                return widened(part, bound) * (1 << JOIN_BITS - shift)
            return shift_down(widened(part, bound) + (1 << shift - JOIN_BITS - 1), shift - JOIN_BITS)

        return Sums(lambda at, _: combine(list(map(aligned, (part[at] for part in parts), shifts))), bound)


def _added(parts: list[Array]) -> Array:
    for part in parts[1:]:
        parts[0] += part
    return parts[0]


class _Add(_Branches):
    def forward(self, *inputs: Array) -> Sums:
        return self._aligned(inputs, _added)

    def backward(self, *errors: Array) -> list[Array]:
        return [errors[0]] * len(self._node.sources)


class _Concat(_Branches):
    def forward(self, *inputs: Array) -> Sums:
        return self._aligned(inputs, lambda parts: library(parts[0]).concatenate(parts, axis=-1))

    def backward(self, *errors: Array) -> list[Array]:
        edges = accumulate((source.shape.channels for source in self._node.sources), initial=0)
        return [cast(errors[0][..., first:end], errors[0].dtype) for first, end in pairwise(edges)]


class _Fork(_Branches):
    def forward(self, *inputs: Array) -> Array:
        return inputs[0]

    def backward(self, *errors: Array) -> Sums:
        return self._aligned(errors, _added)


class _Response(Layer):
    def forward(self, *inputs: Array) -> Sums:
        node, batch = self._node, self._batch
        assert isinstance(node.layer, graph.LocalResponseNorm)
        self._inputs = inputs[0]
        self._response = Response(node.layer, batch.shifts.input_exponent(batch.header, node))
        return Sums(lambda at, _: self._response.forward(self._inputs[at]), 1 << MAX_SUM_BITS)

    def backward(self, *errors: Array) -> Sums:
        return Sums(lambda at, _: self._response.backward(self._inputs[at], errors[0][at]), 1 << MAX_SUM_BITS)


class _Norm(Layer):
    def forward(self, *inputs: Array) -> Sums:
        node, batch = self._node, self._batch
        exponent = batch.shifts.input_exponent(batch.header, node)
        moments, shift = batch.statistics[node.moments], None
        if node.tracks and batch.header.training:
            shift = moment_shift(batch.header.first_sample, steady=not node.needs_backward)
            if batch.calibrate:
                moments = batch.measured[node.moments] = measured_moments(
                    inputs[0], exponent, batch.top, moments
                )
        self._norm = Normalisation(node, batch.precision, inputs[0], exponent, moments, shift)
        batch.statistics[node.moments] = self._norm.moments
        ones = np.ones((batch.header.count, node.output.channels), np.float32)
        gamma, beta = [self._by_sample(name) for name in node.parameters] or (ones, 0 * ones)
        affine = self._norm.forward(gamma, beta)
        if batch.calibrate:
            floor = batch.shifts.output_floor(batch.header, node)
            batch.calibrate(node.output_tensor, affine.peak(rectified=node.rectified), floor)
        return affine.sums(batch.shifts.output_sum_exponents(batch.header, node).newer, batch.precision)

    def backward(self, *errors: Array) -> Sums | list[Array]:
        node, batch = self._node, self._batch
        affine = self._back(errors[0], batch.shifts.error_exponent(batch.header, node))
        if not node.needs_backward:
            return []
        if batch.calibrate:
            floor = batch.shifts.error_floor(batch.header, node)
            batch.calibrate(node.error_tensor, affine.peak(rectified=False), floor)
        return affine.sums(batch.shifts.error_sum_exponents(batch.header, node).newer, batch.precision)

    def _back(self, errors: Array, exponent: int) -> Affine:
        node, batch, norm = self._node, self._batch, self._norm
        if node.tracks:
            affine = norm.backward(errors, exponent, batch.statistics[node.drift])
            batch.statistics[node.drift] = norm.drift
        else:
            affine = norm.fixed_backward(errors, exponent)
        if not node.trained:
            return affine
        for name, sums in zip(node.trained, (norm.gamma_gradient, norm.beta_gradient), strict=False):
            batch.gradients[name] = beside(errors, sums, library(errors).int64)
        return affine

    def _by_sample(self, parameter: str) -> Floats:
        header, (older, newer) = self._batch.header, map(on_host, self._batch.banks[parameter])
        lagging = np.arange(header.count)[:, None] < header.lagging(self._node)
        at = header.parameters[parameter]
        return np.where(lagging, to_float(older, at.older), to_float(newer, at.newer))


LAYERS: dict[type, type[Layer]] = {
    graph.Conv: _Weighted,
    graph.Dense: _Weighted,
    graph.ReLU: _ReLU,
    graph.LeakyReLU: _LeakyReLU,
    graph.Dropout: _Dropout,
    graph.MaxPool: _MaxPool,
    graph.AvgPool: _Average,
    graph.AdaptiveAvgPool: _Average,
    graph.Add: _Add,
    graph.Concat: _Concat,
    graph.Fork: _Fork,
    graph.LocalResponseNorm: _Response,
    graph.Norm: _Norm,
}

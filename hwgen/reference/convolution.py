"""Computes the three exact sums of a convolution or dense layer, as floating-point matrix products.

Weights and their gradients are integers in PyTorch's shape. `forward` and `backward` arrange the weights
once, and return the function that takes any number of samples to their sums.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from gradchain.hwgen.graph import Node, Window
from gradchain.hwgen.reference.arrays import (
    Array,
    cast,
    empty,
    exact_limit,
    exact_type,
    groups,
    integers,
    library,
    permuted,
    widened,
)
from gradchain.hwgen.reference.windows import (
    along_row,
    blank,
    by_rows,
    interior,
    mirrored,
    pad,
    taps,
    unfolded,
)

Product = Callable[[Array], Array]

# A matrix product takes about this many pixels or values at once, to repay its reading of the weights.
_PRODUCT_PIXELS = 900
_PRODUCT_VALUES = 2**18


def convolution(node: Node, top: int) -> "Convolution | FullyConnected | Depthwise | Grouped":
    """Returns one for operands up to `top`."""
    if node.dense:
        return FullyConnected(node, top)
    if node.groups == 1:
        return Convolution(node, top)
    return Depthwise(node, top) if node.depthwise else Grouped(node, top)


class _Products:
    def __init__(self, node: Node, top: int) -> None:
        self._node, self._window, self._most = node, node.window, top * top
        # No sum is larger than these.
        self.forward_bound = self._most * node.window.taps * node.group_inputs
        self.backward_bound = self._most * node.window.overlap * node.group_outputs

    def _operands(self, weight: Array) -> Array:
        return cast(weight, exact_type(weight, self._most))

    def _parts(self, left: Array, right: Array) -> Iterator[Array]:
        """Products that add up to `left @ right`. None can outgrow the mantissa."""
        terms, most = left.shape[-1], exact_limit(left) // self._most
        size, shape = -(-terms // -(-terms // most)), (*right.shape[:-2], len(left), right.shape[-1])
        for at in range(0, terms, size):
            yield library(left).matmul(
                left[:, at : at + size], right[..., at : at + size, :], out=empty(left, shape)
            )

    def _product(self, left: Array, right: Array) -> Array:
        parts = self._parts(left, right)
        total = widened(next(parts), self._most * left.shape[-1])
        for part in parts:
            total += part
        return total

    def _scattered(self, shares: Iterable[Array], errors: Array) -> Array:
        """Adds each tap's share of the errors to the cells that it read."""
        sums = blank(self._window, widened(errors[:, :0], self.backward_bound), self._node.input.channels)
        for view, share in zip(taps(self._window, sums), shares, strict=True):
            view += share.reshape(view.shape)
        return cast(interior(self._window, sums), sums.dtype)


class FullyConnected(_Products):
    """It reorders the samples, which are fewer than the weights."""

    def forward(self, weight: Array) -> Product:
        matrix = self._operands(weight).T
        return lambda inputs: self._product(self._flat(inputs), matrix)[:, None, None]

    def backward(self, weight: Array) -> Product:
        matrix = self._operands(weight)

        def product(errors: Array) -> Array:
            sums = self._product(errors[:, 0, 0], matrix).reshape(-1, *self._node.input)
            return cast(permuted(sums, 0, 2, 3, 1), sums.dtype)

        return product

    def gradient(self, inputs: Array, errors: Array) -> Array:
        return _total(self._parts(errors[:, 0, 0].T, self._flat(inputs)))

    def _flat(self, inputs: Array) -> Array:
        return permuted(inputs, 0, 3, 1, 2).reshape(len(inputs), -1)


class Convolution(_Products):
    """Convolves with one group."""

    def forward(self, weight: Array) -> Product:
        return self._correlation(self._window, weight)

    def backward(self, weight: Array) -> Product:
        xp, node, window = library(weight), self._node, mirrored(self._window)
        # Gathering copies each error once for each tap. Scattering adds to each input as often.
        if window and (node.output.size <= 2 * node.input.size or window.taps == 1):
            return self._correlation(window, xp.flip(weight, (2, 3)).swapaxes(0, 1))
        by_tap = self._operands(permuted(weight.reshape(*weight.shape[:2], -1), 2, 0, 1))
        return lambda errors: self._scattered(self._product(_pixels(errors), by_tap), errors)

    def gradient(self, inputs: Array, errors: Array) -> Array:
        sums = _total(
            part
            for group in _groups(self._window, inputs)
            for part in self._parts(_pixels(errors[group]).T, _unfold(self._window, inputs[group]))
        )
        channels_last = sums.reshape(len(sums), *(axis.kernel for axis in self._window), -1)
        return integers(permuted(channels_last, 0, 3, 1, 2))

    def _correlation(self, window: Window, weight: Array) -> Product:
        matrix = self._operands(permuted(weight, 0, 2, 3, 1)).reshape(len(weight), -1).T

        def product(maps: Array) -> Array:
            parts = [self._product(_unfold(window, maps[group]), matrix) for group in _groups(window, maps)]
            sums = library(maps).concatenate(parts) if len(parts) > 1 else parts[0]
            return sums.reshape(len(maps), window.rows.outputs, window.columns.outputs, -1)

        return product


class Depthwise(_Products):
    """Each tap's weights are repeated along a row, which is then one long product."""

    def forward(self, weight: Array) -> Product:
        return self._correlation(self._window, weight)

    def backward(self, weight: Array) -> Product:
        if window := mirrored(self._window):
            return self._correlation(window, library(weight).flip(weight, (2, 3)))
        rows = self._rows(self._window, weight).reshape(self._window.taps, -1)
        return lambda errors: self._scattered((by_rows(errors) * row for row in rows), errors)

    def gradient(self, inputs: Array, errors: Array) -> Array:
        xp, height = library(inputs), self._node.output.height

        def part(group: slice) -> Array:
            bound = self._most * height * (group.stop - group.start)
            views = taps(self._window, pad(self._window, widened(inputs[group], bound)))
            own = widened(errors[group], bound)
            return xp.stack([xp.einsum("nyxc,nyxc->xc", view, own) for view in views])

        sums = _total(
            map(part, groups(inputs, range(len(inputs)), self._node.input.size, _PRODUCT_VALUES // 2))
        )
        return integers(sums.sum(axis=1).T).reshape(self._node.parameters[self._node.weight])

    def _correlation(self, window: Window, weight: Array) -> Product:
        rows = widened(self._rows(window, weight), self.forward_bound)

        def product(maps: Array) -> Array:
            windows = by_rows(unfolded(window, widened(maps, self.forward_bound), "nyijxc"))
            sums = library(maps).einsum("nyijr,ijr->nyr", windows, rows)
            return cast(sums, sums.dtype).reshape(*sums.shape[:2], -1, len(weight))

        return product

    def _rows(self, window: Window, weight: Array) -> Array:
        return along_row(self._operands(permuted(weight[:, 0], 1, 2, 0)), window.columns.outputs)


class Grouped(_Products):
    def __init__(self, node: Node, top: int) -> None:
        super().__init__(node, top)
        one = replace(
            node,
            groups=1,
            input=node.input._replace(channels=node.group_inputs),
            output=node.output._replace(channels=node.group_outputs),
        )
        self._one = Convolution(one, top)

    def forward(self, weight: Array) -> Product:
        return self._side_by_side(self._one.forward, weight)

    def backward(self, weight: Array) -> Product:
        return self._side_by_side(self._one.backward, weight)

    def gradient(self, inputs: Array, errors: Array) -> Array:
        return library(inputs).concatenate(
            list(map(self._one.gradient, self._cut(inputs), self._cut(errors)))
        )

    def _side_by_side(self, arrange: Callable[[Array], Product], weight: Array) -> Product:
        products = list(map(arrange, weight.reshape(self._node.groups, -1, *weight.shape[1:])))
        return lambda maps: library(maps).concatenate(
            [product(part) for product, part in zip(products, self._cut(maps), strict=True)], axis=-1
        )

    def _cut(self, maps: Array) -> Array:
        return permuted(maps.reshape(*maps.shape[:3], self._node.groups, -1), 3, 0, 1, 2, 4)


def _groups(window: Window, maps: Array) -> Iterator[slice]:
    fan_in, pixels = window.taps * maps.shape[-1], window.rows.outputs * window.columns.outputs
    return groups(maps, range(len(maps)), pixels * fan_in, max(_PRODUCT_VALUES, _PRODUCT_PIXELS * fan_in))


def _pixels(maps: Array) -> Array:
    return maps.reshape(-1, maps.shape[-1])


def _unfold(window: Window, maps: Array) -> Array:
    """Returns them shaped (samples x output pixels, taps x channels)."""
    fan_in = window.taps * maps.shape[-1]
    # The copy is fastest along its longest contiguous run: a row of outputs, or a row of taps.
    if window.taps > 1 and window.columns.outputs > window.columns.kernel * maps.shape[-1] ** 2:
        return cast(unfolded(window, maps, "ijcnyx"), maps.dtype).reshape(fan_in, -1).T
    return cast(unfolded(window, maps, "nyxijc"), maps.dtype).reshape(-1, fan_in)


def _total(parts: Iterator[Array]) -> Array:
    total = integers(next(parts))
    for part in parts:
        total += integers(part)
    return total

"""The shifts that a batch's header implies. The reference and the hardware both take them from here."""

import math
from typing import NamedTuple

from gradchain.hwgen.batch import Header
from gradchain.hwgen.graph import (
    SAMPLE,
    Average,
    Dropout,
    Fork,
    Join,
    LeakyReLU,
    LocalResponseNorm,
    Network,
    Node,
    Norm,
)
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import (
    BIAS_BITS,
    EXP_BITS,
    JOIN_BITS,
    JOIN_SHIFT_BITS,
    LEAK_BITS,
    LOSS_BITS,
    MAX_SHIFT,
    RECIPROCAL_BITS,
    SCALE_GRADIENT_FRACTION,
    Precision,
    affine_bits,
    average_weights,
    bias_lift,
    dropout_numbers,
    error_slope,
    response_numbers,
)

# Of the softmax's error before it is rounded.
SOFTMAX_EXPONENT = -(EXP_BITS + RECIPROCAL_BITS)
# A normalisation's sums follow any exponent, but its gains saturate: one that starts at zero needs a floor.
_BELOW_GAMMA = 4


class ByBank(NamedTuple):
    """A number for the samples that use each weight bank. A pool's two are equal."""

    older: int
    newer: int


class Shifts:
    """Right shifts, 0 to MAX_SHIFT. A header that needs a left shift raises ValueError."""

    def __init__(self, network: Network, precision: Precision) -> None:
        self._lift, self._fraction = bias_lift(precision), affine_bits(precision).fraction
        self._network = network
        # By node: the last rounded tensors upstream and downstream, whose exponents reach it unchanged.
        self.input_sources: dict[str, tuple[str, ...]] = {}
        self.error_sources: dict[str, tuple[str, ...]] = {}
        leaving = {SAMPLE: INPUT}
        for node in network.nodes:
            self.input_sources[node.name] = sources = tuple(leaving[source.name] for source in node.sources)
            leaving[node.name] = node.output_tensor if node.rounds_output else sources[0]
        self.logit_source = leaving[network.nodes[-1].name]
        for node in reversed(network.nodes):
            sources = tuple(leaving[reader.name] for reader in node.readers) or (LOSS_ERROR,)
            self.error_sources[node.name] = sources
            leaving[node.name] = node.error_tensor if node.rounds_error else sources[0]

    def input_exponent(self, header: Header, node: Node) -> int:
        return header.exponents[self.input_sources[node.name][0]]

    def error_exponent(self, header: Header, node: Node) -> int:
        """Of the error at the node's output."""
        return header.exponents[self.error_sources[node.name][0]]

    def alignments(self, header: Header, node: Node) -> list[int]:
        """`s` in `nearest(value << JOIN_BITS, s)`, for each of a join's inputs or a fork's errors."""
        tensors = (self.error_sources if isinstance(node.layer, Fork) else self.input_sources)[node.name]
        exponents = [header.exponents[tensor] for tensor in tensors]
        return [min(max(exponents) - exponent, 2**JOIN_SHIFT_BITS - 1) for exponent in exponents]

    def output(self, header: Header, node: Node) -> ByBank:
        """For a node that rounds its output."""
        return _down_to(header, node.output_tensor, self.output_sum_exponents(header, node))

    def bias(self, header: Header, node: Node) -> ByBank:
        """`s` in `(bias << bias_lift) >> s`, for a node that has a bias."""
        assert node.bias
        sums, bias = self.output_sum_exponents(header, node), header.parameters[node.bias]
        return ByBank(
            _right_shift(node.bias, self._lift + sums.older - bias.older),
            _right_shift(node.bias, self._lift + sums.newer - bias.newer),
        )

    def error(self, header: Header, node: Node) -> ByBank:
        """For a node that rounds its error, in training."""
        return _down_to(header, node.error_tensor, self.error_sum_exponents(header, node))

    def loss_error(self, header: Header) -> int:
        """In training."""
        return _right_shift(LOSS_ERROR, header.exponents[LOSS_ERROR] - self.loss_sum_exponent(header))

    def loss_sum_exponent(self, header: Header) -> int:
        """Of the loss's error before it is rounded."""
        if self._network.regresses:
            return self.logit_exponent(header) - error_slope(self._network.classes).shift
        return SOFTMAX_EXPONENT

    def real_loss(self, header: Header, reported: int) -> float:
        """The sum of the samples' losses, from what a device reports."""
        if self._network.regresses:
            return math.ldexp(reported, 2 * self.logit_exponent(header)) / self._network.classes
        return math.ldexp(reported, -LOSS_BITS)

    def evaluation_bank(self, header: Header, parameter: str) -> int:
        """Turns masters into the bank that evaluation uses."""
        exponents = header.parameters[parameter]
        return _right_shift(parameter, exponents.newer - exponents.master)

    def logit_exponent(self, header: Header) -> int:
        return header.exponents[self.logit_source]

    def output_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return self._sum_exponents(header, node, self.input_sources[node.name], node.output_tensor)

    def error_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return self._sum_exponents(header, node, self.error_sources[node.name], node.error_tensor)

    def output_floor(self, header: Header, node: Node) -> int:
        """The lowest exponent that the output can be given."""
        if isinstance(node.layer, Norm):
            return _gamma_exponent(header, node) - _BELOW_GAMMA
        return max(self.output_sum_exponents(header, node))

    def error_floor(self, header: Header, node: Node) -> int:
        if isinstance(node.layer, Norm):
            return _gamma_exponent(header, node) - _BELOW_GAMMA + self.error_exponent(header, node)
        return max(self.error_sum_exponents(header, node))

    def gradient_exponent(self, header: Header, node: Node, parameter: str) -> int:
        error = self.error_exponent(header, node)
        if parameter == node.bias:
            return error
        return error + (self.input_exponent(header, node) if node.weighted else -SCALE_GRADIENT_FRACTION)

    def _sum_exponents(self, header: Header, node: Node, sources: tuple[str, ...], result: str) -> ByBank:
        exponent = max(header.exponents[tensor] for tensor in sources)
        if node.weighted:
            weight = header.parameters[node.weight]
            return ByBank(exponent + weight.older, exponent + weight.newer)
        if isinstance(node.layer, Norm):
            exponent = header.exponents[result] - self._fraction
        elif isinstance(node.layer, Average):
            exponent -= average_weights(node)[0]
        elif isinstance(node.layer, Dropout):
            exponent -= dropout_numbers(node.layer).bits
        elif isinstance(node.layer, LeakyReLU):
            exponent -= LEAK_BITS
        elif isinstance(node.layer, LocalResponseNorm):
            exponent += response_numbers(node.layer).exponent
        elif isinstance(node.layer, Join | Fork):
            exponent -= JOIN_BITS
        return ByBank(exponent, exponent)


def _gamma_exponent(header: Header, node: Node) -> int:
    if not node.parameters:
        return 2 - BIAS_BITS  # what a bank of ones would have
    gamma = header.parameters[node.weight]
    return max(gamma.older, gamma.newer)


def _down_to(header: Header, tensor: str, sums: ByBank) -> ByBank:
    exponent = header.exponents[tensor]
    return ByBank(_right_shift(tensor, exponent - sums.older), _right_shift(tensor, exponent - sums.newer))


def _right_shift(tensor: str, bits: int) -> int:
    if bits < 0:
        raise ValueError(f"{tensor}: the header's exponents need a shift of {bits}")
    # Nothing is left of any sum after MAX_SHIFT, so a longer shift would give the same.
    return min(bits, MAX_SHIFT)

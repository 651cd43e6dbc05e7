"""The shifts that a batch's header implies. The reference and the hardware both take them from here."""

from typing import NamedTuple

from gradchain.hwgen.batch import Header
from gradchain.hwgen.graph import AvgPool, Dropout, Network, Node
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import (
    EXP_BITS,
    MAX_SHIFT,
    RECIPROCAL_BITS,
    Precision,
    average_weights,
    bias_lift,
    dropout_numbers,
)

# Of the softmax's error before it is rounded.
SOFTMAX_EXPONENT = -(EXP_BITS + RECIPROCAL_BITS)


class ByBank(NamedTuple):
    """A number for the samples that use each weight bank. A pool's two are equal."""

    older: int
    newer: int


class Shifts:
    """Right shifts, 0 to MAX_SHIFT. A header that needs a left shift raises ValueError."""

    def __init__(self, network: Network, precision: Precision) -> None:
        self._lift = bias_lift(precision)
        # By node: the last rounded tensors upstream and downstream, whose exponents reach it unchanged.
        self.input_source: dict[str, str] = {}
        self.error_source: dict[str, str] = {}
        source = INPUT
        for node in network.nodes:
            self.input_source[node.name] = source
            source = node.output_tensor if node.rounds_output else source
        self.logit_source = source
        source = LOSS_ERROR
        for node in reversed(network.nodes):
            self.error_source[node.name] = source
            source = node.error_tensor if node.rounds_error else source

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
        return _right_shift(LOSS_ERROR, header.exponents[LOSS_ERROR] - SOFTMAX_EXPONENT)

    def evaluation_bank(self, header: Header, parameter: str) -> int:
        """Turns masters into the bank that evaluation uses."""
        exponents = header.parameters[parameter]
        return _right_shift(parameter, exponents.newer - exponents.master)

    def logit_exponent(self, header: Header) -> int:
        return header.exponents[self.logit_source]

    def output_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return _times_weights(header, node, self.input_source[node.name])

    def error_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return _times_weights(header, node, self.error_source[node.name])

    def gradient_exponent(self, header: Header, node: Node, parameter: str) -> int:
        error = header.exponents[self.error_source[node.name]]
        return error if parameter == node.bias else error + header.exponents[self.input_source[node.name]]


def _times_weights(header: Header, node: Node, tensor: str) -> ByBank:
    exponent = header.exponents[tensor]
    if node.weighted:
        weight = header.parameters[node.weight]
        return ByBank(exponent + weight.older, exponent + weight.newer)
    if isinstance(node.layer, AvgPool):
        exponent -= average_weights(node)[0]
    elif isinstance(node.layer, Dropout):
        exponent -= dropout_numbers(node.layer).bits
    return ByBank(exponent, exponent)


def _down_to(header: Header, tensor: str, sums: ByBank) -> ByBank:
    exponent = header.exponents[tensor]
    return ByBank(_right_shift(tensor, exponent - sums.older), _right_shift(tensor, exponent - sums.newer))


def _right_shift(tensor: str, bits: int) -> int:
    if bits < 0:
        raise ValueError(f"{tensor}: the header's exponents need a shift of {bits}")
    # Nothing is left of any sum after MAX_SHIFT, so a longer shift would give the same.
    return min(bits, MAX_SHIFT)

"""Gives the shifts that a batch's header implies, to the reference and to the hardware alike."""

from typing import NamedTuple

from gradchain.hwgen.graph import SAMPLE, Network, Node, Parametric
from gradchain.hwgen.graph.layer import Exponents
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import JOIN_SHIFT_BITS, MAX_SHIFT, Precision, bias_lift
from gradchain.hwgen.protocol.batch import Header


class ByBank(NamedTuple):
    """Holds a number for the samples that use each weight bank. A pool's two are equal."""

    older: int
    newer: int


class Shifts:
    """Gives right shifts of 0 to MAX_SHIFT. A header that needs a left shift raises ValueError."""

    def __init__(self, network: Network, precision: Precision) -> None:
        self._network, self._precision, self._lift = network, precision, bias_lift(precision)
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
        """Returns the exponent of the error at the node's output."""
        return header.exponents[self.error_sources[node.name][0]]

    def alignments(self, header: Header, node: Node) -> list[int]:
        """Returns `s` in `nearest(value << JOIN_BITS, s)`, for each input of a join or error of a fork."""
        tensors = (self.error_sources if node.forks else self.input_sources)[node.name]
        exponents = [header.exponents[tensor] for tensor in tensors]
        return [min(max(exponents) - exponent, 2**JOIN_SHIFT_BITS - 1) for exponent in exponents]

    def output(self, header: Header, node: Node) -> ByBank:
        """The node must round its output."""
        return _down_to(header, node.output_tensor, self.output_sum_exponents(header, node))

    def bias(self, header: Header, node: Node) -> ByBank:
        """Returns `s` in `(bias << bias_lift) >> s`, for a node that has a bias."""
        assert node.bias
        sums, bias = self.output_sum_exponents(header, node), header.parameters[node.bias]
        return ByBank(
            _right_shift(node.bias, self._lift + sums.older - bias.older),
            _right_shift(node.bias, self._lift + sums.newer - bias.newer),
        )

    def error(self, header: Header, node: Node) -> ByBank:
        """The node must round its error, and the header must train."""
        return _down_to(header, node.error_tensor, self.error_sum_exponents(header, node))

    def loss_error(self, header: Header) -> int:
        return _right_shift(LOSS_ERROR, header.exponents[LOSS_ERROR] - self.loss_sum_exponent(header))

    def loss_sum_exponent(self, header: Header) -> int:
        """Returns the exponent of the loss's error before it is rounded."""
        return self._network.criterion.sum_exponent(self.logit_exponent(header))

    def real_loss(self, header: Header, reported: int) -> float:
        """Returns the sum of the samples' losses, from what a device reports."""
        return self._network.criterion.real(reported, self.logit_exponent(header))

    def evaluation_bank(self, header: Header, parameter: str) -> int:
        """Turns masters into the bank that evaluation uses."""
        exponents = header.parameters[parameter]
        return _right_shift(parameter, exponents.newer - exponents.master)

    def logit_exponent(self, header: Header) -> int:
        return header.exponents[self.logit_source]

    def output_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return self._fixed(header, node, node.output_tensor) or self._floors(header, node, backward=False)

    def error_sum_exponents(self, header: Header, node: Node) -> ByBank:
        return self._fixed(header, node, node.error_tensor) or self._floors(header, node, backward=True)

    def output_floor(self, header: Header, node: Node) -> int:
        """Returns the lowest exponent that the output can be given."""
        return max(self._floors(header, node, backward=False))

    def error_floor(self, header: Header, node: Node) -> int:
        return max(self._floors(header, node, backward=True))

    def gradient_exponent(self, header: Header, node: Node, parameter: str) -> int:
        assert isinstance(node.layer, Parametric)
        given = (self.input_exponent(header, node), self.error_exponent(header, node))
        return node.layer.gradient_exponent(parameter.rpartition(".")[2], *given)

    def _fixed(self, header: Header, node: Node, result: str) -> ByBank | None:
        shift = node.layer.fixed_shift(self._precision)
        return None if shift is None else ByBank(*[header.exponents[result] - shift] * 2)

    def _floors(self, header: Header, node: Node, *, backward: bool) -> ByBank:
        operands = inputs = [header.exponents[tensor] for tensor in self.input_sources[node.name]]
        if backward:
            operands = [header.exponents[tensor] for tensor in self.error_sources[node.name]]

        def with_bank(weight: int | None) -> int:
            return node.layer.sum_exponent(node, Exponents(backward, operands, inputs, weight))

        if node.weight not in node.parameters:
            return ByBank(*[with_bank(None)] * 2)
        banks = header.parameters[node.weight]
        return ByBank(with_bank(banks.older), with_bank(banks.newer))


def _down_to(header: Header, tensor: str, sums: ByBank) -> ByBank:
    exponent = header.exponents[tensor]
    return ByBank(_right_shift(tensor, exponent - sums.older), _right_shift(tensor, exponent - sums.newer))


def _right_shift(tensor: str, bits: int) -> int:
    if bits < 0:
        raise ValueError(f"{tensor}: the header's exponents need a shift of {bits}")
    # Nothing is left of any sum after MAX_SHIFT, so a longer shift would give the same.
    return min(bits, MAX_SHIFT)

"""One batch on its way forward and backward through the layers."""

from collections.abc import Callable, Mapping

import numpy as np

from gradchain.hwgen.batch import Header, Integers
from gradchain.hwgen.graph import AvgPool, Dropout, MaxPool, Network, Node, ReLU
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import Precision, bias_lift, dropout_numbers, operand_bits, output_bits
from gradchain.hwgen.reference import pooling
from gradchain.hwgen.reference.convolution import Convolution
from gradchain.hwgen.reference.loss import cross_entropy
from gradchain.hwgen.reference.rounding import nearest, noise, peak, saturate, stochastic
from gradchain.hwgen.shifts import SOFTMAX_EXPONENT, Shifts

# Tensors by name. docs/arithmetic.md lists them.
Trace = dict[str, Integers]
# Each parameter's older and newer bank.
Banks = Mapping[str, tuple[Integers, Integers]]
# Given a tensor's name, its sums and their exponent, before the header is asked for the tensor's own.
Calibrator = Callable[[str, Integers, int], None]


class Propagation:
    """Call `forward`, then in training `backward`. The sum of losses, hits and peaks build up here."""

    def __init__(
        self,
        network: Network,
        precision: Precision,
        header: Header,
        banks: Banks,
        *,
        trace: Trace | None = None,
        calibrate: Calibrator | None = None,
    ) -> None:
        self._network, self._precision, self._header, self._banks = network, precision, header, banks
        self._trace, self._calibrate = trace, calibrate
        self._shifts = Shifts(network, precision)
        self._stash: dict[str, Integers] = {}
        self.loss = self.correct = 0
        self.peaks: dict[str, int] = {}

    def forward(self, samples: Integers, labels: Integers) -> None:
        values = self._record(INPUT, samples)
        for node in self._network.nodes:
            values = self._record(node.output_tensor, self._output(node, values))
        logits = values.reshape(len(labels), -1)
        losses, errors = cross_entropy(logits, self._shifts.logit_exponent(self._header), labels)
        self.loss = int(self._record("loss", losses).sum())
        self.correct = int((logits.argmax(axis=1) == labels).sum())
        self._stash[LOSS_ERROR] = errors.reshape(values.shape)

    def backward(self) -> dict[str, Integers]:
        """Each parameter's gradient, summed over the batch."""
        sums = self._stash.pop(LOSS_ERROR)
        if self._calibrate:
            self._calibrate(LOSS_ERROR, sums, SOFTMAX_EXPONENT)
        whole = [(slice(None), self._shifts.loss_error(self._header))]
        errors = self._record(LOSS_ERROR, self._round_errors(LOSS_ERROR, sums, whole))
        gradients = {}
        for node in reversed(self._network.nodes):
            if node.weighted:
                inputs = self._stash.pop(node.name)
                gradients[node.weight] = Convolution(node, self._precision).gradient(inputs, errors)
            if node.bias:
                gradients[node.bias] = np.einsum("nyxc->c", errors)
            if not node.needs_backward:
                break
            errors = self._record(node.error_tensor, self._error(node, errors))
        return {name: self._record(f"{name}.gradient", sums) for name, sums in gradients.items()}

    def _output(self, node: Node, inputs: Integers) -> Integers:
        match node.layer:
            case ReLU():
                self._stash[node.name] = self._record(node.mask_tensor, (inputs > 0).astype(np.int64))
                return np.maximum(inputs, 0)
            case MaxPool():
                outputs, winners = pooling.max_forward(node, inputs)
                self._stash[node.name] = self._record(f"{node.name}.winners", winners)
                if node.absorbs_relu:
                    self._stash[node.mask_tensor] = live = (outputs > 0) * 1
                    if self._trace is not None:
                        self._record(f"{node.name}.live_winners", np.where(live, winners, node.window.taps))
                return outputs
            case AvgPool():
                return self._round_outputs(node, pooling.average_forward(node, inputs))
            case Dropout():
                threshold, gain, bits = dropout_numbers(node.layer)
                if not self._header.training:
                    return self._round_outputs(node, inputs << bits)
                drawn = noise(self._header.seed, node.mask_tensor, self._header.first_sample, inputs.shape)
                self._stash[node.name] = gain * self._record(node.mask_tensor, (drawn >= threshold) * 1)
                return self._round_outputs(node, inputs * self._stash[node.name])
            case _:
                self._stash[node.name] = inputs
                forward = Convolution(node, self._precision).forward
                return self._round_outputs(node, self._with_weights(node, forward, inputs))

    def _error(self, node: Node, errors: Integers) -> Integers:
        match node.layer:
            case ReLU() | Dropout():
                sums = errors * self._stash.pop(node.name)
            case MaxPool():
                if node.absorbs_relu:
                    errors = errors * self._stash.pop(node.mask_tensor)
                sums = pooling.max_backward(node, errors, self._stash.pop(node.name))
            case AvgPool():
                sums = pooling.average_backward(node, errors)
            case _:
                sums = self._with_weights(node, Convolution(node, self._precision).backward, errors)
        if not node.rounds_error:
            return sums
        if self._calibrate:
            exponent = self._shifts.error_sum_exponents(self._header, node).newer
            self._calibrate(node.error_tensor, sums, exponent)
        shifts = self._shifts.error(self._header, node)
        spans = [(span, shifts[bank]) for bank, span in self._spans(node)]
        return self._round_errors(node.error_tensor, sums, spans)

    def _spans(self, node: Node) -> list[tuple[int, slice]]:
        """The samples that use bank 0, the older, and bank 1, leaving out a bank that none uses."""
        cuts = (0, self._header.lagging(node), self._header.count)
        return [(bank, slice(*cuts[bank : bank + 2])) for bank in (0, 1) if cuts[bank] < cuts[bank + 1]]

    def _with_weights(
        self, node: Node, product: Callable[[Integers, Integers], Integers], values: Integers
    ) -> Integers:
        weights = self._banks[node.weight]
        return np.concatenate([product(values[span], weights[bank]) for bank, span in self._spans(node)])

    def _round_outputs(self, node: Node, sums: Integers) -> Integers:
        """Works in place, since these are the largest tensors."""
        tensor, spans = node.output_tensor, self._spans(node)
        self._record(f"{tensor}.sums", sums)
        if node.bias:
            shifts = self._shifts.bias(self._header, node)
            for bank, span in spans:
                sums[span] += (self._banks[node.bias][bank] << bias_lift(self._precision)) >> shifts[bank]
        if node.rectified:
            np.maximum(sums, 0, out=sums)
        if self._calibrate:
            self._calibrate(tensor, sums, self._shifts.output_sum_exponents(self._header, node).newer)
        shifts = self._shifts.output(self._header, node)
        for bank, span in spans:
            sums[span] = nearest(sums[span], shifts[bank])
        self.peaks[tensor] = peak(self._record(f"{tensor}.unsaturated", sums))
        return saturate(sums, output_bits(node, self._precision))

    def _round_errors(self, tensor: str, sums: Integers, shifts: list[tuple[slice, int]]) -> Integers:
        self._record(f"{tensor}.sums", sums)
        dither = noise(self._header.seed, tensor, self._header.first_sample, sums.shape)
        errors = np.concatenate([stochastic(sums[span], shift, dither[span]) for span, shift in shifts])
        self.peaks[tensor] = peak(self._record(f"{tensor}.unsaturated", errors))
        return saturate(errors, operand_bits(self._precision))

    def _record(self, name: str, values: Integers) -> Integers:
        if self._trace is not None:
            self._trace[name] = values.copy()
        return values

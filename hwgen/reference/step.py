"""Runs a whole batch: propagation, then the update."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import BIAS_BITS, Precision, operand_bits
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.reference.arrays import Array, moved, on_host
from gradchain.hwgen.reference.context import Banks, Trace
from gradchain.hwgen.reference.propagation import Propagation
from gradchain.hwgen.reference.rounding import round_to_bank
from gradchain.hwgen.shifts import Shifts


def bank_bits(network: Network, precision: Precision) -> dict[str, int]:
    """Returns the width of each parameter's banks."""
    return {
        name: BIAS_BITS if name == node.bias or not node.weighted else operand_bits(precision)
        for node in network.nodes
        for name in node.parameters
    }


class Reference:
    """Holds a network's parameters, and the arithmetic that trains them.

    `accelerator` names the PyTorch device that holds them and does the work. Without one, NumPy does.
    """

    def __init__(
        self,
        network: Network,
        precision: Precision,
        state: Mapping[str, ParameterState],
        accelerator: str | None = None,
    ) -> None:
        self._network, self._precision = network, precision
        self._bank_bits = bank_bits(network, precision)
        self._shifts = Shifts(network, precision)
        self._moved = partial(moved, accelerator=accelerator)
        # Arrays are replaced and never changed, so they can be shared with the caller.
        self._parameters = {name: _mapped(self._moved, state[name]) for name in self._bank_bits}
        self._statistics = {name: state[name] for name in network.state_shapes if name not in self._bank_bits}

    @property
    def state(self) -> dict[str, ParameterState]:
        """Returns it on the host."""
        return {name: _mapped(on_host, state) for name, state in self._parameters.items()} | self._statistics

    def run(
        self, header: Header, samples: Integers, labels: Integers, trace: Trace | None = None
    ) -> BatchResult:
        """Train on a batch or evaluate it, as the header says. Fills `trace` if there is one."""
        result, gradients = self.propagate(header, samples, labels, trace)
        return replace(result, peaks={**result.peaks, **self.update(header, gradients)})

    def propagate(
        self, header: Header, samples: Integers, labels: Integers, trace: Trace | None = None
    ) -> tuple[BatchResult, dict[str, Array]]:
        """Does all but the update, and returns the gradient sums for that. Evaluation has none."""
        batch = Propagation(
            self._network, self._precision, header, self._banks(header), self._statistics, trace=trace
        )
        batch.forward(self._moved(samples), labels)
        gradients = {}
        if header.training:
            gradients = batch.backward()
            self._statistics = batch.statistics
        return BatchResult(batch.loss, batch.correct, batch.peaks, batch.outputs), gradients

    def update(self, header: Header, gradients: Mapping[str, Array]) -> dict[str, int]:
        """Returns the peaks."""
        peaks: dict[str, int] = {}
        for name, sums in gradients.items():
            state, found = header.updates[name].apply(self._parameters[name], sums, self._bank_bits[name])
            self._parameters[name] = state
            peaks |= {f"{name}.{part}": peak for part, peak in found.items()}
        return peaks

    def _banks(self, header: Header) -> Banks:
        if header.training:
            return {name: (state.older, state.newer) for name, state in self._parameters.items()}
        rounded = {
            name: round_to_bank(
                self._parameters[name].master, self._shifts.evaluation_bank(header, name), bits
            )
            for name, bits in self._bank_bits.items()
        }
        return {name: (bank, bank) for name, bank in rounded.items()}


def _mapped(function: Callable[[Array], Array], state: ParameterState) -> ParameterState:
    return type(state)(*map(function, vars(state).values()))

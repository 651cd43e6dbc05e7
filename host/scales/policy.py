"""Chooses the exponents in each batch's header. docs/arithmetic.md gives this policy's rules."""

import math
from collections import defaultdict, deque
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from gradchain.host.data.samples import Samples, quantise
from gradchain.host.scales.peaks import OutOfRange, exponent_for
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import (
    MASTER_BITS,
    MAX_NORMALISED_EXPONENT,
    TARGET_BITS,
    Precision,
    bias_lift,
    operand_bits,
    output_bits,
)
from gradchain.hwgen.optimisers import Step
from gradchain.hwgen.protocol.batch import (
    BatchResult,
    Header,
    Integers,
    ParameterExponents,
    ParameterState,
    Reals,
    Update,
)
from gradchain.hwgen.protocol.commands import BATCHES_IN_FLIGHT
from gradchain.hwgen.reference import Propagation
from gradchain.hwgen.reference.rounding import magnitude, round_to_bank
from gradchain.hwgen.reference.statistics import first_statistics
from gradchain.hwgen.reference.step import bank_bits
from gradchain.hwgen.shifts import Shifts

SEED_SAMPLES = 32
_PEAK_DECAY = 0.9
# Finer weights than this share of their bias would cost the layer's input its resolution.
_SMALLEST_WEIGHT_TO_BIAS = 2.0**-10

Peaks = Mapping[str, float]


@dataclass(frozen=True)
class _UnderWay:
    """Holds what it takes to read a training batch's peaks."""

    input_peak: float
    units: Mapping[str, int]


@dataclass(frozen=True)
class PolicyState:
    """Holds all that training changes in a policy, for a checkpoint. Fields hold numbers, never arrays."""

    next_sample: int
    parameters: Mapping[str, ParameterExponents]
    velocities: Mapping[str, int]  # It holds the slots' exponents. A velocity's has its parameter's name.
    coming: tuple[Peaks, ...]  # the last is the newest


class ScalePolicy:
    """Headers depend on the order of training batches alone, never on when their results arrive.

    Any method that makes a header may raise OutOfRange.
    """

    def __init__(
        self,
        network: Network,
        precision: Precision,
        settings: Settings,
        weights: Mapping[str, Reals] | None = None,
        first: Samples | None = None,
        *,
        state: PolicyState | None = None,
    ) -> None:
        """It starts from `weights` and the run's `first` samples, which seed the peaks, or from `state`."""
        self._network, self._precision, self._settings = network, precision, settings
        self._shifts = Shifts(network, precision)
        self._bank_bits = bank_bits(network, precision)
        self._bits = {node.output_tensor: output_bits(node, precision) for node in network.nodes}
        self._owners = {name: node for node in network.nodes for name in node.parameters}
        self._biased_readers: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self._normalised: set[str] = set()
        for node in network.nodes:
            source = self._shifts.input_sources[node.name][0]
            if node.bias and node.weighted:
                self._biased_readers[source].append((node.weight, node.bias))
            if node.layer.normalises:
                self._normalised |= {source, *self._shifts.error_sources[node.name]}
        self._caps = {node.output_tensor: node.ceiling for node in network.nodes if node.ceiling}
        self._volatile = {self._shifts.logit_source, LOSS_ERROR} | {
            name for node in network.nodes for name in (node.bias, node.error_tensor)
        }
        self._next_sample = 0
        self._parameters: dict[str, ParameterExponents] = {}
        self._optimiser = settings.optimiser
        self._slots: dict[str, int] = {}  # It holds their exponents, by `<parameter>.<slot>`.

        self._under_way: deque[_UnderWay] = deque()
        if state:
            self.restore(state)
            return
        assert weights is not None and first is not None
        peaks: dict[str, float] = {}
        self.initial_state = self._seed_parameters(weights, peaks) | first_statistics(network, weights)
        self._seed_tensors(first, peaks)
        self._newest: Peaks = peaks
        # The peaks for the coming batches: each header takes one, and each result adds one.
        self._coming: deque[Peaks] = deque([peaks] * BATCHES_IN_FLIGHT)

    @property
    def parameters(self) -> Mapping[str, ParameterExponents]:
        """Returns their exponents as they stand after the last header made."""
        return self._parameters

    @property
    def lowest_input_exponent(self) -> int:
        return self._exponent(INPUT, 0)

    def save(self) -> PolicyState:
        """No training batch may be under way."""
        assert not self._under_way
        slots = {name.removesuffix(".velocity"): exponent for name, exponent in self._slots.items()}
        return PolicyState(self._next_sample, self._parameters, slots, tuple(self._coming))

    def restore(self, state: PolicyState) -> None:
        self._next_sample = state.next_sample
        self._parameters = dict(state.parameters)
        self._slots = {
            f"{name}.velocity" if name in self._owners else name: exponent
            for name, exponent in state.velocities.items()
        }
        self._coming, self._newest = deque(state.coming), state.coming[-1]

    def training_header(self, count: int, rate: float, input_peak: float, target_peak: float = 0) -> Header:
        peaks = self._coming.popleft()
        exponents: dict[str, int] = {}
        updates: dict[str, Update] = {}
        header = self._header(count, exponents, updates, training=True)
        self._choose_outputs(header, exponents, peaks, target_peak)
        self._choose_errors(header, exponents, peaks)

        self._parameters = dict(self._parameters)
        units = dict(exponents)
        for name in self._network.trained:
            updates[name] = self._step_parameter(header, name, rate, peaks)
            units[f"{name}.master"] = self._parameters[name].master
        self._under_way.append(_UnderWay(input_peak, units | self._slots))
        self._next_sample += count
        return header

    def observe(self, result: BatchResult) -> None:
        """Take the result of the oldest training batch under way."""
        batch = self._under_way.popleft()
        seen = {name: math.ldexp(peak, batch.units[name]) for name, peak in result.peaks.items()}
        seen[INPUT] = batch.input_peak
        # Frozen parameters report nothing.
        self._newest = {
            name: max(seen.get(name, peak), _PEAK_DECAY * peak) for name, peak in self._newest.items()
        }
        self._coming.append(self._newest)

    def evaluation_header(self, count: int, target_peak: float = 0) -> Header:
        """No training batch may be under way, or the accuracy would depend on timing."""
        assert not self._under_way
        exponents: dict[str, int] = {}
        header = self._header(count, exponents, {}, training=False)
        self._choose_outputs(header, exponents, self._newest, target_peak)
        return header

    def operands(self, header: Header, batch: Samples) -> tuple[Integers, Integers]:
        """Returns the samples and the labels, as a device takes them."""
        samples = batch.quantised(header.exponents[INPUT], operand_bits(self._precision))
        return samples, device_labels(self._network, self._shifts, header, batch)

    def _header(
        self, count: int, exponents: Mapping[str, int], updates: Mapping[str, Update], *, training: bool
    ) -> Header:
        """The caller fills in `exponents` and `updates`, since each entry depends on those before it."""
        seed, (lag, dense_lag) = self._settings.seed, self._settings.lags_after(self._next_sample)
        return Header(
            training, count, self._next_sample, seed, lag, dense_lag, exponents, self._parameters, updates
        )

    def _choose_outputs(
        self, header: Header, exponents: dict[str, int], peaks: Peaks, target_peak: float
    ) -> None:
        exponents[INPUT] = self._exponent(INPUT, peaks[INPUT])
        for node in self._network.nodes:
            if node.rounds_output:
                sums = self._shifts.output_floor(header, node)
                tensor = node.output_tensor
                exponents[tensor] = self._exponent(
                    tensor, peaks[tensor], sums, *self._room(tensor, target_peak)
                )

    def _room(self, tensor: str, target_peak: float) -> list[int]:
        """Targets share the outputs' exponent. The host knows a batch's beforehand, so none saturates."""
        if tensor != self._shifts.logit_source or not target_peak:
            return []
        return [exponent_for("the targets", target_peak, TARGET_BITS) - 1]  # they need no headroom

    def _choose_errors(self, header: Header, exponents: dict[str, int], peaks: Peaks) -> None:
        floor = self._shifts.loss_sum_exponent(header)
        exponents[LOSS_ERROR] = self._exponent(LOSS_ERROR, peaks[LOSS_ERROR], floor)
        for node in reversed(self._network.nodes):
            if node.rounds_error:
                sums = self._shifts.error_floor(header, node)
                tensor = node.error_tensor
                exponents[tensor] = self._exponent(tensor, peaks[tensor], sums)

    def _exponent(self, tensor: str, peak: float, *floors: int) -> int:
        """Returns one that holds a tensor's peak, its sums and the bias that it will meet."""
        bits = self._bits.get(tensor, operand_bits(self._precision))
        peak = min(peak, self._caps.get(tensor, peak))
        exponent = max((exponent_for(tensor, peak, bits, volatile=tensor in self._volatile), *floors))
        for names in self._biased_readers.get(tensor, ()):
            weight, bias = (self._parameters[name] for name in names)
            gap = max(bias.older - weight.older, bias.newer - weight.newer)
            exponent = max(exponent, gap - bias_lift(self._precision))
        traits = self._network.criterion.traits
        if tensor == self._shifts.logit_source and exponent > traits.largest_exponent:
            raise OutOfRange(f"the {traits.noun} overflowed")
        if tensor in self._normalised and exponent > MAX_NORMALISED_EXPONENT:
            raise OutOfRange(f"{tensor} reached {peak:.3g}, too much to normalise")
        return exponent

    def _step_parameter(self, header: Header, name: str, rate: float, peaks: Peaks) -> Update:
        """Choose a parameter's next exponents, and the update that takes it there."""
        settings, node, before = self._settings, self._owners[name], header.parameters[name]
        slots, reach = self._optimiser.slots, self._reach(name, peaks, rate)
        least = {slot: exponent_for(name, peaks[f"{name}.{slot}"], MASTER_BITS) for slot in slots}
        least |= {"master": exponent_for(name, reach, MASTER_BITS), "bank": self._bank_exponent(name, reach)}
        lag = settings.lag_of(node, header.first_sample + header.count) / settings.batch_size
        step = Step(header.count, self._shifts.gradient_exponent(header, node, name), rate, lag)
        given = {slot: self._slots[f"{name}.{slot}"] for slot in slots} | {"master": before.master}
        update, after = self._optimiser.update(step, given, least)
        self._parameters[name] = ParameterExponents(after["master"], before.newer, after["bank"])
        self._slots |= {f"{name}.{slot}": after[slot] for slot in slots}
        return update

    def _bank_exponent(self, name: str, reach: float) -> int:
        return exponent_for(name, reach, self._bank_bits[name], volatile=name in self._volatile)

    def _reach(self, name: str, peaks: Peaks, rate: float) -> float:
        """Returns the peak that a parameter's exponents must hold. One of all zeros needs room to move."""
        slots = {slot: peaks[f"{name}.{slot}"] for slot in self._optimiser.slots}
        reach = max(peaks[f"{name}.master"], self._optimiser.travel(slots, rate))
        bias = self._owners[name].bias
        if bias and name != bias:
            return max(reach, _SMALLEST_WEIGHT_TO_BIAS * self._reach(bias, peaks, rate))
        return reach

    def _seed_parameters(
        self, weights: Mapping[str, Reals], peaks: dict[str, float]
    ) -> dict[str, ParameterState]:
        for name, node in self._owners.items():
            # Biases often start at zero, and soon grow to the size of their weights.
            peaks[f"{name}.master"] = max(float(np.abs(weights[each]).max()) for each in (name, node.weight))
            peaks |= self._first_peaks(name, peaks, gradient=0)
        state = {}
        for name, bits in self._bank_bits.items():
            reach = self._reach(name, peaks, rate=0)
            exponent, bank_exponent = exponent_for(name, reach, MASTER_BITS), self._bank_exponent(name, reach)
            master = quantise(weights[name], exponent, MASTER_BITS)
            bank = round_to_bank(master, bank_exponent - exponent, bits)
            state[name] = self._optimiser.first_state(master, bank)
            self._parameters[name] = ParameterExponents(exponent, bank_exponent, bank_exponent)
        return state

    def _seed_tensors(self, samples: Samples, peaks: dict[str, float]) -> None:
        """Run the reference, giving each tensor the exponent for its own peak. Floats vary by machine.

        Normalisations that track their samples start from these samples' statistics.
        """
        training = not self._network.forward_only
        peaks[INPUT] = samples.usual_peak(operand_bits(self._precision)) if training else samples.peak()
        exponents = {INPUT: self._exponent(INPUT, peaks[INPUT])}

        def calibrate(tensor: str, peak: float, floor: int) -> None:
            room = self._room(tensor, samples.target_peak())
            peaks[tensor], exponents[tensor] = peak, self._exponent(tensor, peak, floor, *room)

        header = replace(self._header(len(samples), exponents, {}, training=training), lag=0, dense_lag=0)
        banks = {name: (state.older, state.newer) for name, state in self.initial_state.items()}
        batch = Propagation(
            self._network, self._precision, header, banks, self.initial_state, calibrate=calibrate
        )
        batch.propagate(samples.quantised(exponents[INPUT], operand_bits(self._precision)))
        if not training:
            return
        self.initial_state |= batch.measured
        batch.take_loss(device_labels(self._network, self._shifts, header, samples))
        for name, sums in batch.backward().items():
            exponent = self._shifts.gradient_exponent(header, self._owners[name], name)
            first = self._first_peaks(name, peaks, math.ldexp(magnitude(sums), exponent) / len(samples))
            peaks |= first
            self._slots |= {slot: exponent_for(name, peak, MASTER_BITS) for slot, peak in first.items()}

    def _first_peaks(self, name: str, peaks: Peaks, gradient: float) -> dict[str, float]:
        first = self._optimiser.first_peaks(peaks[f"{name}.master"], gradient)
        return {f"{name}.{slot}": peak for slot, peak in first.items()}


def device_labels(network: Network, shifts: Shifts, header: Header, batch: Samples) -> Integers:
    """Returns classes as they are, and targets in the outputs' units."""
    if not network.real_targets:
        return batch.labels
    return quantise(batch.labels, shifts.logit_exponent(header), TARGET_BITS)

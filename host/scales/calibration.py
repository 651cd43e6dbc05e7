"""Fits a run's last exponents to its training data. Training's own follow only its last few batches."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from gradchain.host.data import Dataset, Samples
from gradchain.host.data.split import Batches
from gradchain.host.device.interface import Device
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.scales.policy import Peaks, PolicyState, ScalePolicy
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.network import INPUT
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.shifts import Shifts

# Samples that are measured together, and so share the fate of an outlier among them.
_GROUP = 32
# One sample is measured for so many that were trained on, within these bounds.
_TRAINED_FOR_EACH, _FEWEST, _MOST = 8, 256, 4096
_MOST_SEARCHED_VALUES, _SEARCHED_AT_ONCE = 2**26, 2**20
# A tensor's range may be this many times its usual peak. Beyond that, holding a rare sample would cost all
# the others their resolution. At int8, the loss decides.
_WIDEST_AT_16_BITS = 128
# A peak is measured at an exponent that holds it, with no more than this many bits unused.
_MOST_UNUSED_BITS = 3

PolicyFor = Callable[[Peaks], ScalePolicy]


def with_peaks(state: PolicyState, peaks: Peaks | None) -> PolicyState:
    """Returns a state for evaluation alone, which reads only the newest peaks."""
    return replace(state, coming=({**state.coming[-1], **(peaks or {})},))


def calibration_samples(data: Dataset, settings: Settings, trained: int) -> Batches:
    """Yields groups of training samples: some at random, and then those with the most extreme values.

    `trained` counts the samples that the run has trained on, so that the cost stays a small share of its.
    """
    data = replace(data, options=replace(data.options, shuffle=True, crop=0, flip=False))
    group, values = min(_GROUP, settings.batch_size), data.first(1).images.size
    count = min(max(trained // _TRAINED_FOR_EACH, min(trained // 2, _FEWEST), group), _MOST)
    searched = max(min(trained, _MOST_SEARCHED_VALUES // values), count)
    size = group * max(min(_SEARCHED_AT_ONCE // values, searched) // group, 1)
    kept, seen = min(group, count // _TRAINED_FOR_EACH), 0
    extremes: dict[str, Samples] = {}
    with closing(data.batches(size, settings.seed)) as batches:
        for batch in batches:
            for start in range(0, min(count - seen, len(batch)), group):
                yield batch.take(slice(start, start + group))
            for part in ("inputs", "targets") if batch.target_peak() else ("inputs",):
                extremes[part] = _most_extreme(batch, extremes.get(part), part, kept)
            if (seen := seen + len(batch)) >= searched:
                break
    # In groups that double, so that an outlier takes few others with it.
    for ranked in extremes.values():
        yield from (
            ranked.take(slice(2**bit - 1, 2 ** (bit + 1) - 1)) for bit in range(len(ranked).bit_length())
        )


def _most_extreme(batch: Samples, earlier: Samples | None, part: str, count: int) -> Samples:
    """Returns the most extreme samples, from the most extreme down."""
    batch = Samples.joined([earlier, batch]) if earlier else batch
    sizes = np.abs(batch.real() if part == "inputs" else batch.labels).reshape(len(batch), -1).max(axis=1)
    return batch.take(np.argsort(-sizes, kind="stable")[:count])


def calibrated_peaks(
    device: Device,
    network: Network,
    precision: Precision,
    policy_for: PolicyFor,
    groups: Iterable[Samples],
    target_peak: float,
) -> Peaks:
    """Returns the peaks to evaluate with, as the device measures them with the weights that it holds."""
    measured: list[Peaks] = []
    size = 0
    for group in groups:
        size = max(size, len(group))
        with suppress(OutOfRange):  # an outlier that no exponent holds
            measured.append(_measured(device, network, policy_for, group, measured[-1] if measured else {}))
    if not measured:
        return {}
    peaks, widest = {}, network.criterion.traits.widest_range if precision == "int8" else _WIDEST_AT_16_BITS
    # The usual peak is the median for a full group, however small the run's batches are.
    rank = next(n for n in range(len(measured)) if 2**size * (n + 1) ** _GROUP >= len(measured) ** _GROUP)
    for tensor in measured[0]:
        seen = sorted(each[tensor] for each in measured)
        usual = seen[rank]
        peaks[tensor] = max(peak for peak in seen if peak <= widest * usual or not usual)
    # Targets share the outputs' exponent, which would otherwise have to vary from batch to batch.
    outputs = Shifts(network, precision).logit_source
    return peaks | {outputs: max(peaks[outputs], target_peak)}


def _measured(device: Device, network: Network, policy_for: PolicyFor, group: Samples, guess: Peaks) -> Peaks:
    """A tensor that is clipped or coarse hides the peaks after it, so it may take a try for each layer."""
    peaks = {**guess, INPUT: group.peak()}
    for _ in range(len(network.nodes) + 1):
        # With a bit to spare, the first try nearly always does.
        policy = policy_for({tensor: 2 * peak for tensor, peak in peaks.items()})
        header = policy.evaluation_header(len(group), group.target_peak())
        device.submit(header, *policy.operands(header, group))
        used = header.exponents
        peaks |= {tensor: math.ldexp(peak, used[tensor]) for tensor, peak in device.result().peaks.items()}
        needed = policy_for(peaks).evaluation_header(len(group), group.target_peak()).exponents
        if all(0 <= used[tensor] - needed[tensor] <= _MOST_UNUSED_BITS for tensor in used):
            break
    return peaks

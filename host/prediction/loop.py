"""Runs inputs through a forward-only network, the same way on every device."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gradchain.host.data import Samples
from gradchain.host.data.inputs import Inputs
from gradchain.host.device.interface import Device, in_flight
from gradchain.host.prediction.trained import Trained
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.network import INPUT
from gradchain.hwgen.numbers import Precision, largest, operand_bits, output_bits
from gradchain.hwgen.protocol.batch import Header, Integers
from gradchain.hwgen.report.titles import titled
from gradchain.hwgen.shifts import Shifts
from gradchain.hwgen.support.errors import log
from gradchain.hwgen.support.progress import CountProgress

FORMAT = 1


@dataclass(frozen=True, eq=False)
class Prediction:
    """Each array has a row for each input, in the inputs' order."""

    values: NDArray[np.float64]  # in the targets' units, or a classifier's logits
    classifies: bool
    output_names: tuple[str, ...] | None  # the classes' or the targets', if the training data had them
    files: tuple[str, ...] | None = field(repr=False)  # if the inputs were image files
    saturated: dict[str, float]  # for each tensor that was clipped, its peak over its range
    images_per_second: float

    @property
    def classes(self) -> Integers | None:
        return self.values.argmax(axis=1) if self.classifies else None

    @property
    def names(self) -> list[str] | None:
        """Names each input's class. One that has no name goes by its number."""
        if (classes := self.classes) is None:
            return None
        known = self.output_names or ()
        return [known[number] if number < len(known) else str(number) for number in classes.tolist()]

    @property
    def probabilities(self) -> NDArray[np.float64] | None:
        if not self.classifies:
            return None
        shares = np.exp(self.values - self.values.max(axis=1, keepdims=True))
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def __len__(self) -> int:
        return len(self.values)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        """Returns the classes, or else the values."""
        return np.array(self.values if self.classes is None else self.classes, dtype, copy=copy)

    def columns(self) -> list[tuple[str, list[Any]]]:
        """Returns it as a table, with its headings."""
        found: list[tuple[str, list[Any]]] = [("file", list(self.files))] if self.files else []
        classes, names, probabilities = self.classes, self.names, self.probabilities
        if classes is None or names is None or probabilities is None:
            headings = self.output_names or [f"y{index}" for index in range(self.values.shape[1])]
            return [*found, *zip(headings, self.values.T.tolist(), strict=True)]
        best = probabilities.max(axis=1).tolist()
        return [*found, ("class", classes.tolist()), ("name", names), ("probability", best)]

    def summary(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "values": self.values.tolist(),
            "classes": None if self.classes is None else self.classes.tolist(),
            "names": self.names,
            "output_names": self.output_names,
            "files": self.files,
            "saturated": self.saturated,
            "images_per_second": self.images_per_second,
        }


def predict(
    device: Device,
    network: Network,
    precision: Precision,
    trained: Trained,
    inputs: Inputs,
    batch_size: int,
    progress: CountProgress | None = None,
) -> Prediction:
    """The device holds `trained.states` already. No input's result depends on another input."""
    scales, preparation, bits = trained.scales, trained.preparation, operand_bits(precision)
    peaks: dict[str, float] = {INPUT: 0}

    def header(count: int) -> Header:
        return Header(False, count, 0, 0, 0, 0, scales.exponents, scales.parameters, {})

    def batches() -> Iterator[tuple[Header, Integers, Integers, None]]:
        for images in inputs.batches(batch_size):
            batch = Samples.unlabelled(images, preparation.normalisation)
            peaks[INPUT] = max(peaks[INPUT], batch.peak() * 2.0 ** -scales.exponents[INPUT])
            yield header(len(batch)), batch.quantised(scales.exponents[INPUT], bits), batch.labels, None

    values, done, start = np.empty((len(inputs), network.classes)), 0, time.perf_counter()
    for _, result in in_flight(device, batches()):
        assert result.outputs is not None
        values[done : done + len(result.outputs)] = result.outputs
        done += len(result.outputs)
        peaks |= {tensor: max(peak, peaks.get(tensor, 0)) for tensor, peak in result.peaks.items()}
        if progress:
            progress(done, len(inputs))
    rate = done / (time.perf_counter() - start)
    values *= math.ldexp(1, Shifts(network, precision).logit_exponent(header(0)))
    if targets := preparation.target_normalisation:
        values = values * targets.deviation + targets.mean
    saturated = _saturated(network, precision, trained, peaks)
    if max(saturated.values(), default=0) > network.criterion.traits.worrying_peak:
        worst = max(saturated, key=saturated.__getitem__)
        log.warning(
            "%s reached %.3g times its range and was clipped, so some results are off. Check that the "
            "inputs are scaled as in training, or give calibration data that covers them.",
            titled(network, worst),
            saturated[worst],
        )
    return Prediction(
        values, network.criterion.traits.scores_hits, preparation.output_names, inputs.files, saturated, rate
    )


def _saturated(
    network: Network, precision: Precision, trained: Trained, peaks: dict[str, float]
) -> dict[str, float]:
    ratios = {INPUT: peaks[INPUT] / largest(operand_bits(precision))}
    for node in network.nodes:
        if node.rounds_output:
            tensor, limit = node.output_tensor, largest(output_bits(node, precision))
            # What a rectifier would cut off anyway is not lost.
            kept = math.ldexp(node.ceiling or math.inf, -trained.scales.exponents[tensor])
            ratios[tensor] = min(peaks[tensor], kept) / limit
    return {tensor: ratio for tensor, ratio in ratios.items() if ratio > 1}

"""Records a run's metrics as it goes. docs/formats.md describes each line."""

import json
import math
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.network import INPUT
from gradchain.hwgen.numbers import MASTER_BITS, Precision, largest, operand_bits, output_bits
from gradchain.hwgen.protocol.batch import BatchResult, Header, ParameterExponents
from gradchain.hwgen.support.errors import InputError

FORMAT = 1
METRICS_FILE = "metrics.jsonl"

# Lines for each doubling of the step count. Their spacing ignores the run's length, which may grow.
_STEP_LINES, _TENSOR_LINES = 256, 32
# Results come in bunches, above all when the device drains, so a rate spans this many steps or more.
_RATE_STEPS = 32

Line = dict[str, Any]


@dataclass(frozen=True)
class Epoch:
    """Describes one pass over the training set, or the part of one in which the run ended."""

    steps: int  # since the run began
    loss: float  # this and `accuracy` are means over the samples as they were trained on
    accuracy: float | None  # None in regression
    test_loss: float | None  # None if there is no test set
    test_accuracy: float | None

    def tested(self, tally: "Tally") -> "Epoch":
        """Adds the figures of an evaluation, which is empty if there is no test set."""
        loss, accuracy = tally.means() if tally.count else (None, None)
        return replace(self, test_loss=loss, test_accuracy=accuracy)


class Score(NamedTuple):
    """Holds one batch's figures."""

    samples: int
    loss: float  # summed
    correct: int | None  # None in regression


@dataclass
class Tally:
    count: int = 0
    loss: float = 0.0
    correct: int | None = None

    def add(self, score: Score) -> None:
        self.count += score.samples
        self.loss += score.loss
        if score.correct is not None:
            self.correct = (self.correct or 0) + score.correct

    def means(self) -> tuple[float, float | None]:
        """Returns the loss and the accuracy."""
        return self.loss / self.count, None if self.correct is None else self.correct / self.count


@dataclass(frozen=True)
class SentBatch:
    """Describes a training batch, as it was sent."""

    header: Header
    rate: float
    input_peak: float
    parameters: Mapping[str, ParameterExponents]  # after its update


@dataclass
class MetricsState:
    """Holds what has been seen and not yet written."""

    written: int = 0  # bytes
    tally: Tally = field(default_factory=Tally)
    rate: float = 0.0
    # The step, and the images and seconds so far, at recent lines of steps.
    marks: list[tuple[int, int, float]] = field(default_factory=lambda: [(0, 0, 0.0)])
    tensors: dict[str, tuple[int, float, int]] = field(default_factory=dict)  # exponent, peak, saturations
    batches: int = 0  # that `tensors` covers


class Metrics:
    def __init__(
        self, network: Network, precision: Precision, write: Callable[[Line], int], state: MetricsState
    ) -> None:
        """`write` takes a line and gives its length."""
        self._write, self._state = write, deepcopy(state)
        self._operand_bits = operand_bits(precision)
        self._bits = {node.output_tensor: output_bits(node, precision) for node in network.nodes}

    def save(self) -> MetricsState:
        return deepcopy(self._state)

    def step(self, number: int, seconds: float, step: SentBatch, result: BatchResult, score: Score) -> None:
        state, exponents = self._state, step.header.exponents
        state.tally.add(score)
        state.rate = step.rate
        state.batches += 1
        self._see(INPUT, exponents[INPUT], math.ldexp(step.input_peak, -exponents[INPUT]), self._operand_bits)
        for name, peak in result.peaks.items():
            parameter, _, part = name.rpartition(".")
            if name in exponents:
                self._see(name, exponents[name], peak, self._bits.get(name, self._operand_bits))
            elif part == "master" and parameter in step.parameters:
                self._see(name, step.parameters[parameter].master, peak, MASTER_BITS)
        if _is_due(number, _STEP_LINES):
            self._write_steps(number, seconds)
        if _is_due(number, _TENSOR_LINES):
            self._write_tensors(number)

    def epoch(self, number: int, epoch: Epoch) -> None:
        figures = asdict(epoch)
        self._line({"kind": "epoch", "step": figures.pop("steps"), "epoch": number} | figures)

    def flush(self, number: int, seconds: float) -> None:
        if self._state.tally.count:
            self._write_steps(number, seconds)
        if self._state.batches:
            self._write_tensors(number)

    def _see(self, name: str, exponent: int, peak: float, bits: int) -> None:
        _, highest, saturations = self._state.tensors.get(name, (0, 0.0, 0))
        saturations += peak > largest(bits)
        self._state.tensors[name] = exponent, max(highest, math.ldexp(peak, exponent)), saturations

    def _write_steps(self, number: int, seconds: float) -> None:
        state = self._state
        loss, accuracy = state.tally.means()
        marks, images = state.marks, state.marks[-1][1] + state.tally.count
        while len(marks) > 1 and marks[1][0] <= number - _RATE_STEPS:
            del marks[0]
        speed = (images - marks[0][1]) / max(seconds - marks[0][2], 1e-9)
        marks.append((number, images, seconds))
        figures = {"loss": loss, "accuracy": accuracy, "lr": state.rate, "images_per_second": speed}
        self._line(
            {"kind": "step", "step": number} | {name: v and _short(v, 6) for name, v in figures.items()}
        )
        state.tally = Tally()

    def _write_tensors(self, number: int) -> None:
        state = self._state
        exponents, peaks, saturations = zip(*(seen for _, seen in sorted(state.tensors.items())), strict=True)
        self._line(
            {
                "kind": "tensors",
                "step": number,
                "batches": state.batches,
                "exponent": exponents,
                "peak": [_short(peak, 3) for peak in peaks],
                "saturated": saturations,
            }
        )
        state.tensors, state.batches = dict.fromkeys(state.tensors, (0, 0.0, 0)), 0

    def _line(self, line: Line) -> None:
        state = self._state
        if not state.written:
            state.written = self._write({"kind": "run", "format": FORMAT, "tensors": sorted(state.tensors)})
        state.written += self._write(line)


def read_metrics(folder: Path) -> list[Line]:
    """Returns every line. A last line that is still being written is left out."""
    path = folder / METRICS_FILE
    try:
        lines = [json.loads(line) for line in path.read_bytes().split(b"\n")[:-1]]
        found = lines[0]["format"] if lines else FORMAT
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}). Name a run's folder.") from None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}). Copy it again, or delete it.") from None
    if found != FORMAT:
        raise InputError(
            f"{path} has format {found}, but this gradchain reads format {FORMAT}. "
            "Use the version that wrote it."
        )
    return lines


def _is_due(step: int, lines_per_doubling: int) -> bool:
    return step % max((1 << step.bit_length() - 1) // lines_per_doubling, 1) == 0


def _short(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")

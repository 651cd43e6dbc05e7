"""Makes short training runs on the reference, with a record of what the host would send to a chain."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from gradchain.host.chain.command_encoder import CommandEncoder
from gradchain.host.chain.device import ChainDevice
from gradchain.host.data import Samples
from gradchain.host.device.streams import Beats
from gradchain.host.scales.policy import ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.weights import he_normal
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.numbers import MASTER_BITS, largest
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.protocol.commands import COMMANDS, LABELS, REPORT_LANES, REPORTS, Operation
from gradchain.hwgen.reference import Reference, Trace
from gradchain.hwgen.reference.step import bank_bits
from gradchain.hwgen.support.sizes import ceil_div
from gradchain.sim.verify.benches import pass_samples

# Batches are cut down to about this many cycles, so that any design stays tractable.
_TRAINING_CYCLES = 6_000
_EXTREME_CYCLES = 50_000
_FEWEST_SAMPLES = 4
# Samples that seed the exponents lie within 1, so larger ones saturate until the exponents follow.
_LARGER, _SATURATING = 3, 64.0

State = Mapping[str, ParameterState]


@dataclass(frozen=True)
class Round:
    """Commands that ask each kernel for one answer. Only a batch's own round has a trace and a result."""

    commands: Beats
    before: State
    header: Header | None = None
    trace: Trace = field(default_factory=dict)
    result: BatchResult | None = None


@dataclass(frozen=True)
class Scenario:
    sent: Mapping[str, Beats]  # by the host's port
    rounds: tuple[Round, ...]
    loading: int  # so many of the first commands load the parameters


def training(manifest: Manifest, seed: int, *, export: bool = True) -> Scenario:
    """Runs five updates, with new exponents from the fourth, a short batch, an evaluation and an export."""
    size = _batch_size(manifest, _TRAINING_CYCLES)
    # The design's lags, in proportion.
    lag, dense_lag = (ceil_div(lag * size, manifest.batch_size) for lag in (manifest.lag, manifest.dense_lag))
    script = _Script(manifest, seed, size, lag, dense_lag)
    script.load(script.policy.initial_state)
    for count in (size, size, max(lag - 1, 1), size):
        script.train(script.samples(count, scale=_LARGER))
    script.evaluate(script.samples(size, scale=_LARGER))
    script.train(script.samples(size, scale=_LARGER))
    return script.finish(export=export)


def without_lag(manifest: Manifest, seed: int) -> Scenario:
    size = min(2, _most_samples(manifest))
    script = _Script(manifest, seed, size, 0, 0)
    script.load(script.policy.initial_state)
    for _ in range(2):
        script.train(script.samples(size))
    return script.finish()


def extremes(manifest: Manifest, seed: int) -> Scenario:
    """Runs one batch, with no bank swap inside it, in which every sample and parameter is at its limit."""
    size = _batch_size(manifest, _EXTREME_CYCLES)
    script = _Script(manifest, seed, size, 0, 0)
    banks, limits = bank_bits(manifest.network, manifest.precision), {}
    for name, shape in manifest.network.parameters.items():
        widths = (MASTER_BITS, MASTER_BITS, banks[name], banks[name])
        limits[name] = ParameterState(*(script.signs(shape) * largest(bits) for bits in widths))
    if manifest.network.forward_only:  # the chain keeps the bank, and the reference rounds the master
        for name, at in script.policy.parameters.items():
            limits[name] = replace(limits[name], master=limits[name].newer << at.newer - at.master)
    script.load({**script.policy.initial_state, **limits})
    batch = script.samples(size)
    script.train(Samples(script.signs(batch.images.shape) * _SATURATING, batch.labels))
    return script.finish()


def _batch_size(manifest: Manifest, cycles: int) -> int:
    wanted = max(_FEWEST_SAMPLES, pass_samples(manifest), cycles // manifest.summary.period)
    return min(_most_samples(manifest), wanted)


def _most_samples(manifest: Manifest) -> int:
    return ceil_div(manifest.batch_size, manifest.summary.replicas)


@dataclass(frozen=True)
class _Blank:
    count: int

    def has_come(self) -> bool:
        return True

    def wait(self, watch: Callable[[], None] | None = None) -> Beats:
        return np.zeros((self.count, REPORT_LANES), np.uint32)


class _Recorder:
    """Takes the place of a chain's streams. Its answers are blank: the reference gives the real ones."""

    def __init__(self) -> None:
        self.sent: dict[str, list[Beats]] = {}
        self.rounds: list[Beats] = []  # the commands that each read of the reports follows

    def write(self, port: str, beats: Beats) -> None:
        self.sent.setdefault(port, []).append(beats.copy())

    def read(self, port: str, count: int) -> _Blank:
        if port == REPORTS:
            self.rounds.append(self.sent[COMMANDS][-1])
        return _Blank(count)

    def close(self) -> None:
        """It holds nothing that needs closing."""


class _Script:
    """Steps the host and the reference together."""

    _reference: Reference  # these two come with `load`
    _loading: int

    def __init__(self, manifest: Manifest, seed: int, size: int, lag: int, dense_lag: int) -> None:
        self._stride = manifest.summary.replicas  # a replica runs alone
        self._network, self._precision = manifest.network, manifest.precision
        self._random = np.random.default_rng(seed)
        self._settings = Settings(seed=seed, batch_size=size, lag=lag, dense_lag=dense_lag, weight_decay=0.01)
        # Biases are mostly positive, so that few ReLUs are dead.
        weights = {
            name: self._random.normal(0.3, 0.2, values.shape) if values.ndim == 1 else values
            for name, values in he_normal(self._network, seed).items()
        }
        weights |= {
            name: self._random.uniform(0.2, 1.5, values.shape)
            for name, values in weights.items()
            if name in self._network.variances
        }
        self.policy = ScalePolicy(self._network, self._precision, self._settings, weights, self.samples(size))
        self._recorder = _Recorder()
        # Without wires, the host leaves the links for the bench to open.
        self._host = ChainDevice(manifest.model_copy(update={"wires": ()}), self._recorder)
        self._last_swap = CommandEncoder(manifest).banks(Operation.REST, swap=True)
        self._rounds: list[Round] = []

    def samples(self, count: int, scale: float = 1) -> Samples:
        channels, height, width = self._network.input_shape
        images = scale * self._random.uniform(-1, 1, (count, height, width, channels))
        if self._network.real_targets:
            return Samples(images, scale * self._random.normal(size=(count, self._network.classes)))
        return Samples(images, self._random.integers(self._network.classes, size=count))

    def signs(self, shape: tuple[int, ...]) -> Integers:
        """The first sample or channel is all plus and the second all minus, so sums reach their bounds."""
        signs: Integers = self._random.choice([-1, 1], shape)
        signs[:1], signs[1:2] = 1, -1
        return signs

    def load(self, state: State) -> None:
        self._reference = Reference(self._network, self._precision, state)
        self._host.load(state)
        self._loading = sum(map(len, self._recorder.sent[COMMANDS]))
        self._note_rounds()

    def train(self, batch: Samples) -> None:
        """A forward-only design evaluates instead."""
        if self._network.forward_only:
            self.evaluate(batch)
            return
        header = self.policy.training_header(len(batch), self._settings.lr, batch.peak(), batch.target_peak())
        self.policy.observe(self._run(header, batch))

    def evaluate(self, batch: Samples) -> None:
        self._run(self.policy.evaluation_header(len(batch), batch.target_peak()), batch)

    def finish(self, *, export: bool = False) -> Scenario:
        if export:
            self._host.export()
        # A normalisation's spare bank waits in a FIFO, and a bench must read its inputs to their ends.
        self._recorder.write(COMMANDS, self._last_swap)
        self._recorder.read(REPORTS, 0)
        self._note_rounds()
        sent = {port: np.concatenate(parts) for port, parts in self._recorder.sent.items()}
        return Scenario(sent, tuple(self._rounds), self._loading)

    def _run(self, header: Header, batch: Samples) -> BatchResult:
        header = replace(header, stride=self._stride)
        samples, labels = self.policy.operands(header, batch)
        self._host.submit(header, samples, labels)
        self._note_rounds(header)
        own = self._rounds.pop()
        trace: Trace = {LABELS: labels.reshape(len(labels), 1, 1, -1)}
        result = self._reference.run(header, samples, labels, trace)
        self._rounds.append(Round(own.commands, own.before, header, trace, result))
        return result

    def _note_rounds(self, header: Header | None = None) -> None:
        new = self._recorder.rounds[len(self._rounds) :]
        self._rounds += [Round(commands, dict(self._reference.state), header) for commands in new]

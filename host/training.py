"""The training loop, the same for every device."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from gradchain.host.data import Dataset, DataSource, Samples, load_data
from gradchain.host.device import BATCHES_IN_FLIGHT, Device
from gradchain.host.divergence import Watch, diverged
from gradchain.host.peaks import OutOfRange
from gradchain.host.run import Epoch, Run, check_run_folder
from gradchain.host.scales import SEED_SAMPLES, ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.weights import checked_weights, he_normal
from gradchain.hwgen.batch import BatchResult, Header, Integers
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.network import INPUT
from gradchain.hwgen.numbers import LOSS_BITS, Precision, operand_bits

__all__ = ["Progress", "Settings", "train"]


@dataclass(frozen=True)
class Progress:
    """Reported after each training batch, and again after each evaluation."""

    step: int  # finished so far
    steps: int
    epoch: int  # counted from 1
    epochs: int
    loss: float  # the mean over recent batches
    images_per_second: float
    test_accuracy: float | None  # of the latest evaluation


def train(
    device: Device,
    network: Network,
    precision: Precision,
    data: Dataset | DataSource,
    settings: Settings,
    progress: Callable[[Progress], None] | None = None,
    *,
    weights: Mapping[str, ArrayLike] | None = None,
    out: Path | None = None,
) -> Run:
    """Train from `weights`, or else from He-normal ones, and save the run in `out` if that is given.

    The caller closes the device.
    """
    if out is not None:
        check_run_folder(out)
    dataset = data if isinstance(data, Dataset) else load_data(data, network)
    run = _Trainer(device, network, precision, dataset, settings, progress, weights).run()
    if out is not None:
        run.save(out)
    return run


@dataclass
class _Tally:
    count: int = 0
    loss: int = 0
    correct: int = 0

    def add(self, header: Header, result: BatchResult) -> None:
        self.count += header.count
        self.loss += result.loss
        self.correct += result.correct

    def means(self) -> tuple[float, float]:
        """Loss and accuracy."""
        return math.ldexp(self.loss, -LOSS_BITS) / self.count, self.correct / self.count


class _Trainer:
    def __init__(
        self,
        device: Device,
        network: Network,
        precision: Precision,
        data: Dataset,
        settings: Settings,
        progress: Callable[[Progress], None] | None,
        weights: Mapping[str, ArrayLike] | None,
    ) -> None:
        self._device, self._network, self._precision = device, network, precision
        self._data, self._settings, self._progress = data, settings, progress
        self._steps = settings.total_steps(len(data.train))
        self._steps_per_epoch = settings.steps_per_epoch(len(data.train))
        self._epoch_count = -(-self._steps // self._steps_per_epoch)
        self._watch = Watch(network, settings, data.train.labels)
        self._epochs: list[Epoch] = []
        self._step = self._images = 0
        self._seconds = 0.0

        start = he_normal(network, settings.seed) if weights is None else checked_weights(network, weights)
        first = data.train.take(self._order(epoch=0)[:SEED_SAMPLES])
        try:
            self._policy = ScalePolicy(network, precision, settings, start, first)
        except OutOfRange as cause:
            raise InputError(
                f"{data.name}: the first samples reach {first.peak():.3g}, and before any training {cause}. "
                "Scale the data, and the starting weights if they are yours, to about -1 to 1."
            ) from None
        self._check_resolution()

    def run(self) -> Run:
        self._device.load(self._policy.initial_state)
        try:
            for epoch in range(self._epoch_count):
                trained = self._train_epoch(epoch)
                self._epochs.append(Epoch(self._step, *trained.means(), *self._evaluate().means()))
                self._report(epoch)
        except OutOfRange as cause:
            raise diverged(self._settings, self._step, str(cause)) from None
        self._watch.finish(self._step)
        return Run(
            network=self._network,
            precision=self._precision,
            settings=self._settings,
            data=self._data.name,
            normalisation=self._data.train.normalisation,
            epochs=tuple(self._epochs),
            images=self._images,
            seconds=self._seconds,
            states=self._device.export(),
            exponents=self._policy.parameters,
        )

    def _check_resolution(self) -> None:
        """Beside a bias, the input's exponent can only go so low."""
        peak = self._data.train.peak()
        if 0 < peak < math.ldexp(1, self._policy.lowest_input_exponent):
            raise InputError(
                f"{self._data.name}: no sample exceeds {peak:.3g}, which rounds to nothing beside the first "
                "layer's bias. Scale the data to about -1 to 1."
            )

    def _order(self, epoch: int) -> Integers:
        """Depends on the seed and the epoch alone."""
        return np.random.RandomState([self._settings.seed, epoch]).permutation(len(self._data.train))

    def _batches(self, epoch: int) -> Iterator[tuple[Header, Samples]]:
        order, size = self._order(epoch), self._settings.batch_size
        steps = range(epoch * self._steps_per_epoch, self._steps)
        for step, first in zip(steps, range(0, len(order), size), strict=False):
            batch = self._data.train.take(order[first : first + size])
            rate = self._settings.rate(step, self._steps)
            yield self._policy.training_header(len(batch), rate, batch.peak()), batch

    def _train_epoch(self, epoch: int) -> _Tally:
        tally = _Tally()
        origin = time.perf_counter() - self._seconds
        for header, result in self._stream(self._batches(epoch)):
            self._step += 1
            self._images += header.count
            self._seconds = time.perf_counter() - origin
            tally.add(header, result)
            self._policy.observe(result)
            self._watch.observe(self._step, header.count, result)
            self._report(epoch)
        return tally

    def _evaluate(self) -> _Tally:
        test, size = self._data.test, self._settings.batch_size
        batches = (test.take(slice(first, first + size)) for first in range(0, len(test), size))
        tally = _Tally()
        for header, result in self._stream((self._policy.evaluation_header(len(b)), b) for b in batches):
            tally.add(header, result)
        return tally

    def _stream(self, batches: Iterator[tuple[Header, Samples]]) -> Iterator[tuple[Header, BatchResult]]:
        """Keeps the device busy. Batch t + 3 is not asked for until the caller has had batch t's result."""
        under_way: deque[Header] = deque()
        for header, batch in batches:
            samples = batch.quantised(header.exponents[INPUT], operand_bits(self._precision))
            self._device.submit(header, samples, batch.labels)
            under_way.append(header)
            if len(under_way) == BATCHES_IN_FLIGHT:
                yield under_way.popleft(), self._device.result()
        while under_way:
            yield under_way.popleft(), self._device.result()

    def _report(self, epoch: int) -> None:
        if self._progress:
            self._progress(
                Progress(
                    step=self._step,
                    steps=self._steps,
                    epoch=epoch + 1,
                    epochs=self._epoch_count,
                    loss=self._watch.recent_loss,
                    images_per_second=self._images / self._seconds,
                    test_accuracy=self._epochs[-1].test_accuracy if self._epochs else None,
                )
            )

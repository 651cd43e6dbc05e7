"""Runs the training loop, which is the same for every device."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing, nullcontext, suppress
from copy import copy, deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike

from gradchain.host.data import Dataset, DataSource, Samples, load_data
from gradchain.host.data.split import Batches
from gradchain.host.device.interface import Device, in_flight
from gradchain.host.health.divergence import Divergence, Diverging, Watch, remedy
from gradchain.host.health.float_check import Spread, float_check
from gradchain.host.health.metrics import Epoch, Metrics, MetricsState, Score, SentBatch, Tally
from gradchain.host.run import Run, earlier_weights
from gradchain.host.saving import CHECKPOINT_FILE, resuming
from gradchain.host.saving.checkpoint import Checkpoint, Position, RunRecord
from gradchain.host.saving.folder import RunFolder
from gradchain.host.saving.stopping import Stopped, StopRequest
from gradchain.host.scales.calibration import calibrated_peaks, calibration_samples, with_peaks
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.scales.policy import Peaks, ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.column_scales import Start, new_start
from gradchain.host.start.target_scales import loss_unit
from gradchain.host.start.weights import equalised, frozen_weights, starting_weights
from gradchain.host.training.preparation import as_in_training, check_trainable, new_recipe, seeded_policy
from gradchain.hwgen.graph import Network
from gradchain.hwgen.importers.model import StateLayout
from gradchain.hwgen.numbers import Precision, operand_bits
from gradchain.hwgen.protocol.batch import BatchResult, Header
from gradchain.hwgen.shifts import Shifts
from gradchain.hwgen.support.errors import InputError, RunError, log
from gradchain.hwgen.support.sizes import ceil_div

_Tag = TypeVar("_Tag")
_DATA_SCALES = ("normalisation", "folded", "target_normalisation", "folded_targets")


@dataclass(frozen=True)
class Progress:
    """It is reported after each training batch, and again after each evaluation."""

    step: int  # finished so far
    steps: int | None  # this and `epochs` may be unknown for a long stream
    epoch: int  # counted from 1
    epochs: int | None
    loss: float  # the mean over recent batches
    images_per_second: float
    test_accuracy: float | None  # of the latest evaluation
    test_loss: float | None = None


def train(
    device: Device,
    network: Network,
    precision: Precision,
    data: Dataset | DataSource,
    settings: Settings,
    progress: Callable[[Progress], None] | None = None,
    *,
    weights: Mapping[str, ArrayLike] | None = None,
    folder: RunFolder | None = None,
) -> Run:
    """Makes a `Trainer`'s whole run, on a device that is already open. The caller closes the device."""
    with folder or nullcontext():
        dataset = data if isinstance(data, Dataset) else load_data(data, network)
        run = Trainer(network, precision, dataset, settings, weights, folder).run(device, progress)
        if folder:
            run.write_results(folder.path)
    return run


class Trainer:
    """Making one gives the data's notes and refuses what it can, before any device is built."""

    _device: Device
    _progress: Callable[[Progress], None] | None

    def __init__(
        self,
        network: Network,
        precision: Precision,
        data: Dataset,
        settings: Settings,
        weights: Mapping[str, ArrayLike] | None = None,
        folder: RunFolder | None = None,
        layout: StateLayout | None = None,
    ) -> None:
        """It starts from the folder's checkpoint, or else from `weights`, or else from He-normal ones."""
        check_trainable(network)
        saved = folder and folder.take_checkpoint()
        if saved:
            settings = resuming.with_saved_length(settings, saved.record)
            settings = resuming.with_saved_warmup(settings, saved.record)
        self._recipe = new_recipe(network, precision, data, settings)
        self._frozen = frozen_weights(network, starting_weights(network, weights, settings.seed))
        if folder and saved:
            resuming.check_same_run(folder.path, saved.record, self._recipe, settings)
            resuming.check_same_frozen(folder.path, saved.frozen, self._frozen)
        for note in data.notes:
            log.warning("%s", note)
        # Unrepeatable data measures a little differently each time. A resumed run keeps its scales.
        start = saved.record.recipe if saved else new_start(network, data, weights, settings)
        self._recipe = replace(self._recipe, **{name: getattr(start, name) for name in _DATA_SCALES})
        data = as_in_training(data, start)
        if isinstance(start, Start):
            self._policy = seeded_policy(
                network, precision, data, settings, equalised(network, start.weights)
            )
        elif saved:
            self._policy = ScalePolicy(network, precision, settings, state=saved.record.policy)
        if saved and _is_over(saved.record.position, settings, data.count):
            log.warning("The run has made all its steps already. For more, raise --epochs or --steps.")
        self._data, self._settings, self._folder = data, settings, folder
        self._layout = saved.layout if saved else layout or StateLayout()
        self._shifts = Shifts(network, precision)
        self._loss_unit, labels = loss_unit(self._recipe.folded_targets), data.seen_labels(data.survey.labels)
        watched = saved.record.watch if saved else None
        self._watch = Watch(network, settings, labels * math.sqrt(self._loss_unit), watched)
        self._at = saved.record.position if saved else Position(0, 0, 0.0, [], Tally(), 0)
        self._start = saved.states if saved else self._policy.initial_state
        self._unwritten = saved.record.metrics if saved else MetricsState()
        self._calibrated = saved.record.calibrated if saved else None
        self._diverged = saved.record.diverged if saved else None
        self._metrics: Metrics | None = None
        self._stop = StopRequest()
        self._data_failure: BaseException | None = None
        self._checkpoint_due = math.inf

    def run(self, device: Device, progress: Callable[[Progress], None] | None = None) -> Run:
        """Writes metrics and checkpoints to the folder. The results are the caller's to write."""
        self._device, self._progress = device, progress
        device.load(self._start)
        self._start = {}
        if folder := self._folder:
            self._unwritten.written = folder.begin(self._unwritten.written)
            self._metrics = Metrics(
                self._recipe.network, self._recipe.precision, folder.write_line, self._unwritten
            )
            self._checkpoint_due = time.monotonic() + folder.checkpoint_seconds
        try:
            with self._stop.listening() if folder else nullcontext():
                return self._run()
        except (Diverging, OutOfRange) as cause:
            found = Divergence(self._at.step, str(cause))
        raw_targets = self._recipe.network.real_targets and not self._data.target_normalisation
        message = f"Training {found}. {remedy(self._settings, raw_targets=raw_targets)}"
        raise RunError(message + self._mark_diverged(found))

    def _mark_diverged(self, found: Divergence) -> str:
        """Marks the last checkpoint, which may look sound, and gives words for what is still of use."""
        if not self._folder or not (path := self._folder.path / CHECKPOINT_FILE).exists():
            return ""
        # The divergence is the news, even if the folder has a fault too.
        with suppress(InputError, RunError):
            last = Checkpoint.read(path)
            self._folder.write_checkpoint(replace(last, record=replace(last.record, diverged=found)))
        return earlier_weights(self._folder.path)

    def _run(self) -> Run:
        at, settings = self._at, self._settings
        while len(at.epochs) != settings.most_epochs and self._train_epoch():
            if _is_over(at, settings, at.tally.count):
                break
            at.epochs.append(self._end_epoch(self._evaluate(self._policy)))
            at.tally = Tally()
            if self._folder:
                self._pause()
        self._watch.finish(at.step)
        self._diverged = None
        self._calibrated = self._calibrate()
        # The checkpoint leaves out what follows, so that a longer run can take the epoch up where it is.
        checkpoint = self._checkpoint()
        policy, test = self._policy_for(self._calibrated), self._data.test_survey
        spread = Spread(self._recipe.network, test.count if test else None)
        tested = self._evaluate(policy, spread.passing)
        if at.tally.count:
            epochs = (*at.epochs, self._end_epoch(tested))
        else:  # it was resumed only to end where an epoch had
            epochs = (*at.epochs[:-1], at.epochs[-1].tested(tested))
        if self._metrics:
            self._metrics.flush(at.step, at.seconds)
        run = Run(checkpoint, settings, epochs, self._folder.path if self._folder else None)
        if not tested.count:
            return run
        samples, scorer = spread.samples(), partial(self._scores, policy)
        as_saved = replace(samples, normalisation=run.normalisation)
        if scale := self._recipe.folded_targets:
            as_saved = replace(as_saved, labels=samples.labels * scale.deviation + scale.mean)
        checked = float_check(
            run.network, run.weights(), as_saved, samples, tested, scorer, settings.batch_size
        )
        return replace(run, float_check=checked)

    def _train_epoch(self) -> bool:
        """Says whether the epoch's data ran out before the run's steps did."""
        at, settings = self._at, self._settings
        batches = self._data.batches(settings.batch_size, settings.seed, len(at.epochs), at.tally.count)
        with closing(batches):
            while at.step != settings.steps:
                if self._train_until_pause(batches):
                    if not at.tally.count:
                        raise InputError(
                            f"{self._data.name} gave no samples in epoch {len(at.epochs) + 1}. "
                            "Make its __iter__ start afresh."
                        )
                    return True
                if at.step != settings.steps:
                    self._pause()
        return at.tally.count == self._data.count

    def _train_until_pause(self, batches: Iterator[Samples]) -> bool:
        """Says whether the batches ran out. No batch is left under way."""
        at, ran_out = self._at, False

        def steps() -> Iterator[tuple[Header, Samples, SentBatch]]:
            nonlocal ran_out
            number = at.step
            while number != self._settings.steps and not self._stop.signal_number:
                if (batch := self._next(batches)) is None:
                    ran_out = self._data_failure is None
                    return
                rate, peak = self._settings.rate(number, self._recipe.steps), batch.peak()
                usual = batch.usual_peak(operand_bits(self._recipe.precision))
                header = self._policy.training_header(len(batch), rate, usual, batch.target_peak())
                yield header, batch, SentBatch(header, rate, peak, self._policy.parameters)
                number += 1
                if time.monotonic() >= self._checkpoint_due:
                    return

        origin = time.perf_counter() - at.seconds
        for step, result in self._stream(self._policy, steps()):
            count, score = step.header.count, self._score(step.header, result)
            at.step, at.images, at.seconds = at.step + 1, at.images + count, time.perf_counter() - origin
            at.rates = resuming.with_rate(at.rates, step.rate)
            at.tally.add(score)
            self._policy.observe(result)
            self._calibrated = None
            if self._metrics:
                self._metrics.step(at.step, at.seconds, step, result, score)
            self._watch.observe(at.step, result, score)
            self._report(at.epochs[-1] if at.epochs else None)
        return ran_out

    def _until_paused(self, batches: Batches) -> Batches:
        """Whoever takes them calls `_pause_if_asked` afterwards, with no batch under way."""
        with closing(batches):
            while not self._stop.signal_number and (batch := self._next(batches)) is not None:
                yield batch

    def _next(self, batches: Iterator[Samples]) -> Samples | None:
        """A failure waits until the batches under way have been saved."""
        try:
            return next(batches, None)
        except Exception as failure:
            self._data_failure = failure
            return None

    def _calibrate(self) -> Peaks:
        recipe, data = self._recipe, self._data
        targets = data.seen_labels(data.survey.labels) if recipe.network.real_targets else 0
        with closing(
            self._until_paused(calibration_samples(data, self._settings, self._at.images))
        ) as groups:
            peaks = calibrated_peaks(
                self._device,
                recipe.network,
                recipe.precision,
                self._policy_for,
                groups,
                float(np.abs(targets).max()),
            )
        self._pause_if_asked()
        return peaks

    def _policy_for(self, peaks: Peaks) -> ScalePolicy:
        """Returns a policy that evaluates, and leaves training's own as it is."""
        policy = copy(self._policy)
        policy.restore(with_peaks(self._policy.save(), peaks))
        return policy

    def _evaluate(self, policy: ScalePolicy, through: Callable[[Batches], Iterator[Samples]] = iter) -> Tally:
        tally = Tally()
        with closing(self._until_paused(self._data.test_batches(self._settings.batch_size))) as batches:
            for score in self._scores(policy, through(batches)):
                tally.add(score)
        self._pause_if_asked()
        return tally

    def _scores(self, policy: ScalePolicy, batches: Iterable[Samples]) -> Iterator[Score]:
        headed = ((policy.evaluation_header(len(batch), batch.target_peak()), batch) for batch in batches)
        for header, result in self._stream(policy, ((header, batch, header) for header, batch in headed)):
            yield self._score(header, result)

    def _end_epoch(self, tested: Tally) -> Epoch:
        at = self._at
        epoch = Epoch(at.step, *at.tally.means(), None, None).tested(tested)
        if self._metrics:
            self._metrics.epoch(len(at.epochs) + 1, epoch)
        self._report(epoch)
        return epoch

    def _stream(
        self, policy: ScalePolicy, batches: Iterator[tuple[Header, Samples, _Tag]]
    ) -> Iterator[tuple[_Tag, BatchResult]]:
        return in_flight(
            self._device, ((header, *policy.operands(header, batch), tag) for header, batch, tag in batches)
        )

    def _score(self, header: Header, result: BatchResult) -> Score:
        correct = result.correct if self._recipe.network.criterion.traits.scores_hits else None
        return Score(header.count, self._loss_unit * self._shifts.real_loss(header, result.loss), correct)

    def _pause_if_asked(self) -> None:
        if self._stop.signal_number or self._data_failure:
            self._pause()

    def _pause(self) -> None:
        """Save a checkpoint, and then end the run if a signal or the data asked for that."""
        if self._folder and self._at.step:
            self._checkpoint()
        # Ctrl-C also kills a DataLoader's workers, so a signal explains a failure of the data.
        if self._folder and (number := self._stop.signal_number):
            raise Stopped(
                f"Stopped after step {self._at.step:,}. Go on in {self._folder.path} with --resume.", number
            )
        if self._data_failure:
            raise self._data_failure

    def _checkpoint(self) -> Checkpoint:
        unwritten = self._metrics.save() if self._metrics else self._unwritten
        # A resumed run is on its way to the same end until it has passed that step, or finished short of it.
        if self._diverged and self._at.step > self._diverged.step:
            self._diverged = None
        record = RunRecord(
            self._recipe,
            deepcopy(self._at),
            self._policy.save(),
            self._watch.save(),
            unwritten,
            self._calibrated,
            self._diverged,
        )
        checkpoint = Checkpoint(record, self._device.export(), self._layout, self._frozen)
        if self._folder:
            self._folder.write_checkpoint(checkpoint)
            self._checkpoint_due = time.monotonic() + self._folder.checkpoint_seconds
        return checkpoint

    def _report(self, evaluated: Epoch | None) -> None:
        if not self._progress:
            return
        at, steps, count = self._at, self._recipe.steps, self._data.count
        epochs = self._settings.most_epochs
        if steps and count:
            epochs = ceil_div(steps, self._settings.steps_per_epoch(count))
        self._progress(
            Progress(
                step=at.step,
                steps=steps,
                epoch=len(at.epochs) + 1,
                epochs=epochs,
                loss=self._watch.recent_loss,
                images_per_second=at.images / at.seconds,
                test_accuracy=evaluated.test_accuracy if evaluated else None,
                test_loss=evaluated.test_loss if evaluated else None,
            )
        )


def _is_over(at: Position, settings: Settings, epoch_samples: int | None) -> bool:
    epochs = len(at.epochs) + (at.tally.count == epoch_samples)
    return epochs == settings.most_epochs or at.step == settings.steps

import json

import numpy as np
import pytest
from equality import growing_data
from host.recorder import TINY, Recorder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from gradchain.host.health import metrics
from gradchain.host.health.metrics import Metrics, MetricsState, Score, SentBatch
from gradchain.host.saving.folder import RunFolder
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.protocol.batch import BatchResult, Header

DATA = growing_data(TINY, 40)


def run(folder, device=None, **settings):
    settings = Settings(batch_size=4, lr=0.002, **settings)
    return train(device or Recorder(), TINY, "int8", DATA, settings, folder=folder)


def of_kind(folder, kind):
    lines = map(json.loads, (folder / "metrics.jsonl").read_text().splitlines())
    return [line for line in lines if line["kind"] == kind]


def test_lines_thin_out_and_each_covers_every_batch_since_the_last(tmp_path, monkeypatch):
    monkeypatch.setattr(metrics, "_STEP_LINES", 4)
    monkeypatch.setattr(metrics, "_TENSOR_LINES", 2)
    device = Recorder()
    trained = run(RunFolder(tmp_path), device, steps=23, schedule=lambda step: 1 / (1 + step))

    steps = of_kind(tmp_path, "step")
    assert [line["step"] for line in steps] == [1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 20, 23]
    results = [result for _, result in device.steps[16:20]]
    assert steps[-2]["loss"] == pytest.approx(sum(r.loss for r in results) / 2**16 / 16, rel=1e-5)
    assert steps[-2]["accuracy"] == sum(r.correct for r in results) / 16
    assert steps[-2]["lr"] == 0.002 / 20

    epochs = [(line["epoch"], line["step"], line["test_loss"]) for line in of_kind(tmp_path, "epoch")]
    assert epochs == [(number + 1, e.steps, e.test_loss) for number, e in enumerate(trained.epochs)]

    names, lines = of_kind(tmp_path, "run")[0]["tensors"], of_kind(tmp_path, "tensors")
    assert [line["step"] for line in lines] == [1, 2, 3, 4, 6, 8, 12, 16, 23]
    column, saturations = names.index("conv1.output"), 0
    for line in lines:
        covered = device.steps[line["step"] - line["batches"] : line["step"]]
        seen = [
            (result.peaks["conv1.output"], header.exponents["conv1.output"]) for header, result in covered
        ]
        assert line["exponent"][column] == seen[-1][1]
        assert line["peak"][column] == pytest.approx(max(peak * 2.0**at for peak, at in seen), rel=0.01)
        assert line["saturated"][column] == sum(peak > 127 for peak, _ in seen)
        saturations += line["saturated"][column]
    assert saturations
    peak = lines[-1]["peak"][names.index("fc.weight.master")]
    assert peak == pytest.approx(np.abs(trained.weights()["fc.weight"]).max(), rel=0.02)
    assert {"input", "loss_error", "fc.error"} <= set(names)


def test_tensorboard_reads_each_step_once_after_a_resume(tmp_path):
    run(RunFolder(tmp_path, tensorboard=True), steps=7)
    trained = run(RunFolder(tmp_path, resume=True, tensorboard=True), steps=20)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    losses = events.Scalars("train/loss")
    assert [event.step for event in losses] == list(range(1, 21))
    assert [event.value for event in losses] == pytest.approx([x["loss"] for x in of_kind(tmp_path, "step")])
    tested = [(event.step, pytest.approx(event.value)) for event in events.Scalars("epoch/test_loss")]
    assert tested == [(epoch.steps, epoch.test_loss) for epoch in trained.epochs]
    assert len(events.Scalars("exponent/conv1.output")) == 20


def test_results_that_come_in_a_bunch_make_no_spike_in_the_rate():
    lines = []
    metrics = Metrics(TINY, "int8", lambda line: lines.append(line) or 1, MetricsState())
    step = SentBatch(Header(True, 10, 0, 0, 0, 0, {"input": 0}, {}, {}), 0.1, 1, {})
    for number in range(1, 101):  # a second each, but the last three were waiting together
        metrics.step(number, min(number, 98), step, BatchResult(0, 0, {}), Score(10, 0, None))
    rates = [line["images_per_second"] for line in lines if line["kind"] == "step"]
    assert len(rates) == 100 and min(rates) == 10 and max(rates) < 11

"""Writes a run's metrics again, as an event file for TensorBoard."""

import time
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from gradchain.host.health.metrics import Line

EVENTS_FOLDER = "tensorboard"
_PATTERN = "events.out.tfevents.*.gradchain"
_TAGS = {
    "step": {name: f"train/{name}" for name in ("loss", "accuracy", "lr", "images_per_second")},
    "epoch": {name: f"epoch/{name}" for name in ("loss", "accuracy", "test_loss", "test_accuracy")},
}


class Events:
    """Replaces the file of an earlier start, which may hold steps that a resumed run makes again."""

    def __init__(self, run: Path) -> None:
        self._protocol = import_module("tensorboard.compat.proto.event_pb2")
        self._tensors: list[str] = []
        folder = run / EVENTS_FOLDER
        folder.mkdir(exist_ok=True)
        for earlier in folder.glob(_PATTERN):
            earlier.unlink()
        self._file = (folder / _PATTERN.replace("*", str(time.time_ns()))).open("wb")
        self._records = import_module("tensorboard.summary.writer.record_writer").RecordWriter(self._file)
        self._send(self._protocol.Event(file_version="brain.Event:2"))
        # Tells a TensorBoard that is already running to forget what it has read.
        self._send(self._protocol.Event(session_log={"status": "START"}))

    def write(self, line: Line) -> None:
        values = {tag: line[name] for name, tag in _TAGS.get(line["kind"], {}).items()}
        if line["kind"] == "run":
            self._tensors = line["tensors"]
            return
        if line["kind"] == "tensors":
            for figure in ("exponent", "peak", "saturated"):
                values |= {
                    f"{figure}/{name}": v for name, v in zip(self._tensors, line[figure], strict=False)
                }
        scalars = [{"tag": tag, "simple_value": value} for tag, value in values.items() if value is not None]
        self._send(self._protocol.Event(step=line["step"], summary={"value": scalars}))

    def close(self) -> None:
        with suppress(OSError):  # every event was flushed, or its failure has been reported
            self._file.close()

    def _send(self, event: Any) -> None:
        event.wall_time = time.time()
        self._records.write(event.SerializeToString())
        self._file.flush()

"""What a run gives back, and the folder that keeps it."""

import json
import math
import os
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gradchain.host.data import Normalisation
from gradchain.host.links import WireCounters
from gradchain.host.settings import Settings
from gradchain.hwgen.batch import ParameterExponents, ParameterState
from gradchain.hwgen.errors import InputError, RunError
from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision

FORMAT = 1
WEIGHTS_FILE = "weights.safetensors"
SUMMARY_FILE = "run.json"


@dataclass(frozen=True)
class Epoch:
    """One pass over the training set, or the part of one in which the run ended."""

    steps: int  # since the run began
    loss: float  # this and `accuracy` are means over the samples as they were trained on
    accuracy: float
    test_loss: float
    test_accuracy: float


@dataclass(frozen=True)
class Arrival:
    """When a batch's result left a simulated chain."""

    cycle: int  # since the reset
    samples: int
    training: bool  # rather than evaluation


@dataclass(frozen=True)
class Run:
    network: Network
    precision: Precision
    settings: Settings
    data: str
    normalisation: Normalisation | None
    epochs: tuple[Epoch, ...]
    images: int
    seconds: float  # of training, without set-up and evaluation
    states: Mapping[str, ParameterState]
    exponents: Mapping[str, ParameterExponents]
    links: Mapping[str, WireCounters] = field(default_factory=dict)  # by wire
    arrivals: tuple[Arrival, ...] = ()  # from a device that counts cycles

    @property
    def test_accuracy(self) -> float:
        return self.epochs[-1].test_accuracy

    @property
    def loss(self) -> float:
        """The mean training loss of the last epoch."""
        return self.epochs[-1].loss

    @property
    def images_per_second(self) -> float:
        return self.images / self.seconds

    def weights(self) -> dict[str, NDArray[np.float32]]:
        """The master weights, under PyTorch's names and in its layout."""
        return {
            name: (state.master * math.ldexp(1, self.exponents[name].master)).astype(np.float32, order="C")
            for name, state in self.states.items()
        }

    def state_dict(self) -> dict[str, Any]:
        """`weights()` as tensors for `load_state_dict`, or as they are if PyTorch is not installed."""
        try:
            import torch
        except ImportError:
            return self.weights()
        return {name: torch.from_numpy(values) for name, values in self.weights().items()}

    def summary(self) -> dict[str, Any]:
        """What run.json holds."""
        settings = self.settings
        lag, dense_lag = settings.lags
        schedule = "custom" if callable(settings.schedule) else settings.schedule
        return {
            "format": FORMAT,
            "test_accuracy": self.test_accuracy,
            "loss": self.loss,
            "images_per_second": self.images_per_second,
            "images": self.images,
            "seconds": self.seconds,
            "network": asdict(self.network),
            "precision": self.precision,
            "settings": vars(settings) | {"schedule": schedule, "lag": lag, "dense_lag": dense_lag},
            "data": self.data,
            "normalisation": self.normalisation and asdict(self.normalisation),
            "epochs": [asdict(epoch) for epoch in self.epochs],
            "links": {wire: asdict(counters) for wire, counters in self.links.items()},
            "arrivals": [asdict(arrival) for arrival in self.arrivals],
        }

    def save(self, folder: Path) -> None:
        """Each file appears whole or not at all, and run.json comes last."""
        check_run_folder(folder)
        # "format" is taken: Hugging Face's loaders read it as the name of a framework.
        metadata = {"gradchain_format": str(FORMAT)}
        try:
            folder.mkdir(parents=True, exist_ok=True)
            _write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(self.weights(), metadata))
            _write_whole(folder / SUMMARY_FILE, (json.dumps(self.summary(), indent=2) + "\n").encode())
        except OSError as error:
            raise RunError(
                f"Cannot save the run in {folder} ({error.strerror}). Free some space or name another folder."
            ) from None


def check_run_folder(folder: Path) -> None:
    """Refuse a folder that `Run.save` could not use. Leaves nothing behind."""
    try:
        nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder. Name a new or empty folder for the run.")
        if nearest == folder and (held := min(os.listdir(folder), default=None)):
            raise InputError(
                f"{folder} already holds {held}, and nothing is overwritten. "
                "Name a new or empty folder for the run."
            )
        with tempfile.TemporaryDirectory(dir=nearest) as trial:
            Path(trial, folder.name).mkdir(exist_ok=True)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder} ({error.strerror}). Name a folder that you can write to."
        ) from None


def _write_whole(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with partial.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)

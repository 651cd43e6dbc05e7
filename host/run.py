"""Holds what a run gives back, and the files that hold its results."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from gradchain.host.data import Normalisation
from gradchain.host.device.interface import Arrival
from gradchain.host.health.divergence import Divergence, Watch
from gradchain.host.health.float_check import FloatCheck
from gradchain.host.health.metrics import Epoch, Line, read_metrics
from gradchain.host.links import WireCounters
from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.host.saving.checkpoint import Checkpoint
from gradchain.host.saving.folder import claim_run_folder, writing_to
from gradchain.host.settings import Settings
from gradchain.host.start.folding import folded, in_target_units, inverse, unfolded
from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import ParameterExponents, ParameterState, Reals
from gradchain.hwgen.reference.statistics import running_buffers
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import write_together
from gradchain.hwgen.support.paths import user_path

FORMAT = 2
WEIGHTS_FORMAT = 1
WEIGHTS_FILE = "weights.safetensors"
SUMMARY_FILE = "run.json"


@dataclass(frozen=True)
class Run:
    checkpoint: Checkpoint = field(repr=False)
    settings: Settings
    epochs: tuple[Epoch, ...]  # the last may be part of one
    folder: Path | None = None
    finished: bool = True  # a run that is loaded may have been stopped, or still be going
    links: Mapping[str, WireCounters] = field(default_factory=dict)  # by wire
    arrivals: tuple[Arrival, ...] = ()  # from a device that counts cycles
    float_check: FloatCheck | None = None  # if it finished and has a test set

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Run":
        """Read it as it stood at its last checkpoint."""
        path = user_path(folder)
        if not os.path.exists(path / CHECKPOINT_FILE):
            raise InputError(f"{path} holds no {CHECKPOINT_FILE}. Name a folder that `train` wrote.")
        checkpoint = Checkpoint.read(path / CHECKPOINT_FILE)
        settings = Settings.from_description(checkpoint.record.recipe.settings)
        at = checkpoint.record.position
        try:
            summary = json.loads((path / SUMMARY_FILE).read_bytes())
            if summary["format"] not in range(1, FORMAT + 1):
                raise ValueError(f"it has format {summary['format']}, and the newest is {FORMAT}")
            if summary["steps"] == at.step:  # or else it is from before the run was made longer
                return cls(
                    checkpoint,
                    settings,
                    tuple(Epoch(**epoch) for epoch in summary["epochs"]),
                    path,
                    links={wire: WireCounters(**counters) for wire, counters in summary["links"].items()},
                    arrivals=tuple(Arrival(**arrival) for arrival in summary["arrivals"]),
                    float_check=FloatCheck(**found) if (found := summary.get("float_check")) else None,
                )
        except FileNotFoundError:
            pass
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"Cannot read {path / SUMMARY_FILE} ({error}). Resume the run to write it again."
            ) from None
        begun = [Epoch(at.step, *at.tally.means(), None, None)] if at.tally.count else []
        return cls(checkpoint, settings, (*at.epochs, *begun), path, finished=False)

    @property
    def diverged(self) -> Divergence | None:
        """A finished run stays sound until a longer one replaces its checkpoint."""
        record = self.checkpoint.record
        if self.finished:
            return None
        cause = Watch.cause_in(record.watch, self.network, self.settings, self.steps)
        return record.diverged or (Divergence(self.steps, cause) if cause else None)

    def check_sound(self) -> None:
        """Refuses to put a run that diverged to use."""
        if found := self.diverged:
            raise InputError(
                f"The run{f' in {self.folder}' if self.folder else ''} {found}. Its weights are of no use. "
                "Train again with a lower learning rate. `gradchain report` and `gradchain compare` help to "
                f"find the cause.{earlier_weights(self.folder) if self.folder else ''}"
            )

    @property
    def network(self) -> Network:
        return self.checkpoint.record.recipe.network

    @property
    def precision(self) -> Precision:
        return self.checkpoint.record.recipe.precision

    @property
    def data(self) -> str:
        return self.checkpoint.record.recipe.data

    @property
    def normalisation(self) -> Normalisation | None:
        return self.checkpoint.record.recipe.normalisation

    @property
    def target_normalisation(self) -> Normalisation | None:
        """If the targets were standardised, the weights give, and the losses are in, these units."""
        return self.checkpoint.record.recipe.target_normalisation

    @property
    def class_names(self) -> tuple[str, ...] | None:
        """Names each output, if the data named them."""
        return self.checkpoint.record.recipe.class_names

    @property
    def states(self) -> Mapping[str, ParameterState]:
        return self.checkpoint.states

    @property
    def exponents(self) -> Mapping[str, ParameterExponents]:
        return self.checkpoint.record.policy.parameters

    @property
    def steps(self) -> int:
        return self.checkpoint.record.position.step

    @property
    def images(self) -> int:
        return self.checkpoint.record.position.images

    @property
    def seconds(self) -> float:
        """Counts the time of training, without set-up, evaluation and checkpoints."""
        return self.checkpoint.record.position.seconds

    @property
    def test_accuracy(self) -> float | None:
        """Comes from the latest evaluation. It is None if there is no test set, and in regression."""
        return next((e.test_accuracy for e in reversed(self.epochs) if e.test_accuracy is not None), None)

    @property
    def test_loss(self) -> float | None:
        return next((e.test_loss for e in reversed(self.epochs) if e.test_loss is not None), None)

    @property
    def loss(self) -> float:
        """Returns the mean training loss of the last epoch."""
        return self.epochs[-1].loss

    @property
    def images_per_second(self) -> float:
        return self.images / self.seconds

    def metrics(self) -> list[Line]:
        """Returns the lines of its metrics file. A run with no folder has none."""
        return read_metrics(self.folder) if self.folder else []

    def _repr_html_(self) -> str:
        from gradchain.host.report import run_html

        return run_html(self, self.folder, brief=True)

    def weights(self) -> dict[str, NDArray[np.float32]]:
        """Returns the master weights and running statistics, under PyTorch's names and in its layout."""
        self.check_sound()
        return {name: values.astype(np.float32, order="C") for name, values in self._saved_weights().items()}

    def device_weights(self) -> dict[str, Reals]:
        """Return the weights for the data as the device gets it, with columns and targets scaled."""
        recipe = self.checkpoint.record.recipe
        weights = in_target_units(self.network, self._saved_weights(), inverse(recipe.folded_targets))
        return unfolded(self.network, weights, recipe.folded)

    def _saved_weights(self) -> dict[str, Reals]:
        masters = {
            name: self.states[name].master * math.ldexp(1, self.exponents[name].master)
            for name in self.network.parameters
        }
        recipe = self.checkpoint.record.recipe
        held = folded(self.network, masters | running_buffers(self.network, self.states), recipe.folded)
        return {**in_target_units(self.network, held, recipe.folded_targets), **self.checkpoint.frozen}

    def state_dict(self) -> dict[str, Any]:
        """Return all that the model's `load_state_dict` wants: tensors, or arrays without PyTorch."""
        state = self.checkpoint.layout.state(self.weights())
        try:
            import torch
        except ImportError:
            return state
        return {name: torch.from_numpy(values) for name, values in state.items()}

    def summary(self) -> dict[str, Any]:
        """Returns what run.json holds."""
        recipe = self.checkpoint.record.recipe
        return {
            "format": FORMAT,
            "test_accuracy": self.test_accuracy,
            "test_loss": self.test_loss,
            "float_check": self.float_check and asdict(self.float_check),
            "loss": self.loss,
            "images_per_second": self.images_per_second,
            "steps": self.steps,
            "images": self.images,
            "seconds": self.seconds,
            "network": asdict(self.network),
            "precision": self.precision,
            "settings": recipe.settings,
            "data": self.data,
            "data_options": asdict(recipe.options),
            "notes": recipe.notes,
            "normalisation": self.normalisation and asdict(self.normalisation),
            "folded_normalisation": recipe.folded and asdict(recipe.folded),
            "target_normalisation": self.target_normalisation and asdict(self.target_normalisation),
            "folded_target_normalisation": recipe.folded_targets and asdict(recipe.folded_targets),
            "class_names": self.class_names,
            "target_names": recipe.target_names,
            "epochs": [asdict(epoch) for epoch in self.epochs],
            "links": {wire: asdict(counters) for wire, counters in self.links.items()},
            "arrivals": [asdict(arrival) for arrival in self.arrivals],
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it into a new or empty folder, with its checkpoint and without its metrics."""
        path = user_path(folder)
        with claim_run_folder(path, allowed=set()), writing_to(path):
            write_together(path, {CHECKPOINT_FILE: self.checkpoint.to_bytes()} | self._results())

    def write_results(self, folder: Path) -> None:
        """Write them beside its checkpoint. run.json comes last."""
        with writing_to(folder):
            write_together(folder, self._results())

    def _results(self) -> dict[str, bytes]:
        # "format" is taken: Hugging Face's loaders read it as the name of a framework.
        metadata = {"gradchain_format": str(WEIGHTS_FORMAT)}
        state = self.checkpoint.layout.state(self.weights())
        return {
            WEIGHTS_FILE: safetensors.numpy.save(state, metadata),
            SUMMARY_FILE: (json.dumps(self.summary(), indent=2) + "\n").encode(),
        }


def earlier_weights(folder: Path) -> str:
    """Returns a sentence for a run that diverged while it was being made longer."""
    path = folder / WEIGHTS_FILE
    return f" {path} is from when the run last finished, and is sound." if os.path.exists(path) else ""

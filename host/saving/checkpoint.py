"""Keeps all that the next trained bit depends on, in one file that knows nothing of boards."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from pydantic import TypeAdapter

from gradchain.host.data import DataOptions, Normalisation
from gradchain.host.data.options import Bits
from gradchain.host.health.divergence import Divergence, WatchState
from gradchain.host.health.metrics import Epoch, MetricsState, Tally
from gradchain.host.scales.policy import Peaks, PolicyState
from gradchain.hwgen.graph import Network
from gradchain.hwgen.importers.model import StateLayout
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import Integers, ParameterState
from gradchain.hwgen.support.errors import InputError

FORMAT = 2
# Format 1 lacks only fields that have defaults.
READABLE_FORMATS = (1, FORMAT)


@dataclass(frozen=True)
class Recipe:
    """Holds what the run was asked to do."""

    network: Network
    precision: Precision
    settings: Mapping[str, int | float | str | None]  # as `Settings.described` gives them
    steps: int | None  # in the whole run, where the data's length is known
    data: str
    options: DataOptions
    fingerprint: Mapping[str, int | str | None]
    normalisation: Normalisation | None
    class_names: tuple[str, ...] | None
    notes: tuple[str, ...]
    target_normalisation: Normalisation | None = None
    target_names: tuple[str, ...] | None = None
    of_bytes: bool = False  # the inputs were bytes, and not floats
    columns: tuple[str, ...] = ()  # the headings of a table's inputs
    # The device's inputs get this after `normalisation`. The saved weights do that part themselves.
    folded: Normalisation | None = None
    pixel_bits: Bits = None
    # The device's targets get this. The saved weights and every reported loss are in the targets' own units.
    folded_targets: Normalisation | None = None


@dataclass
class Position:
    """Says how far it has come."""

    step: int
    images: int
    seconds: float
    epochs: list[Epoch]  # whole ones
    tally: Tally  # of the epoch under way
    rates: int  # a checksum of every learning rate so far, by which a schedule is known again


@dataclass(frozen=True)
class RunRecord:
    recipe: Recipe
    position: Position
    policy: PolicyState
    watch: WatchState
    metrics: MetricsState
    calibrated: Peaks | None = None  # over the training data, where the run ended at this step
    diverged: Divergence | None = None  # where the run broke down, at this step or a later one


_RECORD = TypeAdapter(RunRecord)


@dataclass(frozen=True)
class Checkpoint:
    record: RunRecord
    states: Mapping[str, ParameterState]
    layout: StateLayout  # of the model that the weights go back to
    frozen: Mapping[str, NDArray[np.float32]]  # as they came in

    def to_bytes(self) -> bytes:
        record = _RECORD.dump_json(self.record).decode()
        tensors = {
            f"{name}/{part}": _narrowest(values)
            for name, state in self.states.items()
            for part, values in vars(state).items()
        }
        tensors |= {f"{name}/unused": values for name, values in self.layout.unused.items()}
        tensors |= {f"{name}/frozen": values for name, values in self.frozen.items()}
        metadata = {
            "gradchain_format": str(FORMAT),
            "record": record,
            "order": json.dumps(list(self.states)),
            "keys": json.dumps(self.layout.keys),
        }
        return safetensors.numpy.save(tensors, metadata | {"checksum": _checksum(metadata, tensors)})

    @classmethod
    def read(cls, path: Path) -> "Checkpoint":
        try:
            with safetensors.safe_open(path, "np") as file:
                metadata = file.metadata() or {}
                if (found := metadata["gradchain_format"]) not in map(str, READABLE_FORMATS):
                    raise InputError(
                        f"{path} has format {found}, but this gradchain reads formats up to {FORMAT}. "
                        "Use the version that wrote it."
                    )
                tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118  (not a dict)
            if _checksum(metadata, tensors) != metadata["checksum"]:
                raise ValueError("its checksum is wrong")
            parts: dict[str, dict[str, Integers]] = {name: {} for name in json.loads(metadata["order"])}
            layout = StateLayout({name: tuple(keys) for name, keys in json.loads(metadata["keys"]).items()})
            frozen = {}
            for key, values in tensors.items():
                name, _, part = key.rpartition("/")
                if part == "unused":
                    layout.unused[name] = values
                elif part == "frozen":
                    frozen[name] = values
                else:
                    parts[name][part] = values.astype(np.int64)
            states = {name: ParameterState(**arrays) for name, arrays in parts.items()}
            return cls(_RECORD.validate_json(metadata["record"]), states, layout, frozen)
        except OSError as error:
            raise InputError(f"Cannot read {path} ({error}). Check that it is there and readable.") from None
        except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is damaged, or is not a checkpoint ({error}). Copy it again, or start a new run."
            ) from None


def _narrowest(values: Integers) -> NDArray[Any]:
    peak = max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return values.astype(np.min_scalar_type(-peak - 1), order="C")


def _checksum(metadata: Mapping[str, str], tensors: Mapping[str, NDArray[Any]]) -> str:
    checksum = zlib.crc32("".join(metadata[key] for key in ("record", "order", "keys")).encode())
    for key, values in sorted(tensors.items()):
        checksum = zlib.crc32(f"{key} {values.dtype} {values.shape}".encode(), checksum)
        checksum = zlib.crc32(values.data, checksum)
    return f"{checksum:08x}"

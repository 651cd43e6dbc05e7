"""Turns a run's metrics into series."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from gradchain.host.health.metrics import Epoch, Line
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR, Network
from gradchain.hwgen.report.titles import titled
from gradchain.hwgen.support.errors import InputError

KINDS = ("Activations", "Errors", "Master weights")


@dataclass(frozen=True)
class Steps:
    """Holds the means since the line before."""

    step: int
    loss: float
    accuracy: float | None
    lr: float
    images_per_second: float


class Saturation(NamedTuple):
    tensor: str
    batches: int
    share: float  # of all batches
    last_step: int  # at the latest


@dataclass(frozen=True)
class Tensors:
    """The tables have a row for each name and a column for each line."""

    names: list[str]
    steps: NDArray[np.int64]
    batches: NDArray[np.int64]
    exponents: NDArray[np.int64]
    saturated: NDArray[np.int64]

    def rows(self, kind: str) -> list[int]:
        return [row for row, name in enumerate(self.names) if _kind(name) == kind]

    def most_saturated(self) -> list[Saturation]:
        found = [
            Saturation(name, int(row.sum()), row.sum() / self.batches.sum(), int(self.steps[row > 0][-1]))
            for name, row in zip(self.names, self.saturated, strict=True)
            if row.any()
        ]
        return sorted(found, key=lambda saturation: -saturation.batches)


@dataclass(frozen=True)
class History:
    steps: list[Steps]
    epochs: list[Epoch]
    tensors: Tensors | None

    @property
    def classifies(self) -> bool:
        return any(line.accuracy is not None for lines in (self.steps, self.epochs) for line in lines)

    @classmethod
    def of(cls, lines: list[Line], epochs: Sequence[Epoch], network: Network | None) -> Self:
        """The lines may be ahead of a checkpoint's `epochs`. The network orders and titles the tensors."""
        try:
            steps = TypeAdapter(list[Steps]).validate_python(_of_kind(lines, "step"))
            ended = [line | {"steps": line["step"]} for line in _of_kind(lines, "epoch")]
            written = TypeAdapter(list[Epoch]).validate_python(ended)
            return cls(steps, written if lines else list(epochs), _tensors(lines, network))
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(
                "A line of the run's metrics file is damaged. Copy the file again, or delete it."
            ) from None


def _of_kind(lines: list[Line], kind: str) -> list[Line]:
    return [line for line in lines if line["kind"] == kind]


def _tensors(lines: list[Line], network: Network | None) -> Tensors | None:
    if not (own := _of_kind(lines, "tensors")):
        return None
    names = lines[0]["tensors"]
    places = {node.name: at for at, node in enumerate(network.nodes if network else ())}

    def place(row: int) -> int:
        name = names[row]
        layer = name.rsplit(".", 2 if name.endswith(".master") else 1)[0]
        return -1 if name == INPUT else places.get(layer, len(places))

    order = sorted(range(len(names)), key=place)
    steps, batches, exponents, saturated = (
        np.array([line[key] for line in own], np.int64).T
        for key in ("step", "batches", "exponent", "saturated")
    )
    titles = [titled(network, names[row]) if network else names[row] for row in order]
    return Tensors(titles, steps, batches, exponents[order], saturated[order])


def _kind(name: str) -> str:
    activations, errors, masters = KINDS
    part = name.rpartition(".")[2]
    return masters if part == "master" else errors if part.startswith(("error", LOSS_ERROR)) else activations

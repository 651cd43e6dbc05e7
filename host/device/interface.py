"""Says what training needs from a device, real or not."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol, TypeVar

from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.protocol.commands import BATCHES_IN_FLIGHT

_Tag = TypeVar("_Tag")


@dataclass(frozen=True)
class Arrival:
    """Says when a batch's result left a simulated chain."""

    cycle: int  # since the reset
    samples: int
    training: bool  # rather than evaluation


class Device(Protocol):
    def load(self, state: Mapping[str, ParameterState]) -> None:
        """Replace every parameter. No batch may be under way."""

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        """Start a batch of quantised samples, shaped (count, height, width, channels)."""

    def result(self) -> BatchResult:
        """Wait for the oldest batch under way."""

    def export(self) -> dict[str, ParameterState]:
        """Read every parameter. No batch may be under way."""

    def close(self) -> None: ...


def in_flight(
    device: Device, batches: Iterable[tuple[Header, Integers, Integers, _Tag]]
) -> Iterator[tuple[_Tag, BatchResult]]:
    """Keeps a device busy. Batch t + 3 is not asked for until the caller has had batch t's result."""
    under_way: deque[_Tag] = deque()
    for header, samples, labels, tag in batches:
        device.submit(header, samples, labels)
        under_way.append(tag)
        if len(under_way) == BATCHES_IN_FLIGHT:
            yield under_way.popleft(), device.result()
    while under_way:
        yield under_way.popleft(), device.result()

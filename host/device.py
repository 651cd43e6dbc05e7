"""What training needs from a device, real or not."""

from collections.abc import Mapping
from typing import Protocol

from gradchain.hwgen.batch import BatchResult, Header, Integers, ParameterState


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

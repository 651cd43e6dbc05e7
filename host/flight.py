"""Keeps a device busy."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import TypeVar

from gradchain.host.device import Device
from gradchain.hwgen.batch import BatchResult, Header, Integers
from gradchain.hwgen.commands import BATCHES_IN_FLIGHT

_Tag = TypeVar("_Tag")


def in_flight(
    device: Device, batches: Iterable[tuple[Header, Integers, Integers, _Tag]]
) -> Iterator[tuple[_Tag, BatchResult]]:
    """Batch t + 3 is not asked for until the caller has had batch t's result."""
    under_way: deque[_Tag] = deque()
    for header, samples, labels, tag in batches:
        device.submit(header, samples, labels)
        under_way.append(tag)
        if len(under_way) == BATCHES_IN_FLIGHT:
            yield under_way.popleft(), device.result()
    while under_way:
        yield under_way.popleft(), device.result()

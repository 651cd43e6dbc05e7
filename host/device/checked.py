"""Compares a device's first updates with the reference's."""

from collections import deque
from collections.abc import Mapping
from dataclasses import fields

import numpy as np

from gradchain.host.device.interface import Device
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.support.errors import RunError

_REMEDY = "`gradchain verify` checks the design's sources. If they pass, suspect the build or a board."
_MOST_NAMED = 4
_TITLES = {"peaks": "peak", "correct": "count of right answers"}  # where a field's own name will not do


class CheckedDevice:
    """Compares each batch's answer up to the update numbered `steps`, and every parameter after it.

    The batches overlap as they always do, and from then on the reference costs nothing.
    """

    def __init__(self, device: Device, reference: Device, steps: int) -> None:
        self._device, self._reference, self._steps = device, reference, steps
        self._step = 0
        self._unchecked: deque[str] = deque()  # what each batch under way is called
        self._checked: deque[BatchResult] = deque()

    def load(self, state: Mapping[str, ParameterState]) -> None:
        self._device.load(state)
        if self._step < self._steps:
            self._reference.load(state)

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        self._device.submit(header, samples, labels)
        if self._step == self._steps:
            return
        self._reference.submit(header, samples, labels)
        self._step += header.training
        self._unchecked.append(
            f"{'Update' if header.training else 'The evaluation after update'} {self._step}"
        )
        if self._step == self._steps:
            while self._unchecked:
                self._checked.append(self._checked_result())
            self._checked_export()

    def result(self) -> BatchResult:
        if self._checked:
            return self._checked.popleft()
        return self._checked_result() if self._unchecked else self._device.result()

    def export(self) -> dict[str, ParameterState]:
        return self._checked_export() if self._step < self._steps else self._device.export()

    def close(self) -> None:
        self._reference.close()
        self._device.close()

    def _checked_result(self) -> BatchResult:
        batch, result, expected = self._unchecked.popleft(), self._device.result(), self._reference.result()
        found, wanted = _figures(result), _figures(expected)
        if wrong := [name for name in wanted | found if found.get(name) != wanted.get(name)]:
            named = (f"{name} is {found.get(name)}, not {wanted.get(name)}" for name in wrong[:_MOST_NAMED])
            raise RunError(f"{batch} differs from the reference: {'; '.join(named)}. {_REMEDY}")
        return result

    def _checked_export(self) -> dict[str, ParameterState]:
        state = self._device.export()
        for name, expected in self._reference.export().items():
            for part, wanted in vars(expected).items():
                found = getattr(state[name], part)
                if len(wrong := np.argwhere(found != wanted)):
                    at = tuple(wrong[0].tolist())
                    raise RunError(
                        f"After update {self._step}, {name} differs from the reference in {len(wrong):,} of "
                        f"its {wanted.size:,} {part} values: at {list(at)} it is {found[at]}, not "
                        f"{wanted[at]}. {_REMEDY}"
                    )
        return state


def _figures(result: BatchResult) -> dict[str, object]:
    """Returns all that a result's equality depends on, by what a message calls it."""
    figures: dict[str, object] = {}
    # Backwards, so that the peaks lead: they say in which layer a fault begins.
    for name in (field.name for field in reversed(fields(result)) if field.compare):
        title, value = f"the {_TITLES.get(name, name)}", getattr(result, name)
        if isinstance(value, Mapping):
            figures |= {f"{title} of {tensor}": figure for tensor, figure in value.items()}
        else:
            figures[title] = value
    return figures

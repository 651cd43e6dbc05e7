"""Makes a device of the integer reference."""

import math
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterState
from gradchain.hwgen.reference import Reference, Trace
from gradchain.hwgen.reference.arrays import integers, moved, on_host
from gradchain.hwgen.support.errors import RunError


class ReferenceDevice:
    """Computes each batch as it is submitted. With `trace`, `traces` keeps every batch's tensors.

    `accelerator` names a PyTorch device to compute on, in place of NumPy.
    """

    _reference: Reference

    def __init__(
        self, network: Network, precision: Precision, *, trace: bool = False, accelerator: str | None = None
    ) -> None:
        self._network, self._precision, self._tracing = network, precision, trace
        self._accelerator = accelerator
        self._results: deque[BatchResult] = deque()
        self.traces: list[Trace] = []

    def load(self, state: Mapping[str, ParameterState]) -> None:
        assert not self._results, "a batch is under way"
        with self._within_memory():
            self._reference = Reference(self._network, self._precision, state, self._accelerator)

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        trace: Trace | None = None
        if self._tracing:
            self.traces.append(trace := {})
        with self._within_memory():
            self._results.append(self._reference.run(header, samples, labels, trace))

    def result(self) -> BatchResult:
        return self._results.popleft()

    def export(self) -> dict[str, ParameterState]:
        assert not self._results, "a batch is under way"
        return self._reference.state

    def close(self) -> None:
        self._results.clear()

    @contextmanager
    def _within_memory(self) -> Iterator[None]:
        places: dict[type[Exception], str] = {MemoryError: "this host"}
        if self._accelerator:
            from torch.cuda import OutOfMemoryError

            places[OutOfMemoryError] = self._accelerator
        try:
            yield
        except tuple(places) as error:
            place = next(place for kind, place in places.items() if isinstance(error, kind))
            raise RunError(f"The reference ran out of memory on {place}. Use a smaller batch.") from error


class ReferenceReplica(ReferenceDevice):
    """Implements `Replica`. A batch needs the update before it, so each waits until it is asked for."""

    # Of the oldest batch, between its `sums` and its `result`.
    _propagated: BatchResult
    _shapes: dict[str, tuple[int, ...]]
    _total: Integers

    def __init__(self, network: Network, precision: Precision, *, accelerator: str | None = None) -> None:
        super().__init__(network, precision, accelerator=accelerator)
        self._waiting: deque[tuple[Header, Integers, Integers]] = deque()

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        self._waiting.append((header, samples, labels))

    def sums(self) -> Iterator[Integers]:
        with self._within_memory():
            self._propagated, gradients = self._reference.propagate(*self._waiting[0])
            self._shapes = {name: sums.shape for name, sums in gradients.items()}
            flat = [on_host(integers(sums)).reshape(-1) for sums in gradients.values()]
        yield np.concatenate(flat)

    def take_total(self, total: Integers) -> None:
        self._total = total

    def result(self) -> BatchResult:
        header, samples, labels = self._waiting.popleft()
        with self._within_memory():
            if not header.training:
                return self._reference.run(header, samples, labels)
            ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
            parts = zip(self._shapes.items(), np.split(self._total, ends[:-1]), strict=True)
            totals = {name: moved(part.reshape(shape), self._accelerator) for (name, shape), part in parts}
            peaks = self._reference.update(header, totals)
        return replace(self._propagated, peaks={**self._propagated.peaks, **peaks})

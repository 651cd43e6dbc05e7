"""Reaches the streams of a chain's first board through pyopencl, whether it is emulated or a card.

Each port has an in-order queue and a kernel `move_<port>(buffer, beats)`. The calls keep to what AMD's
runtime allows: a buffer is an argument before any transfer, which also puts it in that argument's bank;
stream arguments stay unset; the local size is (1,). A port's transfers take turns in one buffer of bounded
size, because a large network's parameters would overfill a card's bank.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, Self

import numpy as np
import pyopencl as cl

from gradchain.host.device.streams import Beats
from gradchain.hwgen.manifest import Manifest, Stream
from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.sizes import power_of_two

_COMPLETE = cl.command_execution_status.COMPLETE  # a failure is below it, and work under way above
_SECONDS_BETWEEN_WATCHES = 0.2
_SMALLEST_BUFFER, _LARGEST_BUFFER = 2**12, 2**24  # bytes; a mover may touch whole words of 64


class Supervisor(Protocol):
    """Does what OpenCL has no call for."""

    def halt(self) -> None:
        """Stop the chain, so that every command under way ends."""

    def failure(self) -> str:
        """Says why the chain stopped, or nothing if that is not known."""

    def may_be_stuck(self) -> bool:
        """Says whether a long wait could be a dead link's doing. A card cannot rule that out."""


@dataclass(frozen=True)
class _Transfer:
    """It is held until it ends, since pyopencl waits for a copy when its event is dropped."""

    buffer: cl.Buffer
    events: tuple[cl.Event, cl.Event]

    def status(self) -> int:
        # The last is asked first: if it has ended, so has the other.
        last, first = (int(event.command_execution_status) for event in reversed(self.events))
        return first if first < _COMPLETE else last

    def wait(self, meanwhile: Callable[[], None]) -> None:
        """Wait on another thread, because Ctrl-C cannot interrupt a call to OpenCL."""
        ended = threading.Event()

        def block() -> None:
            with suppress(cl.Error):  # the status tells
                self.events[-1].wait()
            ended.set()

        if self.status() > _COMPLETE:
            threading.Thread(target=block, name="gradchain-wait", daemon=True).start()
            while not ended.wait(_SECONDS_BETWEEN_WATCHES):
                meanwhile()


@dataclass
class _Port:
    stream: Stream
    queue: cl.CommandQueue
    mover: cl.Kernel
    under_way: deque[_Transfer] = field(default_factory=deque)
    buffer: cl.Buffer | None = None


def _failure(supervisor: Supervisor, port: str, detail: object) -> RunError:
    return RunError(supervisor.failure() or f"A transfer on {port} failed in OpenCL ({detail}).")


@dataclass(frozen=True)
class PendingRead:
    _port: str
    _beats: Beats
    _transfer: _Transfer | None  # None if there are no beats
    _supervisor: Supervisor

    def has_come(self) -> bool:
        return not self._transfer or self._transfer.status() == _COMPLETE

    def wait(self, watch: Callable[[], None] | None = None) -> Beats:
        def meanwhile() -> None:
            if watch and self._supervisor.may_be_stuck():
                watch()

        if self._transfer:
            self._transfer.wait(meanwhile)
            if (status := self._transfer.status()) != _COMPLETE:
                raise _failure(self._supervisor, self._port, f"status {status}")
        return self._beats


class HostStreams:
    """Implements `Streams`."""

    def __init__(
        self,
        context: cl.Context,
        device: cl.Device,
        program: cl.Program,
        manifest: Manifest,
        supervisor: Supervisor,
    ) -> None:
        streams = manifest.streams_by_name()

        def open_ports(names: Iterable[str]) -> dict[str, _Port]:
            return {
                name: _Port(
                    streams[name], cl.CommandQueue(context, device), cl.Kernel(program, f"move_{name}")
                )
                for name in names
            }

        self._context = context
        self._supervisor = supervisor
        self._inputs = open_ports(manifest.from_host)
        self._outputs = open_ports(manifest.to_host)
        # Also runs if the streams are dropped or the program ends, before pyopencl could wait for anything.
        self._closer = weakref.finalize(self, _close, supervisor, self._inputs, self._outputs)

    def write(self, port: str, beats: Beats) -> None:
        target = self._find(self._inputs, port)
        if beats.ndim != 2 or beats.shape[1] != target.stream.lanes:
            raise ValueError(f"{port} takes beats shaped (count, {target.stream.lanes}), not {beats.shape}.")
        data = beats.astype(target.stream.dtype, order="C")
        if beats.dtype != data.dtype and not np.array_equal(beats, data):
            raise ValueError(f"{port} takes {data.dtype}, which cannot hold these values.")
        if len(data):
            self._start(target, data, to_host=False)

    def read(self, port: str, count: int) -> PendingRead:
        source = self._find(self._outputs, port)
        data = np.empty((count, source.stream.lanes), source.stream.dtype)
        transfer = self._start(source, data, to_host=True) if count else None
        return PendingRead(port, data, transfer, self._supervisor)

    def close(self) -> None:
        self._closer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _find(self, ports: Mapping[str, _Port], name: str) -> _Port:
        if not self._closer.alive:
            raise ValueError("The chain's streams are closed.")
        if name not in ports:
            raise ValueError(f"{name} is not one of the ports in this direction: {', '.join(ports)}.")
        return ports[name]

    def _start(self, port: _Port, data: Beats, *, to_host: bool) -> _Transfer:
        while port.under_way and (status := port.under_way[0].status()) <= _COMPLETE:
            if status != _COMPLETE:
                raise _failure(self._supervisor, port.stream.name, f"status {status}")
            port.under_way.popleft()
        beats = _LARGEST_BUFFER // data[0].nbytes
        try:
            for first in range(0, len(data), beats):
                port.under_way.append(self._enqueue(port, data[first : first + beats], to_host))
            port.queue.flush()
        except cl.Error as error:
            raise _failure(self._supervisor, port.stream.name, error) from None
        return port.under_way[-1]

    def _enqueue(self, port: _Port, data: Beats, to_host: bool) -> _Transfer:
        if port.buffer is None or port.buffer.size < data.nbytes:
            access = cl.mem_flags.WRITE_ONLY if to_host else cl.mem_flags.READ_ONLY
            port.buffer = cl.Buffer(self._context, access, power_of_two(max(data.nbytes, _SMALLEST_BUFFER)))
        port.mover.set_arg(0, port.buffer)
        port.mover.set_arg(1, np.uint32(len(data)))
        if to_host:
            first = cl.enqueue_nd_range_kernel(port.queue, port.mover, (1,), (1,))
            last = cl.enqueue_copy(port.queue, data, port.buffer, is_blocking=False)
        else:
            first = cl.enqueue_copy(port.queue, port.buffer, data, is_blocking=False)
            last = cl.enqueue_nd_range_kernel(port.queue, port.mover, (1,), (1,))
        return _Transfer(port.buffer, (first, last))


def _close(supervisor: Supervisor, *port_tables: dict[str, _Port]) -> None:
    supervisor.halt()
    for ports in port_tables:
        ports.clear()


class Launched(NamedTuple):
    """It must be kept while its kernel runs."""

    queue: cl.CommandQueue
    event: cl.Event
    held: tuple[object, ...]


def launch(program: cl.Program, device: cl.Device, name: str, *arguments: cl.Buffer | np.uint32) -> Launched:
    """Starts a kernel on a queue of its own, so that it waits for no other."""
    queue, kernel = cl.CommandQueue(program.context, device), cl.Kernel(program, name)
    for index, argument in enumerate(arguments):
        kernel.set_arg(index, argument)
    event = cl.enqueue_nd_range_kernel(queue, kernel, (1,), (1,))
    queue.flush()
    return Launched(queue, event, (kernel, *arguments))

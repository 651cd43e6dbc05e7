"""Says which kernels answer for a stream that is wrong, or for a bench that has stalled."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass

from gradchain.hwgen.manifest import Kernel
from gradchain.sim.verify.benches import Bench
from gradchain.sim.verify.logs import Log
from gradchain.sim.verify.topology import Topology


@dataclass(frozen=True)
class Problem:
    kernels: tuple[Kernel, ...]
    cycle: int
    message: str


def where(stream: str, kernels: tuple[Kernel, ...]) -> str:
    """Returns the start of a problem's message. The port is the last kernel's."""
    port = next((port for port, name in kernels[-1].ports.items() if name == stream), stream)
    return f"{' or '.join(kernel.name for kernel in kernels)}, port {port}:"


class Blame:
    def __init__(self, topology: Topology, bench: Bench, logs: Mapping[str, Log]) -> None:
        self._topology, self._bench, self._logs = topology, bench, logs
        self._owed = owed = {**bench.feeds, **bench.expected}
        self.unfinished = {name: words for name, words in owed.items() if logs[name].moved < len(words.beats)}

    def makers(self, stream: str) -> tuple[Kernel, ...]:
        """Lists its writer, last, and those before it that no check of their own clears."""
        writer = self._topology.writers[stream]
        if writer.is_link:
            return (writer,)
        *others, _ = _reached(writer, lambda kernel: self._unchecked(kernel.inputs.values()))
        return (*(kernel for kernel in others if kernel.transport not in ("memory", "queue")), writer)

    def stall(self) -> Problem:
        """Blames a kernel that lacks nothing, or else the stream that stopped first."""
        stream = min(self.unfinished, key=self._innocence)
        kernel, log = self._owner(stream), self._logs[stream]
        kernels = (kernel,) if kernel.is_link else _reached(kernel, self._awaited)
        return Problem(
            kernels,
            log.last_move,
            f"{where(stream, kernels)} stalled after {log.moved:,} of "
            f"{len(self.unfinished[stream].beats):,} words, in cycle {log.last_move} "
            f"(empty inputs: {', '.join(self._empty(kernel)) or 'none'}; "
            f"full outputs: {', '.join(self._full(kernel)) or 'none'})",
        )

    def _owner(self, stream: str) -> Kernel:
        return (self._topology.writers if stream in self._bench.expected else self._topology.readers)[stream]

    def _empty(self, kernel: Kernel) -> dict[str, str]:
        return {port: name for port, name in kernel.inputs.items() if not self._logs[name].blocked}

    def _full(self, kernel: Kernel) -> dict[str, str]:
        return {port: name for port, name in kernel.outputs.items() if self._logs[name].blocked}

    def _innocence(self, stream: str) -> tuple[bool, bool, int]:
        kernel = self._owner(stream)
        excused = self._full(kernel) or any(name in self.unfinished for name in self._empty(kernel).values())
        return bool(excused), stream not in self._bench.expected, self._logs[stream].last_move

    def _awaited(self, kernel: Kernel) -> Iterator[Kernel]:
        """Lists those that it waits for, where no words are due that could say which has stopped."""
        yield from self._unchecked(self._empty(kernel).values())
        held = set(self._full(kernel).values()) - self._owed.keys()
        for name in sorted(self._bench.inputs):
            reader = self._topology.readers[name]
            if self._topology.original(name) in held and not reader.is_link:
                yield reader

    def _unchecked(self, streams: Iterable[str]) -> Iterator[Kernel]:
        """Lists the writers of those that have no expected words, from before any fork or link."""
        for name in streams:
            source = self._topology.original(name)
            if not {name, source} & self._owed.keys() and source in self._bench.outputs:
                yield self._topology.writers[source]


def _reached(start: Kernel, leads_to: Callable[[Kernel], Iterable[Kernel]]) -> tuple[Kernel, ...]:
    """Lists the farthest first, and `start` last."""
    found = [start]
    for kernel in found:
        found += [other for other in leads_to(kernel) if other not in found]
    return tuple({kernel.name: kernel for kernel in reversed(found)}.values())

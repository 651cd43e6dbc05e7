"""Holds what a bench's streams carried to what they should have."""

from collections.abc import Iterator, Mapping, Set

import numpy as np

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.protocol.batch import Integers
from gradchain.sim.verify.benches import Bench, Words
from gradchain.sim.verify.blame import Blame, Problem, where
from gradchain.sim.verify.logs import Log, from_bytes
from gradchain.sim.verify.memories import fetched_words
from gradchain.sim.verify.topology import Topology


class Judge:
    def __init__(
        self, topology: Topology, bench: Bench, logs: Mapping[str, Log], failed_movers: Set[str]
    ) -> None:
        """`logs` has every stream that the bench's kernels write or read."""
        self._topology, self._bench, self._logs = topology, bench, logs
        self._failed_movers = failed_movers
        self._blame = Blame(topology, bench, logs)

    def problems(self) -> list[Problem]:
        """Causes and not their consequences: within a bench, one wrong word spoils all that follow it."""
        if broken := [*self._broken_copies(), *self._broken_stores()]:
            return sorted(broken, key=lambda problem: problem.cycle)
        wrong = (
            self._difference(name, words, self._blame.makers(name))
            for name, words in self._bench.expected.items()
        )
        if first := min(filter(None, wrong), key=lambda problem: problem.cycle, default=None):
            return [first]
        return [self._blame.stall()] if self._blame.unfinished else list(self._slow_wires())

    def payload(self) -> dict[str, float]:
        """Returns each wire's share of cycles, from its first word to its last, that delivered a word."""
        shares = {}
        for wire in self._topology.manifest.wires:
            if self._bench.least_payload and wire.sink in self._bench.inputs:
                taken = self._logs[self._topology.readers[wire.sink].outputs["words"]].taken
                shares[wire.name] = len(taken) / int(taken[-1] - taken[0] + 1)
        return shares

    def _slow_wires(self) -> Iterator[Problem]:
        for wire, share in self.payload().items():
            if share < self._bench.least_payload:
                least = self._bench.least_payload
                message = f"{wire} carried payload on {share:.1%} of its cycles; the least is {least:.0%}"
                yield Problem(self._bench.kernels, 0, message)

    def _broken_copies(self) -> Iterator[Problem]:
        """Links nest, so kernels are blamed only if the stream that carried their words was sound."""
        names = {kernel.name for kernel in self._bench.kernels}
        for stream in sorted(self._bench.outputs):
            copy = self._topology.copy(stream)
            if not copy or len(copy.kernels) == 1 or not names >= {kernel.name for kernel in copy.kernels}:
                continue
            carrier = copy.carrier
            if carrier and self._miscopied(carrier, self._topology.original(carrier), copy.kernels):
                continue
            if problem := self._miscopied(stream, copy.source, copy.kernels):
                yield problem

    def _broken_stores(self) -> Iterator[Problem]:
        """A memory answers to its requests. A queue is a copy, as long as its memory keeps its words."""
        for kernel in self._bench.kernels:
            ports, problem = kernel.ports, None
            if kernel.transport == "memory":
                owed = fetched_words(self._offered(ports["requests"]), self._offered(ports["written"]))
                problem = self._difference(ports["fetched"], owed, (kernel,)) or self._wrong_alarm(kernel)
            elif kernel.transport == "queue":
                owed = fetched_words(self._offered(ports["requests"]), self._offered(ports["to_memory"]))
                if not self._difference(ports["from_memory"], owed, (kernel,)):
                    problem = self._difference(ports["out"], Words(self._offered(ports["in"])), (kernel,))
            if problem:
                yield problem

    def _wrong_alarm(self, memory: Kernel) -> Problem | None:
        failed, requests = memory.name in self._failed_movers, self._logs[memory.inputs["requests"]]
        if failed == self._bench.refused:
            return None
        fault = "is raised: a burst lay outside its DRAM" if failed else "stayed low after an error response"
        # A mover that strays cannot be told from a controller that sends it astray.
        asker = self._topology.writers[self._topology.original(memory.inputs["requests"])]
        kernels = (asker, memory) if asker in self._bench.kernels else (memory,)
        cycle = int(requests.offered.max(initial=0))
        return Problem(kernels, cycle, f"{where('dram_failed', kernels)} {fault}")

    def _offered(self, stream: str) -> Integers:
        return from_bytes(self._logs[stream].data, self._topology.streams[stream])

    def _miscopied(self, stream: str, source: str, kernels: tuple[Kernel, ...]) -> Problem | None:
        given, log = self._logs[source], self._logs[stream]
        words = Words(from_bytes(given.data[: given.moved], self._topology.streams[source]))
        if problem := self._difference(stream, words, kernels):
            return problem
        if self._blame.unfinished and not log.blocked and log.moved < given.moved:
            message = f"{where(stream, kernels)} stalled after {log.moved:,} of {given.moved:,} words"
            return Problem(kernels, int(given.taken[log.moved]), message)
        return None

    def _difference(self, stream: str, words: Words, kernels: tuple[Kernel, ...]) -> Problem | None:
        log, described = self._logs[stream], self._topology.streams[stream]
        count = min(len(log.data), len(words.beats))
        actual = from_bytes(log.data[:count], described)
        wrong = actual != words.beats[:count]
        if words.care is not None:
            wrong &= words.care[:count]
        if wrong.any():
            word, lane = map(int, np.unravel_index(wrong.argmax(), wrong.shape))
            fault = f"has {actual[word, lane]} in lane {lane}, and should have {words.beats[word, lane]}"
        elif len(log.data) > count:
            word, fault = count, f"is one too many: only {count:,} are due"
        else:
            return None
        cycle = int(log.offered[word])
        tensor = f" of {described.content.tensor}" if described.content else ""
        message = f"{where(stream, kernels)} word {word}{tensor}, in cycle {cycle}, {fault}"
        return Problem(kernels, cycle, message)

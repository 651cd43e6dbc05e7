"""Traces a kernel's control on given commands, and turns the traces into curves."""

from dataclasses import dataclass, replace
from itertools import permutations

from gradchain.hwgen.support.errors import InputError
from gradchain.sim.timed.activities import GatedStep
from gradchain.sim.timed.library import Bound, Curve, Engine
from gradchain.sim.timed.model import ROOM_CYCLES, End
from gradchain.sim.timed.program import Commands, Overheads, Program


@dataclass(frozen=True)
class Service:
    """Describes the reads or the writes of a store's memory, whose steps are the cycles that they take."""

    requests: End  # This is the controller's end. Its beats are a mover's steps in issuing the requests.
    asked: Curve  # It gives the cycles of work after so many of the controller's steps.
    released: Curve  # It gives the cycles of work after so many steps of issuing.
    finished: Curve  # It gives the steps of issuing whose words have all moved after so many cycles.
    words: End


@dataclass(frozen=True)
class Traffic:
    """Describes what a store's controller asks of its memory."""

    reads: Service
    writes: Service
    reads_after_writes: Curve  # It gives the cycles of reading allowed after so many of writing.
    issued_after_writes: Curve  # It gives the steps of issuing reads allowed after those cycles.


@dataclass(frozen=True)
class Pattern:
    """Describes what a kernel does with given commands. Processes are counted from its first activity."""

    activities: int
    bounds: list[Bound]
    ends: dict[str, End]  # They are kept by port.
    traffic: Traffic | None


def trace(engine: Engine, step: GatedStep, commands: Commands, overheads: Overheads | None) -> Pattern:
    """Only a store's controller has `overheads`, which are its memory's."""
    traces = _Traces(engine, step, Program(step, commands, overheads))
    bounds = [traces.order(*pair) for pair in permutations(range(traces.activities), 2)]
    ends = {port: traces.port(port) for port in step.ports if not (overheads and port == "requests")}
    return Pattern(traces.activities, bounds, ends, traces.traffic() if overheads else None)


def staged(end: End, stage: int) -> End:
    """Returns the end of a stream that is written in this stage of its kernel's pipeline."""
    return replace(end, latency=stage + 1, capacity=stage + ROOM_CYCLES)


class _Traces:
    """Holds the traces of one program. They last until the engine traces another."""

    def __init__(self, engine: Engine, step: GatedStep, program: Program) -> None:
        self._engine, self._step, self.activities = engine, step, program.activities
        self._columns = {name: number for number, name in enumerate(program.columns)}
        self._owners = engine.trace(program)
        if not self._owners:
            raise InputError(
                f"{step.source}: its steps do not repeat enough to be timed. "
                "Use the Verilator device instead."
            )

    def order(self, held: int, other: int) -> Bound:
        at_once = (held, other) in self._step.at_once
        return Bound(held, other, self._engine.project(held, held, other), latency=0 if at_once else 1)

    def port(self, name: str) -> End:
        beats = self._columns[name]
        return staged(self._end(self._owners[beats], beats), self._step.stages.get(name, 0))

    def traffic(self) -> Traffic:
        reads, writes, columns = self._service("read"), self._service("write"), self._columns
        served, issued = (
            self._engine.project(writes.requests.process, columns["write cycles"], columns[name])
            for name in ("read cycles", "read issuing")
        )
        return Traffic(reads, writes, served, issued)

    def _service(self, kind: str) -> Service:
        requests, words, cycles, issuing = (
            self._columns[f"{kind} {what}"] for what in ("requests", "words", "cycles", "issuing")
        )
        asker, project = self._owners[requests], self._engine.project
        return Service(
            requests=staged(self._end(asker, issuing), self._step.stages.get("requests", 0)),
            asked=project(asker, asker, cycles),
            released=project(asker, issuing, cycles),
            finished=project(asker, cycles, issuing),
            words=self._end(cycles, words, ramps=True),
        )

    def _end(self, steps: int, beats: int, *, ramps: bool = False) -> End:
        """Returns the end whose steps and beats are counted in these two columns."""
        owner, project = self._owners[beats], self._engine.project
        return End(
            owner, project(owner, steps, beats, ramps=ramps), project(owner, beats, steps, ramps=ramps)
        )

"""Puts a traced kernel in the model: a process for each activity, and two for a store's memory."""

from dataclasses import dataclass, replace
from itertools import permutations

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.lower import LUT_RAM_WORDS
from gradchain.hwgen.manifest import Kernel
from gradchain.sim.timed.activities import GatedStep
from gradchain.sim.timed.library import Bound, Curve, Engine
from gradchain.sim.timed.model import ROOM_CYCLES, End, Model, Reason
from gradchain.sim.timed.program import Commands, Overheads, Program

MEMORIES = ("stores/mover", "stores/ram")
_MEMORY_STAGES = 2
_ISSUE_CYCLES = 4  # from a request to its address on the bus, in templates/rtl/mover.sv.j2


@dataclass(frozen=True)
class Service:
    """The reads or the writes of a store's memory, whose steps are the cycles that they take."""

    asker: int  # the controller's activity
    asked: Curve  # cycles of work, after so many of its steps
    words: End


@dataclass(frozen=True)
class Pattern:
    """What a kernel does with given commands. Processes are counted from its first activity."""

    activities: int
    bounds: list[Bound]
    ends: dict[str, End]  # by port
    reads: Service | None = None
    writes: Service | None = None
    reads_after_writes: Curve | None = None


def trace(engine: Engine, step: GatedStep, commands: Commands, overheads: Overheads | None) -> Pattern:
    program = Program(step, commands, overheads)
    if not (owners := engine.trace(program)):
        raise InputError(
            f"{step.source}: its steps do not repeat enough to be timed. Use the Verilator device instead."
        )
    columns = {name: number for number, name in enumerate(program.columns)}

    def end(steps: int, beats: int, *, ramps: bool = False) -> End:
        owner = owners[beats]
        there, back = (engine.project(owner, x, y, ramps=ramps) for x, y in permutations((steps, beats)))
        return End(owner, there, back)

    def service(kind: str) -> Service:
        cycles, asker = columns[f"{kind} cycles"], owners[columns[f"{kind} requests"]]
        words = end(cycles, columns[f"{kind} words"], ramps=True)
        return Service(asker, engine.project(asker, asker, cycles), words)

    pairs = permutations(range(program.activities), 2)
    bounds = [Bound(held, other, engine.project(held, held, other)) for held, other in pairs]
    ends = {
        port: _staged(end(owners[columns[port]], columns[port]), step.stages.get(port, 0))
        for port in step.ports
        if not (overheads and port == "requests")
    }
    if not overheads:
        return Pattern(program.activities, bounds, ends)
    reads, writes = service("read"), service("write")
    order = engine.project(writes.asker, columns["write cycles"], columns["read cycles"])
    return Pattern(program.activities, bounds, ends, reads, writes, order)


def _staged(end: End, stage: int) -> End:
    return replace(end, latency=stage + 1, capacity=stage + ROOM_CYCLES)


def add_kernel(model: Model, kernel: Kernel, pattern: Pattern) -> int:
    """Returns its first process."""
    first = len(model.owners)
    for _ in range(pattern.activities):
        model.process(kernel.name)
    for bound in pattern.bounds:
        model.bound(bound._replace(source=first + bound.source, target=first + bound.target), Reason("order"))
    for port, end in pattern.ends.items():
        if port in kernel.inputs:
            model.readers[kernel.inputs[port]] = replace(end, process=first + end.process)
        else:
            _add_writer(model, kernel.outputs[port], replace(end, process=first + end.process))
    return first


def _add_writer(model: Model, stream: str, end: End) -> None:
    in_blocks = model.streams[stream].depth > LUT_RAM_WORDS
    model.writers[stream] = replace(end, latency=end.latency + in_blocks)


def overheads_of(memory: Kernel) -> Overheads:
    """A mover takes its next request while it moves words. A lent RAM spends a step on it."""
    return (0, 0) if memory.dram else (1, 1)


def add_memory(model: Model, memory: Kernel, pattern: Pattern, controller: int, latency: int) -> None:
    """`controller` is the first process of the kernel whose requests arrive after `latency` cycles."""
    assert pattern.reads and pattern.writes and pattern.reads_after_writes is not None
    reading, writing = model.process(memory.name), model.process(memory.name)
    fetched, written = memory.outputs["fetched"], memory.inputs["written"]
    _add_writer(model, fetched, _staged(replace(pattern.reads.words, process=reading), _MEMORY_STAGES))
    model.readers[written] = replace(pattern.writes.words, process=writing)
    issue, answer = (_ISSUE_CYCLES, model.manifest.surroundings.read_cycles) if memory.dram else (0, 0)
    # A read of what was just written is issued only when the write has been answered.
    ordered = Bound(writing, reading, pattern.reads_after_writes, latency=1 + issue + 2 * answer)
    model.bound(ordered, Reason("order"))
    for process, service, wait in (
        (reading, pattern.reads, issue + answer),
        (writing, pattern.writes, issue),
    ):
        delay = latency + _MEMORY_STAGES + wait
        asked = Bound(controller + service.asker, process, service.asked, latency=delay)
        model.bound(asked, Reason("empty", memory.inputs["requests"]))
        if memory.dram:
            rate = model.bits_per_cycle(model.manifest.summary.budget.dram_gbps)
            model.share(dram_name(memory.board), rate, process, model.beat_bits(fetched))
        else:
            model.share(memory.name, 1, process, 1)


def dram_name(board: int) -> str:
    return f"board{board}_dram"

"""Puts a traced kernel in the model: a process for each activity, and those of a store's memory."""

from dataclasses import replace
from itertools import permutations

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.support.sizes import LUT_RAM_WORDS
from gradchain.sim.timed.library import IDENTITY, Bound
from gradchain.sim.timed.model import End, Model, Reason
from gradchain.sim.timed.patterns import Pattern, Traffic, staged
from gradchain.sim.timed.program import ISSUE_STEPS, Overheads

_RAM_STAGES = 2  # A lent RAM's pipeline has this many.


def add_kernel(model: Model, kernel: Kernel, pattern: Pattern) -> int:
    """Adds a kernel to the model, and returns its first process."""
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
    in_blocks = model.streams[stream].depth > LUT_RAM_WORDS  # block RAM takes a cycle longer to read
    model.writers[stream] = replace(end, latency=end.latency + in_blocks)


def overheads_of(memory: Kernel) -> Overheads:
    """A mover takes its next request while it moves words. A lent RAM spends a step on it."""
    return (0, 0) if memory.dram else (1, 1)


def add_memory(model: Model, memory: Kernel, traffic: Traffic, controller: int, latency: int) -> None:
    """`controller` is the first process of the kernel whose requests arrive after `latency` cycles."""
    reading, writing = model.process(memory.name), model.process(memory.name)
    fetched, written = memory.outputs["fetched"], memory.inputs["written"]
    stages = 0 if memory.dram else _RAM_STAGES
    _add_writer(model, fetched, staged(replace(traffic.reads.words, process=reading), stages))
    model.readers[written] = replace(traffic.writes.words, process=writing)
    if memory.dram:
        _add_mover(model, memory, traffic, controller, reading, writing)
        return
    model.bound(Bound(writing, reading, traffic.reads_after_writes), Reason("order"))
    for process, service in ((reading, traffic.reads), (writing, traffic.writes)):
        asked = Bound(
            controller + service.requests.process, process, service.asked, latency=latency + _RAM_STAGES
        )
        model.bound(asked, Reason("empty", memory.inputs["requests"]))
        model.share(memory.name, 1, process, 1)


def _add_mover(
    model: Model, mover: Kernel, traffic: Traffic, controller: int, reading: int, writing: int
) -> None:
    """Adds what comes before a mover's words: a process that issues reads, and one that issues writes."""
    answer, requests = model.manifest.surroundings.read_cycles, mover.inputs["requests"]
    rate = model.bits_per_cycle(model.manifest.summary.budget.dram_gbps)
    issuers, joins = (model.process(mover.name), model.process(mover.name)), []
    for issuer, process, service, wait in (
        (issuers[0], reading, traffic.reads, answer),
        (issuers[1], writing, traffic.writes, 0),
    ):
        end = service.requests
        asker = controller + end.process
        joins.append(
            model.bound(Bound(asker, issuer, end.beats, latency=end.latency), Reason("empty", requests))
        )
        # A request leaves the FIFO at the first of its steps.
        room = (end.capacity + model.streams[requests].depth + 1) * ISSUE_STEPS - 1
        model.bound(
            Bound(issuer, asker, IDENTITY, end.steps, room, end.return_latency), Reason("full", requests)
        )
        model.bound(Bound(issuer, process, service.released, latency=1 + wait), Reason("order"))
        model.share(dram_name(mover.board), rate, process, model.beat_bits(mover.outputs["fetched"]))
    # Requests are served in order, so a read waits behind a run of short writes.
    for first, second in permutations(range(2)):
        turn = Bound(
            issuers[first], issuers[second], IDENTITY, source_joins=joins[first], target_joins=joins[second]
        )
        model.bound(turn, Reason("order"))
    # A write is issued no sooner than the last word of the one before.
    sent = Bound(writing, issuers[1], traffic.writes.finished, slack=2 * ISSUE_STEPS - 1, latency=0)
    model.bound(sent, Reason("order"))
    # A read of what was just written is taken, but passes its check only when the write has been answered.
    landed = Bound(writing, issuers[0], traffic.issued_after_writes, slack=1, latency=1 + answer)
    model.bound(landed, Reason("order"))


def dram_name(board: int) -> str:
    return f"board{board}_dram"

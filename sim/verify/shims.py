"""Benches for the ends of a link, with traffic of their own. docs/links.md gives the protocol."""

from collections.abc import Iterator

import numpy as np

from gradchain.host.links import LARGEST
from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.plan.links.protocol import (
    ALARM_DEAD,
    COMMAND_PORT,
    FAULT_LANES,
    REPORT_LANES,
    REPORT_PORT,
    WORD,
)
from gradchain.sim.verify.benches import Bench, Words
from gradchain.sim.verify.topology import Topology

_WORDS = 4000
_TAGS = 1 << 14
_PATIENCE = 5
_EVENTS = 40
_RUN_LANE = 6


def status_words(topology: Topology, run_number: int) -> dict[str, Words]:
    """The host opens the links, and every end answers in turn that it is alive."""
    wires = len(topology.manifest.wires)
    if not wires:
        return {}
    reports = np.zeros((wires, REPORT_LANES), np.int64)
    reports[:, 0] = np.arange(wires)
    reports[:, _RUN_LANE] = run_number
    # The counters depend on the wire's luck, and the blocked channels on timing.
    care = np.broadcast_to(np.isin(np.arange(REPORT_LANES), (0, 1, _RUN_LANE)), reports.shape)
    return {COMMAND_PORT: Words(np.array([[run_number, LARGEST, 0]])), REPORT_PORT: Words(reports, care)}


def shim_benches(
    topology: Topology, random: np.random.Generator, run_number: int, *, clean: bool = False
) -> Iterator[Bench]:
    """For each link, both senders and receivers, with all the words that they can take."""
    wires = topology.manifest.wires
    for pair in zip(wires[::2], wires[1::2], strict=True):
        kernels: list[Kernel] = []
        feeds, expected = {}, {}
        for wire in pair:
            send, receive = topology.writers[wire.source], topology.readers[wire.sink]
            kernels += [send, receive]
            feeds[send.inputs["words"]] = expected[receive.outputs["words"]] = _payload(random)
            if "start" in receive.inputs:
                feeds[receive.inputs["start"]] = Words(np.array([[run_number, LARGEST, 0]]))
            if clean:
                for alarm in (send.outputs["retries"], receive.outputs["faults"]):
                    expected[alarm] = Words(np.zeros((0, topology.streams[alarm].lanes), np.int64))
        yield Bench(f"{pair[0].name}_shims", tuple(kernels), feeds, expected, least_payload=0.9 * clean)


def monitor_benches(topology: Topology, random: np.random.Generator) -> Iterator[Bench]:
    """Each is given a command, faults, backlogs, retries that end in a dead link, then others' reports."""
    for wire in range(len(topology.manifest.wires)):
        send = topology.writers[topology.manifest.wires[wire].source]
        monitor = topology.readers[send.outputs["retries"]]
        backlogs = {
            port: random.integers(2**32, size=(2, topology.streams[stream].lanes))
            for port, stream in monitor.inputs.items()
            if port.startswith("backlog")
        }
        pages = np.concatenate([beats[-1] for beats in backlogs.values()])
        run, page = random.integers(1, LARGEST), random.integers(len(pages))
        command = np.array([[run, _PATIENCE, page]])
        faults = random.integers(2, size=(_EVENTS, FAULT_LANES))
        faults[:, -1] = 0  # no alarm
        strikes = np.append(random.integers(_PATIENCE, size=_EVENTS), _PATIENCE)  # 0 is a NAK
        further = random.integers(2**32, size=(3 * ("further_reports" in monitor.inputs), REPORT_LANES))
        alarm = [wire, ALARM_DEAD, *faults.sum(axis=0)[:-1], (strikes == 0).sum(), (strikes != 0).sum()]
        feeds = {
            "commands": Words(command),
            "faults": Words(faults, from_cycle=100),
            "retries": Words(strikes[:, None], from_cycle=200),
            "further_reports": Words(further, from_cycle=300),
            **{port: Words(beats, from_cycle=100) for port, beats in backlogs.items()},
        }
        expected = {
            "reports": Words(np.array([[wire, 0, 0, 0, 0, 0, run, 0], [*alarm, run, pages[page]], *further])),
            "start": Words(command),
            "further_commands": Words(command),
        }
        yield Bench(
            monitor.name,
            (monitor,),
            {stream: feeds[port] for port, stream in monitor.inputs.items()},
            {stream: expected[port] for port, stream in monitor.outputs.items()},
            by_cocotb=True,
        )


def _payload(random: np.random.Generator) -> Words:
    beats = random.integers(2**32, size=(_WORDS, WORD + 1))
    beats[::7], beats[::11] = 0, 2**32 - 1
    beats[:, WORD] %= _TAGS
    return Words(beats)

"""Benches for the ends of a link, with traffic of their own. docs/links.md gives the protocol."""

from collections.abc import Iterator

import numpy as np

from gradchain.host.links import MAX_LINK_SETTING
from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.protocol import links
from gradchain.sim.verify.benches import Bench, Words
from gradchain.sim.verify.topology import Topology

_WORDS = 4000  # each way through a link
_LEAST_PAYLOAD = 0.9  # of a clean wire's cycles
_PATIENCE = 5  # time-outs, after which a monitor's link is dead
_EVENTS = 40  # faults, and retries, that a monitor counts
_WIRE_LANE, _ALARM_LANE, _RUN_LANE = 0, 1, 6  # of a report, as in templates/include/link.h


def status_words(topology: Topology, run_number: int) -> dict[str, Words]:
    """The host opens the links, and every end answers in turn that it is alive."""
    wires = len(topology.manifest.wires)
    if not wires:
        return {}
    reports = np.zeros((wires, links.REPORT_LANES), np.int64)
    reports[:, _WIRE_LANE] = np.arange(wires)
    reports[:, _RUN_LANE] = run_number
    # The counters depend on the wire's luck, and the blocked channels on timing.
    known = np.isin(np.arange(links.REPORT_LANES), (_WIRE_LANE, _ALARM_LANE, _RUN_LANE))
    care = np.broadcast_to(known, reports.shape)
    return {links.COMMAND_PORT: _opening(run_number), links.REPORT_PORT: Words(reports, care)}


def shim_benches(
    topology: Topology, random: np.random.Generator, run_number: int, *, clean: bool = False
) -> Iterator[Bench]:
    """Benches both senders and receivers of each link, with all the words that they can take."""
    wires = topology.manifest.wires
    for pair in zip(wires[::2], wires[1::2], strict=True):
        kernels: list[Kernel] = []
        feeds, expected = {}, {}
        for wire in pair:
            send, receive = topology.writers[wire.source], topology.readers[wire.sink]
            kernels += [send, receive]
            feeds[send.inputs["words"]] = expected[receive.outputs["words"]] = _payload(random)
            if "start" in receive.inputs:
                feeds[receive.inputs["start"]] = _opening(run_number)
            if clean:
                for alarm in (send.outputs["retries"], receive.outputs["faults"]):
                    expected[alarm] = Words(np.zeros((0, topology.streams[alarm].lanes), np.int64))
        least = _LEAST_PAYLOAD if clean else 0
        yield Bench(f"{pair[0].name}_shims", tuple(kernels), feeds, expected, least_payload=least)


def monitor_benches(topology: Topology, random: np.random.Generator) -> Iterator[Bench]:
    """Each is given a command, faults, backlogs, retries that end in a dead link, then others' reports."""
    for number, wire in enumerate(topology.manifest.wires):
        monitor = topology.readers[topology.writers[wire.source].outputs["retries"]]
        yield _monitor_bench(topology, monitor, number, random)


def _monitor_bench(topology: Topology, monitor: Kernel, wire: int, random: np.random.Generator) -> Bench:
    backlogs = {
        port: random.integers(2**32, size=(2, topology.streams[stream].lanes))
        for port, stream in monitor.inputs.items()
        if stream in topology.writers and topology.writers[stream].transport == "demux"
    }
    pages = np.concatenate([beats[-1] for beats in backlogs.values()])
    run, page = random.integers(1, MAX_LINK_SETTING), random.integers(len(pages))
    command = np.array([[run, _PATIENCE, page]])
    faults = random.integers(2, size=(_EVENTS, links.FAULT_LANES))
    faults[:, -1] = 0  # no alarm
    strikes = np.append(random.integers(_PATIENCE, size=_EVENTS), _PATIENCE)  # 0 is a NAK
    further = random.integers(
        2**32, size=(3 if "further_reports" in monitor.inputs else 0, links.REPORT_LANES)
    )
    counters = [*faults.sum(axis=0)[:-1], (strikes == 0).sum(), (strikes != 0).sum()]
    answer, alarm = [wire, 0, 0, 0, 0, 0, run, 0], [wire, links.ALARM_DEAD, *counters, run, pages[page]]
    # Each comes once the monitor has dealt with those before it, so that the reports' order is known.
    feeds = {
        "commands": Words(command),
        "faults": Words(faults, from_cycle=100),
        **{port: Words(beats, from_cycle=100) for port, beats in backlogs.items()},
        "retries": Words(strikes[:, None], from_cycle=200),
        "further_reports": Words(further, from_cycle=300),
    }
    expected = {
        "reports": Words(np.array([answer, alarm, *further])),
        "start": Words(command),
        "further_commands": Words(command),
    }
    return Bench(
        monitor.name,
        (monitor,),
        {stream: feeds[port] for port, stream in monitor.inputs.items()},
        {stream: expected[port] for port, stream in monitor.outputs.items()},
        by_cocotb=True,
    )


def _opening(run_number: int) -> Words:
    """Returns the host's first command to the links."""
    return Words(np.array([[run_number, MAX_LINK_SETTING, 0]]))


def _payload(random: np.random.Generator) -> Words:
    beats = random.integers(2**32, size=(_WORDS, links.WORD + 1))
    beats[::7], beats[::11] = 0, 2**32 - 1  # all zeros and all ones, which random words would never be
    beats[:, links.WORD] %= 1 << links.TAG_BITS
    return Words(beats)

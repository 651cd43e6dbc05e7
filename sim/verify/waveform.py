"""Writes a failing bench's ports as a VCD file, from the logs of the very run that failed."""

from collections.abc import Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
from vcd.writer import Variable, VCDWriter

from gradchain.hwgen.support.files import write_whole
from gradchain.sim.verify.blame import Problem
from gradchain.sim.verify.logs import NEVER, Log
from gradchain.sim.verify.topology import Topology

_CYCLES_BEFORE = 2000
_CYCLES_AFTER = 200


def write_waveform(
    path: Path, problems: Sequence[Problem], topology: Topology, logs: Mapping[str, Log]
) -> None:
    """Shows the blamed kernels around the first problem. A nanosecond is a cycle."""
    first, last = max(problems[0].cycle - _CYCLES_BEFORE, 0), problems[0].cycle + _CYCLES_AFTER
    kernels = {kernel.name: kernel for problem in problems for kernel in problem.kernels}
    text = StringIO()
    with VCDWriter(text, timescale="1 ns", init_timestamp=first) as writer:
        changes: dict[tuple[int, Variable[Any]], int | str] = {}
        for kernel in kernels.values():
            for port, name in kernel.ports.items():
                stream, log = topology.streams[name], logs[name]
                signals = (
                    ("tdata", stream.bits, "x"),
                    ("tvalid", 1, 0),
                    ("tready", 1, "x"),
                    ("word", 32, "x"),
                )
                data, valid, ready, word = (
                    writer.register_var(kernel.name, f"{port}_{signal}", "wire", size, init)
                    for signal, size, init in signals
                )
                for beat in map(int, np.flatnonzero((log.taken >= first) & (log.offered <= last))):
                    offered, taken = max(int(log.offered[beat]), first), int(log.taken[beat])
                    bits = int.from_bytes(log.data[beat].tobytes(), "little")
                    changes |= {(offered, valid): 1, (offered, ready): 0}
                    changes |= {(offered, data): bits, (offered, word): beat}
                    if taken != NEVER:
                        # The log knows `tready` only while a beat is offered.
                        changes |= {(taken, ready): 1, (taken + 1, valid): 0, (taken + 1, ready): "x"}
        for (cycle, variable), value in sorted(changes.items(), key=lambda change: change[0][0]):
            writer.change(variable, cycle, value)
    write_whole(path, text.getvalue().encode())

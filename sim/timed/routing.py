"""Models the kernels that route the host's commands and collect its reports.

Their data steers them, so they cannot be traced: their patterns come from the commands themselves.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from gradchain.sim.timed.library import Stairs
from gradchain.sim.timed.model import End, Model

_ROUTING_CYCLES = 2


def add_dispatchers(model: Model, addresses: NDArray[np.uint16], loaded: Mapping[int, int]) -> None:
    """`addresses` are those of all the commands sent. `loaded` counts the values that go to an address."""
    commanded = model.manifest.commanded()
    address_of = {kernel.inputs["command"]: address for address, kernel in enumerate(commanded)}
    for kernel in (kernel for kernel in model.manifest.kernels if kernel.transport == "dispatch"):
        process = model.process(kernel.name)
        model.readers[kernel.inputs["commands"]] = End(process)
        local = {stream: address_of[stream] for port, stream in kernel.outputs.items() if port != "onward"}
        for stream, address in local.items():
            stairs, values = _stairs(addresses == address), loaded.get(address, 0)
            stairs.insert(1, (0, values, 1))  # they come with the first command, and take no steps
            model.writers[stream] = replace(_end(model, process, stairs), capacity=values)
        further = addresses > max(local.values())
        if "onward" in kernel.outputs:
            model.writers[kernel.outputs["onward"]] = _end(model, process, _stairs(further))
        addresses = addresses[further]


def add_collectors(model: Model, rounds: int) -> None:
    """In a round, a collect kernel takes a report from each of its kernels, and the further boards' too."""
    further = 0
    for kernel in (kernel for kernel in reversed(model.manifest.kernels) if kernel.transport == "collect"):
        process = model.process(kernel.name)
        model.writers[kernel.outputs["reports"]] = End(process, latency=_ROUTING_CYCLES)
        answers = [further if port == "further" else 1 for port in kernel.inputs]
        further, earlier = sum(answers), 0
        for stream, own in zip(kernel.inputs.values(), answers, strict=True):
            turn = [(earlier, 0, 1), (1, 1, own), (further - earlier - own, 0, 1)]
            model.readers[stream] = _end(model, process, turn * rounds)
            earlier += own


def _end(model: Model, process: int, stairs: Sequence[Stairs]) -> End:
    turned = [(beats, steps, times) for steps, beats, times in stairs]
    return End(process, model.engine.curve(stairs), model.engine.curve(turned), _ROUTING_CYCLES)


def _stairs(moves: NDArray[np.bool_]) -> list[Stairs]:
    """Returns the stairs of steps that each move a beat or do not. Those that do not come first."""
    changes = np.flatnonzero(np.diff(moves, prepend=False))
    lengths = np.diff(changes, prepend=0, append=len(moves)).tolist()
    return [(1, run % 2, length) for run, length in enumerate(lengths)]

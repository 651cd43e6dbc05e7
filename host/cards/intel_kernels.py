"""Starts the kernels of an Intel board that are not autorun, on a card or on Intel's emulator."""

import pyopencl as cl

from gradchain.host.device.opencl import Launched, launch
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.targets.intel.layout import ends_on


def launch_residents(
    program: cl.Program, device: cl.Device, manifest: Manifest, board: int
) -> list[Launched]:
    """Returns the board's link kernels and DRAM movers, which never end."""
    streams = manifest.streams_by_name()
    running = [launch(program, device, end.kernel) for end in ends_on(manifest, board)]
    for mover in manifest.kernels:
        if mover.dram and mover.board == board:
            word = streams[mover.inputs["written"]]
            size = mover.dram.words * word.lanes * word.dtype.itemsize
            memory = cl.Buffer(program.context, cl.mem_flags.READ_WRITE, size)
            running.append(launch(program, device, mover.name, memory))
    return running

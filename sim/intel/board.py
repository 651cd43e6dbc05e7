"""Runs one emulated board as a process of its own, since only the end of a process stops an autorun kernel.

Its io channels are the files of their names in the working folder.
"""

import os
import sys
import threading
import warnings
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue

import pyopencl as cl

from gradchain.host.cards.intel_kernels import launch_residents
from gradchain.host.device.opencl import HostStreams, PendingRead
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.targets.intel.layout import source_file


class _Unsupervised:
    def halt(self) -> None:
        pass  # the parent ends the process

    def failure(self) -> str:
        return ""

    def may_be_stuck(self) -> bool:
        return False


def serve(parent: Connection, manifest: Manifest, board: int) -> None:
    """Says when the board is built, and then takes (port, beats) to write and (port, count) to read.

    Each read is answered with (port, beats), in the port's order.
    """
    (device,) = cl.get_platforms()[0].get_devices()
    context = cl.Context([device])
    source = Path("design", source_file(board))
    # Warnings would push an error out of the part of the log that is shown.
    options = ["-w", "-DGRADCHAIN_INTEL_EMULATOR", "-I", "design/include", "-I", str(source.parent)]
    warnings.simplefilter("ignore", cl.CompilerWarning)
    program = cl.Program(context, source.read_text("utf-8")).build(options)
    _running = launch_residents(program, device, manifest, board)  # It must live while this serves.
    parent.send(None)
    if board:  # only the first has the host's ports
        threading.Event().wait()
    streams, sending = HostStreams(context, device, program, manifest, _Unsupervised()), threading.Lock()
    reads: dict[str, SimpleQueue[PendingRead]] = {port: SimpleQueue() for port in manifest.to_host}

    def answer(port: str) -> None:
        while True:
            beats = reads[port].get().wait()
            with sending:
                parent.send((port, beats))

    for port in reads:
        threading.Thread(target=answer, args=[port]).start()
    while True:
        port, wanted = parent.recv()
        if port in reads:
            reads[port].put(streams.read(port, wanted))
        else:
            streams.write(port, wanted)


def _fail(failure: threading.ExceptHookArgs) -> None:
    print(failure.exc_value, file=sys.stderr, flush=True)
    os._exit(1)  # an orderly exit would wait for the kernels


if __name__ == "__main__":
    threading.excepthook = _fail
    connection = Connection(int(sys.argv[1]))
    threading.Thread(target=lambda: serve(connection, *connection.recv())).start()
    sys.stdin.read()  # This ends when the parent does, however that comes about.
    os._exit(0)

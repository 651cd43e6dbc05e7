"""Holds what Intel's cards do differently, for `open_cards`."""

import re
import subprocess
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyopencl as cl

from gradchain.host.cards.intel_kernels import launch_residents
from gradchain.host.cards.opening import Card, LoadedCard, platform_devices
from gradchain.host.cluster.file import Cluster
from gradchain.host.device.opencl import launch
from gradchain.hwgen.design.bitstreams import IDENTITY_CHARACTERS
from gradchain.hwgen.manifest import Manifest, Target, TopLevel
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.targets.intel.layout import HALT, IDENTIFY, bitstream_file

_PLATFORM = "Intel(R) FPGA SDK for OpenCL(TM)"
_REMEDY = "Run `source init_opencl.sh` of the Intel FPGA SDK for OpenCL, or use --device intel-emulator."


def intel_devices() -> list[cl.Device]:
    return platform_devices(_PLATFORM, _REMEDY)


class IntelCards:
    """Implements `Vendor`."""

    target: Target = "intel"
    simulated = False

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest

    def devices(self) -> Sequence[cl.Device]:
        return intel_devices()

    def address(self, device: cl.Device) -> str:
        """The runtime gives no PCI address. This is the driver's name, such as aclbitt_s10_pcie0."""
        named = re.search(r"\((acl\w+)\)\s*$", device.name)
        return named[1] if named else ""

    def bitstream(self, design: Path, board: TopLevel) -> Path:
        return design / bitstream_file(board.name)

    def reset(self, card: Card) -> None:
        """The runtime itself would not program a card that holds this bitstream already."""
        name = f"acl{list(self.devices()).index(card.device)}"  # aocl refuses the driver's own names
        command = ["aocl", "program", name, str(card.bitstream.resolve())]
        try:
            done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, errors="replace")
        except OSError as error:
            raise InputError(f"Cannot run aocl ({error.strerror}). {_REMEDY}") from None
        if done.returncode:
            raise RunError(
                f"`{' '.join(command)}` failed for {card.board.name}: {done.stdout.strip()[-2000:]}"
            )

    def connect(self, card: Card, cluster: Cluster) -> None:
        """The board package brings its serial channels up by itself."""

    def identity(self, loaded: LoadedCard) -> str:
        answer = np.empty(IDENTITY_CHARACTERS + 1, np.uint8)
        buffer = cl.Buffer(loaded.context, cl.mem_flags.WRITE_ONLY, answer.nbytes)
        queue, *_ = launch(loaded.program, loaded.card.device, IDENTIFY, buffer)
        cl.enqueue_copy(queue, answer, buffer)
        if answer[-1]:
            raise RunError(
                f"{loaded.card.board.name} still holds an earlier run, although {loaded.card.device.name} "
                "was programmed. Load any other bitstream with `aocl program`, and start again."
            )
        return answer[:-1].tobytes().decode("ascii", "replace")

    def start(self, loaded: LoadedCard) -> None:
        loaded.held.extend(
            launch_residents(loaded.program, loaded.card.device, self._manifest, loaded.card.number)
        )

    def halt(self, loaded: LoadedCard) -> None:
        """Ends the transfers. Link kernels and movers wait on until the card is next programmed."""
        if loaded.card.number == 0:
            queue, *_ = launch(loaded.program, loaded.card.device, HALT)
            queue.finish()

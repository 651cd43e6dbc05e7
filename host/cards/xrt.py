"""Drives Alveo cards through XRT's OpenCL. Resets and registers go through `card_setup` instead."""

import ctypes
import math
import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

import pyopencl as cl

from gradchain.host.cards.link_cores import (
    NETWORK_LAYER,
    SOCKET_ENTRIES,
    Step,
    arp_steps,
    aurora_steps,
    vnx_steps,
)
from gradchain.host.cards.opening import Card, LoadedCard, make_command, platform_devices
from gradchain.host.cards.xrt_call import RESET_COMMAND, UnitRun
from gradchain.host.cluster.file import Cluster, sides
from gradchain.host.device.opencl import launch
from gradchain.hwgen.design.bitstreams import BUILD_FOLDER, IDENTITY_CHARACTERS
from gradchain.hwgen.manifest import Manifest, Target, TopLevel
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.targets.vitis.description import QSFP, read_project

_SETUP_PROGRAM = f"{BUILD_FOLDER}/card_setup"
_NOT_MET = 3  # its status when a register never had the value expected
_PCIE_BDF = 0x1120  # XRT's own query, which pyopencl does not know
_CONTROL_SECONDS = 10


def xrt_devices() -> list[cl.Device]:
    return platform_devices("Xilinx", "Install XRT, and source /opt/xilinx/xrt/setup.sh.")


class Xrt:
    """Implements `Vendor`."""

    target: Target = "vitis"

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        # Each process has a simulation of its own, so there is nothing to reset and no carrier to wait for.
        self.simulated = os.environ.get("XCL_EMULATION_MODE") == "hw_emu"

    def devices(self) -> list[cl.Device]:
        return xrt_devices()

    def address(self, device: cl.Device) -> str:
        answer, size = ctypes.create_string_buffer(64), ctypes.c_size_t(64)
        query = ctypes.CDLL("libxilinxopencl.so.2").clGetDeviceInfo
        failed = query(ctypes.c_void_p(device.int_ptr), _PCIE_BDF, size, answer, None)
        return "" if failed else answer.value.decode()

    def bitstream(self, design: Path, board: TopLevel) -> Path:
        first = design / self._manifest.boards[0].name  # such a design has no folder for the self-test
        if read_project(first).platform is None:
            raise InputError(
                f"A {self._manifest.summary.board} has no Vitis platform, so XRT cannot drive it. "
                f"See {first / 'PORTS.md'}, or generate the design for an Alveo card."
            )
        folder = design / board.name
        return folder / (f"{board.name}.hw_emu.xclbin" if self.simulated else read_project(folder).product)

    def reset(self, card: Card) -> None:
        self._set_up(card, [("reset",)])

    def connect(self, card: Card, cluster: Cluster) -> None:
        for side, end in cluster.card_ends(card.number).items():
            port = QSFP[side]
            steps = vnx_steps(port, end) if self._manifest.link == "ethernet" else aurora_steps(port)
            unmet = self._set_up(card, steps)
            if unmet.startswith(NETWORK_LAYER):
                raise RunError(
                    f"VNx does not have its usual {SOCKET_ENTRIES} sockets. Build it without MAX_SOCKETS."
                )
            if unmet:
                raise RunError(
                    f"QSFP {port} of board {card.number} has no link to the {side} board. "
                    f"Check the cables against {card.design / 'CABLING.md'}."
                )

    def identity(self, loaded: LoadedCard) -> str:
        return self._control(loaded, halt=False)

    def start(self, loaded: LoadedCard) -> None:
        card = loaded.card
        self.find_neighbours(card)
        for name, size in read_project(card.design / card.board.name).dram_bytes.items():
            buffer = cl.Buffer(loaded.context, cl.mem_flags.READ_WRITE | cl.mem_flags.HOST_NO_ACCESS, size)
            loaded.held.append(launch(loaded.program, card.device, name, buffer))

    def halt(self, loaded: LoadedCard) -> None:
        self._control(loaded, halt=True)

    def find_neighbours(self, card: Card) -> None:
        """Finds them by ARP, so they must have their addresses."""
        ports = [QSFP[side] for side in sides(card.number, len(self._manifest.boards))]
        if ports and self._manifest.link == "ethernet":
            self._set_up(card, [step for port in ports for step in arp_steps(port)])

    def _control(self, loaded: LoadedCard, *, halt: bool) -> str:
        name = f"{loaded.card.board.name}_control"
        call = UnitRun(loaded, name, IDENTITY_CHARACTERS, int(halt))
        answer = call.answer(math.inf if self.simulated else _CONTROL_SECONDS)
        return answer.decode(errors="replace").strip("\0")

    def _set_up(self, card: Card, steps: Sequence[Step]) -> str:
        """Returns the unit whose register never had the value expected, if there is one."""
        if self.simulated:
            return ""
        place = self.address(card.device) or self.devices().index(card.device)
        program, words = card.design / _SETUP_PROGRAM, [str(word) for step in steps for word in step]
        try:
            ended = subprocess.run(
                [program.absolute(), card.bitstream, str(place), *words],
                capture_output=True,
                errors="replace",
                check=False,
            )
        except OSError as error:
            remedy = make_command(card.design, _SETUP_PROGRAM)
            raise InputError(f"Cannot run {program} ({error.strerror}). Run {remedy}.") from None
        if ended.returncode == _NOT_MET:
            return ended.stdout.split()[-1]
        if ended.returncode:
            raise RunError(
                f"XRT could not set up board {card.number} on card {place}: {ended.stderr.strip()}. "
                f"Check that nobody else is using it, or reset it with {RESET_COMMAND}."
            )
        return ""

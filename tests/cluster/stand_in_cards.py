"""`gradchain` with emulated devices in the place of a vendor's cards. Each call is logged in the design."""

import os
import sys
import time
from pathlib import Path

from gradchain.cli import main
from gradchain.host.cards import intel
from gradchain.sim.emulator.build import build
from gradchain.sim.emulator.loading import platform_for


class StandIn:
    """Board 0's device runs the whole chain."""

    target, simulated = "vitis", False

    def __init__(self, design, manifest):
        self._design, self._platform = design, platform_for(build(design, manifest), threads=1)

    def devices(self):
        return self._platform.get_devices()

    def address(self, device):
        return ""

    def bitstream(self, design, board):
        return design / f"{board.name}.bit"

    def identity(self, loaded):
        return (self._design / f"{loaded.card.board.name}.bit.identity").read_text()

    def reset(self, card):
        time.sleep(0.3 * card.number)  # so that a rank which did not wait would run ahead
        self._log("reset", card)

    def connect(self, card, cluster):
        self._log("connect", card)

    def start(self, loaded):
        self._log("start", loaded.card)

    def halt(self, loaded):
        self._log("halt", loaded.card)

    def _log(self, call, card):
        with (self._design / "calls").open("a") as log:
            log.write(f"{call} {card.number} {os.environ['PMI_RANK']}\n")


if __name__ == "__main__":
    intel.IntelCards = lambda manifest: StandIn(Path(sys.argv[2]), manifest)
    main()

"""Makes a device of the Verilated chain."""

from collections import deque
from pathlib import Path

from gradchain.host.chain.device import ChainDevice
from gradchain.host.device.interface import Arrival
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers
from gradchain.hwgen.rtl import open_rtl
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.emulator.loading import open_built
from gradchain.sim.verilator.build import build
from gradchain.sim.verilator.session import Session
from gradchain.sim.verilator.wires import Wires


class VerilatorDevice(ChainDevice):
    """Lowers the design's C++ as it is on disk, and runs every board on one clock.

    The clock runs only while the host waits, so the host takes no time and a run repeats exactly.
    A run fails if nothing enters or leaves the chain for `timeout_cycles`: over 100 batches by default.
    """

    def __init__(
        self,
        design: Path,
        manifest: Manifest,
        wires: Wires | None = None,
        *,
        timeout_cycles: int | None = None,
        progress: CountProgress | None = None,
    ) -> None:
        wires = wires or Wires()
        self._headers: deque[Header] = deque()
        self._session = Session(manifest, wires, timeout_cycles)
        built = build(open_rtl(design, manifest), progress)
        self._session.prepare(built.library)
        streams = open_built(built, manifest, threads=1, observer=self._session)
        super().__init__(manifest, streams, patience=wires.patience)

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        super().submit(header, samples, labels)
        self._headers.append(header)

    def result(self) -> BatchResult:
        result, header = super().result(), self._headers.popleft()
        self.arrivals.append(Arrival(self._session.cycle, header.count, header.training))
        return result

"""Turns headers into the commands that a design's kernels take, and their reports into results."""

from array import array
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from gradchain.host.device.streams import Beats
from gradchain.hwgen.kernels.command import Command, Recipient, Reported, Tally, command_named
from gradchain.hwgen.manifest import Endpoint, Holding, Manifest
from gradchain.hwgen.protocol.batch import BatchResult, Header
from gradchain.hwgen.protocol.commands import COMMAND_LANES, Operation
from gradchain.hwgen.shifts import Shifts

_BLANK = array("H", [0] * COMMAND_LANES)


class CommandEncoder:
    """In a *round* of commands, every kernel that reports is asked for one answer."""

    def __init__(self, manifest: Manifest) -> None:
        shifts, nodes = Shifts(manifest.network, manifest.precision), manifest.network.by_name
        self._parameters = manifest.network.parameters
        # All slices of a layer take the same commands, so those are worked out once for all their addresses.
        groups: dict[tuple[Endpoint, str, str], tuple[type[Command], Recipient, list[int]]] = {}
        self._reporters: list[tuple[type[Reported], Recipient]] = []
        self.reporting: list[int] = []  # their addresses
        self.owners: dict[int, Holding] = {}  # by address
        for address, kernel in enumerate(manifest.commanded()):
            assert kernel.endpoint and kernel.layer
            command, state = command_named(kernel.endpoint.command), kernel.holds.name if kernel.holds else ""
            to = Recipient(kernel.endpoint, nodes[kernel.layer], state, shifts, manifest.precision)
            groups.setdefault((kernel.endpoint, kernel.layer, state), (command, to, []))[2].append(address)
            if kernel.holds:
                self.owners[address] = kernel.holds
            if issubclass(command, Reported):
                self._reporters.append((command, to))
                self.reporting.append(address)
        self._groups = list(groups.values())

    def batch(self, header: Header) -> NDArray[np.uint16]:
        commands = []
        for command, to, _ in self._groups:
            if header.training or not to.endpoint.backward:
                commands.append([each.values(to.endpoint.fields) for each in command.for_batch(header, to)])
            else:
                commands.append([_no_samples(to.endpoint, Operation.REST)] * to.endpoint.reports)
        return self._encode(commands)

    def banks(
        self, operation: Operation, *, swap: bool = False, header: Header | None = None
    ) -> NDArray[np.uint16]:
        """Returns a round with no samples. `header` says how SEND_MASTER rounds."""
        commands = []
        for command, to, _ in self._groups:
            shift = (
                to.shifts.evaluation_bank(header, to.state) if header and to.state in self._parameters else 0
            )
            # A frozen bank comes once, as it is loaded.
            swaps = swap if command.bank_changes(to.node) else operation == Operation.LOAD
            commands.append([_no_samples(to.endpoint, operation, swaps, shift)])
        return self._encode(commands)

    def result(self, header: Header, reports: Beats) -> BatchResult:
        tally = Tally()
        for (command, to), report in zip(self._reporters, reports.tolist(), strict=True):
            if header.training or not to.endpoint.backward:
                command.read(report, to, tally)
        return BatchResult(tally.loss, tally.correct, tally.peaks)

    def _encode(self, commands: Iterable[Iterable[Sequence[int]]]) -> NDArray[np.uint16]:
        """`commands` has those of each group in turn."""
        beats = array("H")
        for (_, _, addresses), own in zip(self._groups, commands, strict=True):
            for values in own:
                lanes = array("H", [value & 0xFFFF for value in values]) + _BLANK[len(values) :]
                for address in addresses:
                    lanes[-1] = address
                    beats += lanes
        return np.frombuffer(beats, np.uint16).reshape(-1, COMMAND_LANES)


def _no_samples(
    endpoint: Endpoint, operation: Operation, swap: bool = False, bank_shift: int = 0
) -> list[int]:
    """Fills the lanes that mean the same to every kernel. With the others at zero, no sample passes."""
    common = {"operation": operation, "swap": swap, "report": 1, "bank_shift": bank_shift}
    return [common.get(field, 0) for field in endpoint.fields]

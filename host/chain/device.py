"""Makes a device of a chain of boards, whether real, emulated or simulated ones lie behind the streams."""

from collections import deque
from collections.abc import Mapping
from dataclasses import fields, replace

import numpy as np
from numpy.typing import NDArray

from gradchain.host.chain.command_encoder import CommandEncoder
from gradchain.host.device.interface import Arrival
from gradchain.host.device.streams import Pending, Streams
from gradchain.host.links import MAX_LINK_SETTING, LinkControl, Oversight
from gradchain.hwgen.manifest import Content, Manifest
from gradchain.hwgen.protocol.batch import BatchResult, Header, Integers, ParameterExponents, ParameterState
from gradchain.hwgen.protocol.beats import beat_count, from_beats, to_beats
from gradchain.hwgen.protocol.commands import (
    COMMAND_LANES,
    COMMANDS,
    LABELS,
    OUTPUTS,
    REPORTS,
    SAMPLES,
    Operation,
)


class ChainDevice:
    """Between training batches, kernels use the older bank and hold the newer as their spare.

    Loading and evaluation leave the chain *parked* instead: with no spare, so that any bank can be sent.
    """

    def __init__(
        self,
        manifest: Manifest,
        streams: Streams,
        *,
        patience: int = MAX_LINK_SETTING,
        oversight: Oversight | None = None,
    ) -> None:
        self._streams, self._encoder = streams, CommandEncoder(manifest)
        self.links = LinkControl(manifest, streams, patience=patience, oversight=oversight)
        try:
            self.links.check()
        except BaseException:
            streams.close()
            raise
        self.arrivals: list[Arrival] = []  # only a simulation can count cycles
        self._shapes = manifest.network.state_shapes
        self._frozen_names = manifest.network.parameters.keys() - manifest.network.trained.keys()
        self._frozen: dict[str, ParameterState] = {}  # as loaded: the chain keeps only their banks
        named = manifest.streams_by_name()
        self._samples = named[SAMPLES]
        self._ports = {name: named[name] for name in (LABELS, OUTPUTS) if name in named}
        self._outputs: deque[Pending] = deque()
        self._under_way: deque[tuple[Header | None, Pending]] = deque()
        self._parked = True
        self._evaluating: Mapping[str, ParameterExponents] | None = None  # how the bank in use was rounded

    def load(self, state: Mapping[str, ParameterState]) -> None:
        self._park()
        self._evaluating = None
        self._frozen = {name: state[name] for name in self._frozen_names}
        self._round(self._encoder.banks(Operation.LOAD))
        for address, (name, content, lanes) in self._encoder.owners.items():
            master, velocity, older, newer = (
                to_beats(values, content, lanes).ravel() for values in vars(state[name]).values()
            )
            beats = np.zeros((len(master), COMMAND_LANES), np.uint16)
            for lane, values in enumerate((master, master >> 16, velocity, velocity >> 16, older, newer)):
                beats[:, lane] = values & 0xFFFF
            beats[:, -1] = address
            self._streams.write(COMMANDS, beats)

    def submit(self, header: Header, samples: Integers, labels: Integers) -> None:
        if header.training and self._parked:
            self._round(self._encoder.banks(Operation.SEND_OLDER, swap=True))
            self._round(self._encoder.banks(Operation.SEND_NEWER))
            self._parked, self._evaluating = False, None
        elif not header.training and header.parameters != self._evaluating:
            self._park()
            self._round(self._encoder.banks(Operation.SEND_MASTER, swap=True, header=header))
            self._evaluating = dict(header.parameters)
        self._round(self._encoder.batch(header), header)
        assert self._samples.content
        operands = samples.astype(self._samples.dtype)
        self._streams.write(SAMPLES, to_beats(operands, self._samples.content, self._samples.lanes))
        if port := self._ports.get(OUTPUTS):
            assert port.content
            self._outputs.append(
                self._streams.read(OUTPUTS, header.count * beat_count(port.content, port.lanes))
            )
        else:
            self._streams.write(LABELS, labels.astype(self._ports[LABELS].dtype).reshape(-1, 1))

    def result(self) -> BatchResult:
        while True:
            header, pending = self._under_way.popleft()
            reports = self.links.wait(pending)
            if header:
                return self._with_outputs(header, self._encoder.result(header, reports))

    def export(self) -> dict[str, ParameterState]:
        owners = self._encoder.owners
        sizes = [
            _values(*owners[address][1:]) if address in owners else 0 for address in self._encoder.reporting
        ]
        self._streams.write(COMMANDS, self._encoder.banks(Operation.EXPORT))
        reports = self.links.wait(self._streams.read(REPORTS, sum(sizes) + len(sizes)))
        self._under_way.clear()
        state = {
            name: ParameterState(*(np.zeros(shape, np.int64) for _ in fields(ParameterState)))
            for name, shape in self._shapes.items()
        }
        answers = np.split(reports, np.cumsum(np.add(sizes, 1))[:-1])
        for address, answer in zip(self._encoder.reporting, answers, strict=True):
            if address in owners:
                name, content, _ = owners[address]
                master, velocity, banks = answer[:-1, :3].T.astype(np.int32)
                found = (master, velocity, banks.astype(np.int16), banks >> 16)
                for values, whole in zip(found, vars(state[name]).values(), strict=True):
                    from_beats(values, content, whole)
        return state | self._frozen

    @property
    def streams(self) -> Streams:
        """Gives others the ports that it does not use itself."""
        return self._streams

    def close(self) -> None:
        self._streams.close()

    def _with_outputs(self, header: Header, result: BatchResult) -> BatchResult:
        if not self._outputs:
            return result
        rows, content = self.links.wait(self._outputs.popleft()), self._ports[OUTPUTS].content
        assert content
        return replace(
            result, outputs=rows.reshape(header.count, -1)[:, : content.channels[1]].astype(np.int64)
        )

    def _park(self) -> None:
        if not self._parked:
            self._round(self._encoder.banks(Operation.REST, swap=True))
            self._parked = True

    def _round(self, commands: NDArray[np.uint16], header: Header | None = None) -> None:
        self._streams.write(COMMANDS, commands)
        self._under_way.append((header, self._streams.read(REPORTS, len(self._encoder.reporting))))


def _values(content: Content, lanes: int) -> int:
    """Counts the values in an update kernel's RAM, padding included."""
    return beat_count(content, lanes) * lanes

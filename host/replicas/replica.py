"""Drives one of several devices that share each batch. See docs/replicas.md."""

from collections import deque
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from gradchain.host.chain.device import ChainDevice
from gradchain.host.device.interface import Device
from gradchain.host.device.streams import Pending
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.protocol.all_reduce import exchange_pieces
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.protocol.commands import SUMS, TOTALS

_PIECES_AHEAD = 4  # reads under way, so that the port stays busy while the hosts add


class Replica(Device, Protocol):
    """Before the result of a training batch, each piece of its sums must be taken, and its total given."""

    def sums(self) -> Iterator[Integers]:
        """Yields those of the oldest batch under way, as flat arrays that add to any other replica's."""

    def take_total(self, total: Integers) -> None: ...


class ChainReplica:
    """Implements `Replica`. Each two 32-bit lanes of a word are added as one 64-bit integer."""

    def __init__(self, manifest: Manifest, chain: ChainDevice) -> None:
        self.chain, self._streams = chain, chain.streams
        self.load, self.submit, self.result = chain.load, chain.submit, chain.result
        self.export, self.close = chain.export, chain.close
        self._lanes = next(stream.lanes for stream in manifest.streams if stream.name == SUMS)
        self._pieces = exchange_pieces(manifest.exchanged_words, 32 * self._lanes)

    def sums(self) -> Iterator[Integers]:
        reading: deque[Pending] = deque()
        for words in self._pieces:
            reading.append(self._streams.read(SUMS, words))
            if len(reading) == _PIECES_AHEAD:
                yield self._piece(reading.popleft())
        yield from map(self._piece, reading)

    def take_total(self, total: Integers) -> None:
        self._streams.write(TOTALS, np.asarray(total, "<i8").view("<u4").reshape(-1, self._lanes))

    def _piece(self, pending: Pending) -> Integers:
        return np.asarray(self.chain.links.wait(pending), "<u4").reshape(-1).view("<i8")

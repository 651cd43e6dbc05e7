"""Runs one rank's emulated boards, and joins them to the others by UDP sockets."""

import socket
from contextlib import ExitStack
from ipaddress import IPv4Address
from pathlib import Path

from gradchain.host.cluster.file import LOOPBACK, Address, Side, far_end, sides
from gradchain.host.cluster.shares import Division, Share
from gradchain.host.device.opencl import HostStreams
from gradchain.host.device.timeout import timeout_seconds
from gradchain.host.links import MAX_LINK_SETTING, Outside
from gradchain.hwgen.manifest import Manifest, Wire
from gradchain.hwgen.protocol.links import FRAMINGS, timeout_cycles, wire_number
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.emulator.build import build
from gradchain.sim.emulator.loading import CableSettings, Emulation, thread_count

# An idle sender is given steps at each tick, so that it can time out.
_TICK_MS = 5
_TICKS_PER_TIMEOUT = 4
_RESEND_SECONDS = _TICKS_PER_TIMEOUT * _TICK_MS / 1000
_SOCKET_BYTES = 1 << 22  # the system may grant less, and then drops more

_End = tuple[int, Side]


class EmulatedBoards:
    """Implements `Boards`. Every rank of the job must make its own at once."""

    def __init__(
        self,
        design: Path,
        manifest: Manifest,
        share: Share,
        *,
        exact: bool,
        progress: CountProgress | None = None,
    ) -> None:
        self._manifest, division = manifest, share.division
        self.timeout = timeout_seconds()
        # A dead link is named well before the host gives up on the whole chain.
        self.patience = min(round(self.timeout / 2 / _RESEND_SECONDS), MAX_LINK_SETTING)
        ends = [end for end in _network_ends(division) if end[0] in share.boards]
        self._incoming = [self._wires(end)[1].name for end in ends]
        self._emulation: Emulation | None = None
        with ExitStack() as stack:
            sockets = {end: stack.enter_context(_bound(division, end)) for end in ends}
            # The first rank builds before the others, which may then find it all in the cache.
            if not share.rank:
                build(design, manifest, exact=exact, progress=progress)
            bound = share.exchange({end: _address(own) for end, own in sockets.items()})
            addresses = {end: address for found in bound for end, address in found.items()}
            if share.boards:
                threads = min(thread_count(exact), len(share.boards))
                self._emulation = Emulation(build(design, manifest, exact=exact), threads=threads)
                stack.callback(self._emulation.halt)
                cables = [
                    self._cable(end, own, division.cluster.via(*end) or addresses[far_end(*end)])
                    for end, own in sockets.items()
                ]
                self._emulation.plug(cables, _TICK_MS)
            share.meet()
            self._held = stack.pop_all()

    def streams(self) -> HostStreams:
        assert self._emulation
        return self._emulation.streams(self._manifest)

    def look(self) -> Outside:
        if not self._emulation:
            return Outside()
        if failure := self._emulation.failure():
            raise RunError(failure)
        work, dropped = self._emulation.counts()
        return Outside(work, dict(zip(self._incoming, dropped, strict=True)))

    def halt(self) -> None:
        self._held.close()

    def _wires(self, end: _End) -> tuple[Wire, Wire]:
        """Returns an end's outgoing wire and its incoming one."""
        here, there, wires = end[0], far_end(*end)[0], self._manifest.wires
        return wires[wire_number((here, there))], wires[wire_number((there, here))]

    def _cable(self, end: _End, own: socket.socket, peer: Address) -> CableSettings:
        outgoing, incoming = self._wires(end)
        return CableSettings(
            out_port=outgoing.source.encode(),
            in_port=incoming.sink.encode(),
            socket=own.fileno(),
            peer_ip=int(peer.ip),
            peer_port=peer.port,
            frame_words=FRAMINGS[self._manifest.link].payload + 1,
            steps_per_tick=timeout_cycles(self._manifest.surroundings.wire_cycles) // _TICKS_PER_TIMEOUT,
        )


def _network_ends(division: Division) -> list[_End]:
    """Returns the ends of the links that join two processes, or that have addresses in the cluster file."""
    cluster, boards, ends = division.cluster, len(division.ranks), []
    for board in range(boards):
        for side, neighbour in sides(board, boards).items():
            address = cluster.address(board, side)
            if division.host(board) != division.host(neighbour) and (not address or address.ip.is_loopback):
                raise InputError(
                    f"Boards {board} and {neighbour} are emulated on {division.host(board)} and "
                    f"{division.host(neighbour)}, which loopback cannot join. In a cluster file (--cluster), "
                    "give each end of their link an address of its host."
                )
            if cluster.via(board, side) and not address:
                raise InputError(
                    f"The cluster file gives board {board} a `{side}_via`, which would not know where to "
                    f"find an emulated board. Give it a `{side}` address too."
                )
            if address or division.ranks[board] != division.ranks[neighbour]:
                ends.append((board, side))
    return ends


def _bound(division: Division, end: _End) -> socket.socket:
    address = division.cluster.address(*end) or Address(LOOPBACK, 0)
    own = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    try:
        own.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BYTES)
        own.bind((str(address.ip), address.port))
    except OSError as error:
        own.close()
        raise InputError(
            f"Board {end[0]} cannot take {address} for its `{end[1]}` port: {error.strerror}. "
            "In the cluster file, give an emulated board an address of its host and a free port."
        ) from None
    return own


def _address(own: socket.socket) -> Address:
    ip, port = own.getsockname()
    return Address(IPv4Address(ip), port)

"""Chooses the device that trains, and opens it."""

import socket
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from gradchain.designing import Design
from gradchain.host.chain.device import ChainDevice
from gradchain.host.cluster.file import Cluster, load_cluster
from gradchain.host.cluster.job import Boards, open_chain
from gradchain.host.cluster.launcher import launched_team
from gradchain.host.cluster.shares import Share
from gradchain.host.cluster.team import Team
from gradchain.host.device.checked import CheckedDevice
from gradchain.host.device.interface import Device
from gradchain.host.replicas.device import ReplicatedDevice
from gradchain.host.replicas.layout import RankLayout
from gradchain.host.replicas.places import replica_clusters
from gradchain.host.replicas.replica import ChainReplica, Replica
from gradchain.hwgen.design.folder import check_current
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.accelerators import check_accelerator, replica_accelerator
from gradchain.sim.reference import ReferenceDevice, ReferenceReplica
from gradchain.sim.verilator.wires import Wires

DeviceName = Literal["emulator", "reference", "verilator", "intel-emulator", "xrt", "intel"]
_CARDS = ("xrt", "intel")
_SHAREABLE = ("emulator", *_CARDS)  # between the ranks of an MPI job


@dataclass(frozen=True)
class DeviceChoice:
    name: DeviceName
    exact: bool = False
    wires: Wires | None = None
    cluster: Path | None = None
    check_steps: int = 0
    accelerator: str | None = None

    def __post_init__(self) -> None:
        if self.name not in get_args(DeviceName):
            raise InputError(
                f"There is no device named {self.name!r}. Choose one of: {', '.join(get_args(DeviceName))}."
            )
        if self.exact and self.name != "emulator":
            raise InputError(
                f"Exact mode belongs to the emulator, and the device is {self.name}. Drop one of the two."
            )
        if self.wires is not None and self.name != "verilator":
            raise InputError(
                f"Only the device verilator simulates wires, and this is {self.name}. Drop one of the two."
            )
        if self.cluster is not None and self.name not in _SHAREABLE:
            raise InputError(
                f"A cluster file places the boards of {', '.join(_SHAREABLE)}, and the device is "
                f"{self.name}. Drop one of the two."
            )
        if self.accelerator is not None:
            if self.name != "reference":
                raise InputError(
                    f"Only the reference runs on an accelerator, and the device is {self.name}. "
                    "Choose the device reference, or drop the accelerator."
                )
            check_accelerator(self.accelerator)
        if not isinstance(self.check_steps, int) or self.check_steps < 0:
            raise InputError(f"Cannot check {self.check_steps} steps. Give a whole number, or 0 for none.")

    @property
    def is_cards(self) -> bool:
        return self.name in _CARDS

    def checked(self, device: Device, design: Design) -> Device:
        """Returns the device, with its first updates compared with the reference's if that was asked for."""
        if not self.check_steps:
            return device
        reference = ReferenceDevice(design.manifest.network, design.manifest.precision)
        return CheckedDevice(device, reference, self.check_steps)

    def open(self, design: Design, progress: CountProgress | None) -> Device:
        with ExitStack() as unless_sound:
            device = unless_sound.enter_context(closing(self._open(design, progress)))
            if self.name != "reference":  # the others read the files long after the manifest
                check_current(design.path, design.manifest)
            unless_sound.pop_all()
        return device

    def _open(self, design: Design, progress: CountProgress | None) -> Device:
        manifest = design.manifest
        if manifest.replication:
            return self._open_replicas(design, manifest.replication.replicas, progress)
        if self.name == "reference":
            return ReferenceDevice(manifest.network, manifest.precision, accelerator=self.accelerator)
        team = launched_team() if self.name in _SHAREABLE else None
        cluster = load_cluster(self.cluster, len(manifest.boards))
        return self._open_chain(design.path, manifest, cluster, team, progress)

    def _open_chain(
        self,
        path: Path,
        manifest: Manifest,
        cluster: Cluster,
        team: Team | None,
        progress: CountProgress | None,
    ) -> ChainDevice:
        if self.is_cards or self.cluster or team:
            others = partial(self._open_share, path.absolute(), manifest.seal)
            return open_chain(manifest, cluster, partial(others, progress=progress), others, team)
        # OpenCL takes a while to load.
        from gradchain.sim.emulator import open_emulator
        from gradchain.sim.intel import open_intel_emulator
        from gradchain.sim.verilator.device import VerilatorDevice

        if self.name == "verilator":
            return VerilatorDevice(path, manifest, self.wires, progress=progress)
        if self.name == "intel-emulator":
            return ChainDevice(manifest, open_intel_emulator(path, manifest, progress=progress))
        return ChainDevice(manifest, open_emulator(path, manifest, exact=self.exact, progress=progress))

    def _open_replicas(self, design: Design, replicas: int, progress: CountProgress | None) -> Device:
        if self.name == "intel-emulator":
            raise InputError(
                f"The device {self.name} runs one chain, and {design.path} has {replicas} replicas. "
                "Choose another device, or generate the design without replicas."
            )
        team = launched_team() if self.name != "verilator" else None
        layout = RankLayout(replicas, tuple(team.hosts if team else [socket.gethostname()]))
        boards = len(design.manifest.boards)
        clusters = replica_clusters(self.cluster, layout, boards, cards=self.is_cards)
        others = partial(self._open_replica, design.path.absolute(), design.manifest.seal, clusters)
        return ReplicatedDevice(layout, partial(others, progress=progress), others, team)

    def _open_replica(
        self,
        path: Path,
        seal: str | None,
        clusters: list[Cluster],
        layout: RankLayout,
        replica: int,
        subteam: Team | None,
        progress: CountProgress | None = None,
    ) -> Replica:
        manifest = _same_manifest(path, seal)
        if self.name == "reference":
            hosts = [layout.hosts[layout.ranks(number)[0]] for number in range(replica + 1)]
            accelerator = replica_accelerator(self.accelerator, hosts.count(hosts[-1]) - 1)
            return ReferenceReplica(manifest.network, manifest.precision, accelerator=accelerator)
        return ChainReplica(manifest, self._open_chain(path, manifest, clusters[replica], subteam, progress))

    def _open_share(
        self, path: Path, seal: str | None, share: Share, progress: CountProgress | None = None
    ) -> Boards:
        from gradchain.host.cards.intel import IntelCards
        from gradchain.host.cards.opening import open_cards
        from gradchain.host.cards.xrt import Xrt
        from gradchain.sim.emulator.network import EmulatedBoards

        manifest = _same_manifest(path, seal)
        if not self.is_cards:
            return EmulatedBoards(path, manifest, share, exact=self.exact, progress=progress)
        vendor = Xrt(manifest) if self.name == "xrt" else IntelCards(manifest)
        return open_cards(
            path, manifest, vendor, share.division.with_cards(), share.boards, together=share.meet
        )


def _same_manifest(path: Path, seal: str | None) -> Manifest:
    manifest = Design.open(path).manifest
    if manifest.seal != seal:
        raise InputError(f"{path} is another design here than on rank 0. Give every host the same folder.")
    return manifest

"""Says who writes and reads each of a design's streams, and which streams only repeat another."""

from collections.abc import Container
from dataclasses import dataclass

from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.rtl.buses import dram_ports


@dataclass(frozen=True)
class Copy:
    """Says what a stream must repeat word for word, and the kernels that answer for that."""

    source: str
    kernels: tuple[Kernel, ...]
    carrier: str | None = None  # brings the words to the last of them, and is itself a copy


class Topology:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self.streams = manifest.streams_by_name()
        self.writers = {name: kernel for kernel in manifest.kernels for name in kernel.outputs.values()}
        self.readers = {name: kernel for kernel in manifest.kernels for name in kernel.inputs.values()}
        self.drams = dram_ports(manifest)
        self._wire_sources = {wire.sink: wire.source for wire in manifest.wires}

    def copy(self, stream: str) -> Copy | None:
        if not (writer := self.writers.get(stream)):
            return None
        match writer.transport:
            case "fork":
                return Copy(writer.inputs["in"], (writer,))
            case "receive" if stream == writer.outputs["words"]:
                send = self.writers[self._wire_sources[writer.inputs["wire"]]]
                return Copy(send.inputs["words"], (send, writer))
            case "demux" if stream in writer.channels:
                mux = self.writers[self.original(merged := writer.inputs["merged"])]
                return Copy(mux.channels[writer.channels.index(stream)], (mux, writer), merged)
            case "unpack":
                pack = self.writers[self.original(flits := writer.inputs["flits"])]
                return Copy(pack.inputs["beats"], (pack, writer), flits)
        return None

    def original(self, stream: str) -> str:
        """Follows it back through forks and links."""
        while copy := self.copy(stream):
            stream = copy.source
        return stream

    def groups(self, known: Container[str]) -> list[tuple[Kernel, ...]]:
        """Returns the smallest sets of kernels between which only `known` streams run."""
        neighbours: dict[str, set[str]] = {kernel.name: set() for kernel in self.manifest.kernels}
        for stream, reader in self.readers.items():
            writer = self.writers.get(self._wire_sources.get(stream, stream))
            if writer and stream not in known:
                neighbours[writer.name].add(reader.name)
                neighbours[reader.name].add(writer.name)
        groups = []
        while neighbours:
            members, frontier = set(), {next(iter(neighbours))}
            while frontier:
                members |= frontier
                frontier = set().union(*map(neighbours.pop, frontier)) - members
            groups.append(tuple(kernel for kernel in self.manifest.kernels if kernel.name in members))
        return groups

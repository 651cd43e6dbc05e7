"""Renders the C++ table that tells the runtime a design's boards, their ports and the wires between them."""

from dataclasses import dataclass
from pathlib import Path

import jinja2

from gradchain.hwgen.manifest import Manifest, Stream
from gradchain.hwgen.support.errors import InputError


@dataclass(frozen=True)
class _Port:
    index: int
    stream: Stream
    is_input: bool
    peer: int | None  # It is None for the host.

    @property
    def declared(self) -> str:
        return f"Stream<{self.stream.type}, {self.stream.lanes}>"


def _ports(manifest: Manifest) -> list[_Port]:
    streams = {stream.name: stream for stream in manifest.streams}
    names = [name for board in manifest.boards for name in board.ports]
    indices = {name: index for index, name in enumerate(names)}
    peers = {wire.source: wire.sink for wire in manifest.wires} | {w.sink: w.source for w in manifest.wires}
    inputs = {*manifest.from_host, *(wire.sink for wire in manifest.wires)}
    ends = [*manifest.from_host, *manifest.to_host, *peers]

    def refusal(problem: str) -> InputError:
        return InputError(f"The manifest does not describe a chain: {problem}. Generate the design again.")

    if loose := (set(names) ^ set(ends)) | (set(names) - set(streams)):
        raise refusal(f"{min(loose)} must be a stream, a board's port, and an end of a wire or the host's")
    for index, board in enumerate(manifest.boards):
        if strays := [name for name in board.ports if streams[name].board != index]:
            raise refusal(f"{strays[0]} is a port of {board.name}, but a stream of another board")
    for wire in manifest.wires:
        source, sink = streams[wire.source], streams[wire.sink]
        if (source.type, source.lanes) != (sink.type, sink.lanes):
            raise refusal(f"the ends of {wire.name} carry different beats")
    return [
        _Port(index, streams[name], name in inputs, indices[peers[name]] if name in peers else None)
        for index, name in enumerate(names)
    ]


def port_table(manifest: Manifest, *, exact: bool) -> str:
    ports = _ports(manifest)
    boards = [
        (board.name, [port for port in ports if port.stream.board == index])
        for index, board in enumerate(manifest.boards)
    ]
    environment = jinja2.Environment(undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(Path(__file__).with_name("design.cpp.j2").read_text("utf-8"))
    return template.render(boards=boards, ports=ports, exact=exact, kernels=manifest.kernels)

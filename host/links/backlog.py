"""Turns the links' bits for blocked channels into the names of a board and its streams."""

from collections import defaultdict
from collections.abc import Iterable

from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.protocol.links import PAGE
from gradchain.hwgen.support.wording import first_few

_MOST_NAMED = 8
_LOOK_INSIDE = "`train --exact` names the streams inside a board, if the fault is in the design."


def channel_pages(manifest: Manifest) -> list[list[list[str]]]:
    """Returns for the monitor of each wire and each of its pages, the stream that each bit stands for."""
    monitors = {kernel.wire: kernel for kernel in manifest.kernels if kernel.transport == "monitor"}
    writers = _writers(manifest)

    def pages(monitor: Kernel) -> Iterable[list[str]]:
        for stream in monitor.inputs.values():
            if (demux := writers.get(stream)) and demux.transport == "demux":
                channels = list(_channels(demux))
                yield from (channels[first : first + PAGE] for first in range(0, len(channels), PAGE))

    return [list(pages(monitors[wire])) for wire in range(len(manifest.wires))]


def describe_stall(manifest: Manifest, blocked: Iterable[str]) -> str:
    """Back-pressure starts at a board that refuses a stream, while none that it sends is refused."""
    if not manifest.wires:
        return f"Board 0 is stuck. {_LOOK_INSIDE}"
    writers, refused, held_up = _writers(manifest), defaultdict(list), set()
    for flits in blocked:
        demux = writers[flits]
        assert demux.wire is not None
        refused[demux.board].append(_channels(demux)[flits])
        held_up.add((demux.wire + 1) // 2)  # the board that sends on that wire
    if not refused:
        return f"Every link works, and no stream is backed up on one. {_LOOK_INSIDE}"
    boards = sorted(refused, key=lambda board: (board in held_up, -board))
    first, *others = (
        f"{board} takes no more of {first_few(refused[board], _MOST_NAMED)}" for board in boards[:_MOST_NAMED]
    )
    return f"Board {first}{''.join(f'; board {other}' for other in others)}. {_LOOK_INSIDE}"


def _channels(demux: Kernel) -> dict[str, str]:
    """Returns the name of the stream that each of its streams of flits carries."""
    return dict(zip(demux.outputs.values(), demux.carried, strict=False))


def _writers(manifest: Manifest) -> dict[str, Kernel]:
    return {stream: kernel for kernel in manifest.kernels for stream in kernel.outputs.values()}

"""The links' C++ in the emulator's exact mode. Each stream goes out to a far board, and comes back."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pytest
from assorted import RESIDUAL
from links.routes import route

from gradchain.host.device.streams import Beats, Streams
from gradchain.host.links import LinkControl, WireCounters
from gradchain.hwgen import manifest
from gradchain.hwgen.design.sections import sections
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.links.builder import connect
from gradchain.hwgen.plan.links.routes import Links, Route
from gradchain.hwgen.render import render, render_kernel
from gradchain.sim.emulator import open_emulator
from gradchain.sim.emulator.sources import write_texts

# With a sample a cycle, the last figure decides between a narrow channel and a wide one.
OUTBOUND = (
    route("bit", 0, [1], "bool", 1, 0.1),
    route("flags", 0, [1], "bool", 131, 0.01),
    route("triple", 0, [1], "int8_t", 3, 0.1),
    route("odd", 0, [1], "int16_t", 11, 1),
    route("whole", 0, [1], "uint32_t", 16, 0.01),
)
INBOUND = tuple(
    Route(
        far.name, far, (Stream(f"{out.source.name}_back", 0, far.type, far.lanes, 4),), out.beats_per_sample
    )
    for out in OUTBOUND
    for far in out.sinks
)
SOURCES = {out.source.name: out.source for out in OUTBOUND}


def write_design(folder: Path, links: Links) -> manifest.Manifest:
    from_host = (*SOURCES.values(), *links.from_host)
    to_host = (*(back.sinks[0] for back in INBOUND), *links.to_host)
    edges = (*from_host, *to_host, *(end for wire in links.wires for end in (wire.source, wire.sink)))
    files = {f"include/{name}.h": render(f"include/{name}.h") for name in ("kernel", "hints", "link")}
    files["include/arithmetic.h"] = render("include/arithmetic.h.j2")
    files |= {f"{kernel.name}.cpp": render_kernel(kernel) for kernel in links.kernels}
    tops = []
    for board in (0, 1):
        name, kernels = f"board{board}", [kernel for kernel in links.kernels if kernel.board == board]
        ports = {stream.name: stream for stream in edges if stream.board == board}
        fifos = {it.name: it for kernel in kernels for it in kernel.outputs.values() if it not in edges}
        tops.append(manifest.TopLevel(name=name, file=f"{name}/{name}.cpp", ports=tuple(ports)))
        listed = sections(RESIDUAL, [kernel.described(RESIDUAL) for kernel in kernels])
        values = {"board": board, "sections": listed, "kernels": {it.name: it for it in kernels}}
        files[tops[-1].file] = render("top/board.cpp.j2", ports=ports, fifos=fifos, **values)
        files[f"{name}/prototypes.h"] = render("top/prototypes.h.j2", **values)
    write_texts(files, folder)
    # The emulator reads only the wiring, so the network's fields are left out.
    return manifest.Manifest.model_construct(
        boards=tuple(tops),
        kernels=tuple(
            manifest.Kernel.model_construct(name=k.name, board=k.board, file=f"{k.name}.cpp")
            for k in links.kernels
        ),
        streams=tuple(manifest.Stream(**vars(stream)) for stream in edges),
        wires=tuple(manifest.Wire(name=w.name, source=w.source.name, sink=w.sink.name) for w in links.wires),
        from_host=tuple(stream.name for stream in from_host),
        to_host=tuple(stream.name for stream in to_host),
    )


@pytest.fixture(scope="module")
def chain(tmp_path_factory: pytest.TempPathFactory) -> Iterator[tuple[Streams, LinkControl]]:
    folder = tmp_path_factory.mktemp("links")
    described = write_design(
        folder, connect(OUTBOUND + INBOUND, boards=2, samples_per_cycle=1, wire_latency=0)
    )
    with open_emulator(folder, described, exact=True) as streams:
        control = LinkControl(described, streams)
        control.check()
        yield streams, control


def random_beats(name: str, count: int) -> Beats:
    source = SOURCES[name]
    limits = None if source.type == "bool" else np.iinfo(source.type.removesuffix("_t"))
    least, most = (limits.min, limits.max) if limits else (0, 1)
    return np.random.default_rng(count).integers(least, most, (count, source.lanes), endpoint=True)


@pytest.mark.parametrize("name", SOURCES)
def test_any_number_of_beats_comes_back(chain: tuple[Streams, LinkControl], name: str) -> None:
    streams, _ = chain
    for count in (1, 2, 63, 65, 5003):
        beats = random_beats(name, count)
        streams.write(name, beats)
        np.testing.assert_array_equal(streams.read(f"{name}_back", count).wait(), beats)


def test_unread_streams_hold_up_neither_another_nor_the_counters(chain: tuple[Streams, LinkControl]) -> None:
    streams, control = chain
    # More words than there are sequence numbers, and far more than the buffers hold.
    sent = {
        name: random_beats(name, 140_000 if name == "odd" else 20_000) for name in ("whole", "triple", "odd")
    }
    for name, beats in sent.items():
        streams.write(name, beats)
    clean = WireCounters(damaged=0, discarded=0, naks=0, timeouts=0)
    for name, beats in reversed(sent.items()):
        assert control.check() == {"link0to1": clean, "link1to0": clean}
        np.testing.assert_array_equal(streams.read(f"{name}_back", len(beats)).wait(), beats)

"""Writes the reference's vectors for a design's C test benches, of the chain and of each kernel."""

from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from gradchain.host.device.streams import Beats
from gradchain.hwgen.design.bitstreams import BUILD_FOLDER
from gradchain.hwgen.design.folder import check_current
from gradchain.hwgen.manifest import Kernel, Manifest, Stream
from gradchain.hwgen.protocol.commands import OUTPUTS, REPORTS, SUMS, TOTALS
from gradchain.hwgen.protocol.links import COMMAND_PORT
from gradchain.hwgen.render import render
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import move_files, staged
from gradchain.sim.verify.benches import Words
from gradchain.sim.verify.expected import expected_words
from gradchain.sim.verify.scenarios import training
from gradchain.sim.verify.shims import status_words
from gradchain.sim.verify.topology import Topology

VECTOR_FOLDER = f"{BUILD_FOLDER}/vectors"


def write_vectors(design: Path, manifest: Manifest, seed: int) -> Path:
    """A kernel gets a bench of its own if the reference gives all its streams."""
    folder, topology = design / VECTOR_FOLDER, Topology(manifest)
    scenario = training(manifest, seed)
    words, streams = expected_words(topology, scenario), topology.streams
    answers = {name: words[name].beats for name in (REPORTS, OUTPUTS, SUMS) if name in manifest.to_host}
    ports = {**scenario.sent, **answers}
    if manifest.replication:
        ports[TOTALS] = words[TOTALS].beats
    if manifest.wires:
        ports[COMMAND_PORT] = status_words(topology, 1)[COMMAND_PORT].beats
    files: dict[str, str | bytes] = {
        f"{name}.bin": _bytes(ports.get(name, np.zeros(0, np.uint8)), streams[name])
        for name in (*manifest.from_host, *answers)
    }
    for kernel in manifest.kernels:
        if all(name in words for name in (kernel.inputs | kernel.outputs).values()):
            files |= {f"{kernel.name}/{name}": content for name, content in _bench(kernel, words, streams)}
    try:
        # Under `make -j`, each board asks for the vectors.
        with claim(folder, "vectors", wait=True), staged(folder, files) as staging:
            check_current(design, manifest)
            move_files(files, staging, folder)
    except OSError as error:
        raise InputError(
            f"Cannot write to {folder}: {error.strerror}. Make room, or copy the design."
        ) from None
    return folder


def _bench(
    kernel: Kernel, words: Mapping[str, Words], streams: Mapping[str, Stream]
) -> Iterator[tuple[str, str | bytes]]:
    ports = {port: streams[name] for port, name in (kernel.inputs | kernel.outputs).items()}
    for port, stream in ports.items():
        beats, care = words[stream.name].beats, words[stream.name].care
        yield f"{port}.bin", _bytes(beats, stream)
        if port in kernel.outputs:
            yield f"{port}.care", (np.ones(beats.shape, bool) if care is None else care).tobytes()
    for file in ("top.cpp", "bench.cpp"):
        yield file, render(f"vitis/cosim/{file}.j2", kernel=kernel, ports=ports)


def _bytes(beats: Beats, stream: Stream) -> bytes:
    return beats.astype(stream.dtype).tobytes()

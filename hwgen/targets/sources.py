"""Turns a plan into files. Nothing here touches the disk, and the same plan always gives the same bytes."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from gradchain.hwgen import manifest
from gradchain.hwgen.design.checksums import digest, manifest_text, sealed
from gradchain.hwgen.design.sections import sections
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.kernels.stores import DRAM_LATENCY
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.latency import wire_cycles
from gradchain.hwgen.plan.recorded import record
from gradchain.hwgen.plan.search.period import Plan
from gradchain.hwgen.plan.summary import summarise
from gradchain.hwgen.protocol.commands import SUMS
from gradchain.hwgen.render import BUILT_IN, TEMPLATES, Templates
from gradchain.hwgen.support.gc_pause import gc_paused
from gradchain.hwgen.targets.vitis.project import vitis_files


@gc_paused()
def design_files(plan: Plan, templates: Templates = BUILT_IN) -> dict[str, str]:
    """Returns each file's text by its path in the design, the manifest included."""
    request, netlist = plan.request, plan.netlist
    files = _headers(plan, templates)
    records = {kernel.name: kernel.described(request.network) for kernel in netlist.kernels}
    by_board: dict[int, list[Kernel]] = defaultdict(list)
    for kernel in netlist.kernels:
        by_board[kernel.board].append(kernel)
        files[records[kernel.name].file] = templates.render_kernel(kernel)
    wire_ends = [end for wire in netlist.links.wires for end in (wire.source, wire.sink)]
    edges = (*netlist.from_host, *netlist.to_host, *wire_ends)
    streams = {stream.name: stream for stream in edges}
    tops = []
    for board, kernels in sorted(by_board.items()):
        name = f"board{board}"
        ports = {stream.name: stream for stream in edges if stream.board == board}
        fifos = {it.name: it for kernel in kernels for it in kernel.outputs.values() if it.name not in ports}
        streams |= fifos
        tops.append(manifest.TopLevel(name=name, file=f"{name}/{name}.cpp", ports=tuple(ports)))
        values = {
            "board": board,
            "kernels": {kernel.name: kernel for kernel in kernels},
            "sections": sections(request.network, (records[kernel.name] for kernel in kernels)),
        }
        files[f"{name}/prototypes.h"] = templates.render("top/prototypes.h.j2", **values)
        files[tops[-1].file] = templates.render("top/board.cpp.j2", ports=ports, fifos=fifos, **values)
    if request.board.target == "vitis":
        files |= vitis_files(plan, templates, files)
    described = _manifest(plan, tops, records.values(), streams.values(), files, templates)
    return files | {manifest.FILE_NAME: manifest_text(sealed(described))}


def _manifest(
    plan: Plan,
    tops: Iterable[manifest.TopLevel],
    kernels: Iterable[manifest.Kernel],
    streams: Iterable[Stream],
    files: Mapping[str, str],
    templates: Templates,
) -> manifest.Manifest:
    request, netlist = plan.request, plan.netlist
    whole = request.whole or request
    return manifest.Manifest(
        format=manifest.FORMAT,
        network=request.network,
        precision=request.precision,
        dsp_type=request.board.dsp_type,
        target=request.board.target,
        link=request.board.link,
        batch_size=whole.batch_size,
        lag=whole.lag,
        dense_lag=whole.dense_lag,
        replication=request.whole,
        exchanged_words=sum(stream.beats for stream in netlist.to_host if stream.name == SUMS),
        request=record(request),
        summary=summarise(plan),
        surroundings=manifest.Surroundings(
            link_gbps=request.board.link_gbps,
            host_gbps=request.board.host_gbps,
            wire_cycles=wire_cycles(request),
            read_cycles=DRAM_LATENCY,
        ),
        boards=tuple(tops),
        kernels=tuple(kernels),
        streams=tuple(map(_stream, streams)),
        wires=tuple(
            manifest.Wire(name=wire.name, source=wire.source.name, sink=wire.sink.name)
            for wire in netlist.links.wires
        ),
        from_host=tuple(stream.name for stream in netlist.from_host),
        to_host=tuple(stream.name for stream in netlist.to_host),
        files={path: digest(text) for path, text in sorted(files.items())},
        templates=templates.replaced,
    )


def _headers(plan: Plan, templates: Templates) -> dict[str, str]:
    packing = plan.request.board.packing if plan.request.precision == "int8" else None
    names = (f"include/{path.name}" for path in sorted((TEMPLATES / "include").iterdir()))
    return {
        name.removesuffix(".j2"): templates.render(name, packing=packing, bits=plan.request.bits)
        for name in names
    }


def _stream(stream: Stream) -> manifest.Stream:
    private = stream.content and stream.content.private
    return manifest.Stream(**vars(replace(stream, content=None) if private else stream))

"""Turns signals into streams with one writer and one reader, by forks on a board and links between."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from gradchain.hwgen.design.naming import on_board, stream_of
from gradchain.hwgen.kernels.base import Kernel, place
from gradchain.hwgen.kernels.routing import Copy
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.plan.builders.control import COMMAND_STREAM, REPORT_STREAM, add_control
from gradchain.hwgen.plan.builders.exchange import EXCHANGED, exchange_kernels
from gradchain.hwgen.plan.builders.losses import label_stream
from gradchain.hwgen.plan.circuit import DEPTH, Circuit, forked, like
from gradchain.hwgen.plan.latency import wire_cycles
from gradchain.hwgen.plan.links.builder import connect
from gradchain.hwgen.plan.links.routes import Links, Route
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.protocol.commands import OUTPUTS, SUMS

_Reader = tuple[str, str]  # a kernel's name, and its port

_LENT_UPDATE_SAMPLES = 8  # the periods that an update is given, at least, if its masters cross links
# With this many weights to load, the control plane is sized to move a batch's worth in so many cycles.
_MANY_WEIGHTS, _CONTROL_CYCLES = 2_000_000, 1000


@dataclass(frozen=True)
class Netlist:
    kernels: tuple[Kernel, ...]  # those of the links too
    links: Links
    from_host: tuple[Stream, ...]
    to_host: tuple[Stream, ...]


def wire(circuit: Circuit, pace: Pace) -> Netlist:
    network, kernels = pace.request.network, add_control(circuit.kernels)
    inward, outward = [COMMAND_STREAM, pace.samples], [REPORT_STREAM.name]
    if network.forward_only:
        kernels.append(_output_port(pace.stages[-1].output))
        outward.append(OUTPUTS)
    else:
        inward.append(label_stream(network))
    if exchange := exchange_kernels(circuit.kernels):
        kernels += exchange
        _, first_deal = exchange[:2]
        inward.append(first_deal.inputs["merged"])
        outward.append(SUMS)
    from_host = tuple(replace(port, board=0) for port in inward)
    written = {port.name: port for port in from_host}  # by signal
    writers = {output.name: kernel for kernel in kernels for output in kernel.outputs.values()}
    for kernel in kernels:
        for output in kernel.outputs.values():
            name = output.name if output.name in outward else stream_of(output.name)
            written[output.name] = replace(output, name=name, board=kernel.board)

    forks: list[Kernel] = []
    routes = []
    read: dict[_Reader, Stream] = {}
    for name, by_board in _readers(kernels, circuit.aliases).items():
        source, writer = written[name], writers.get(name)
        layer, part = (writer.layer, writer.part) if writer else (None, "control")
        local = by_board.pop(source.board, [])
        copies = forked(forks, name, source, len(local) + bool(by_board), layer, part)  # the last feeds links
        read.update(zip(local, copies, strict=False))
        sinks = tuple(
            replace(source, name=on_board(name, board), board=board, depth=DEPTH) for board in by_board
        )
        for sink, remote in zip(sinks, by_board.values(), strict=True):
            read.update(zip(remote, forked(forks, sink.name, sink, len(remote), layer, part), strict=True))
        if sinks:
            beats = _beats_per_sample(source, pace, len(kernels))
            routes.append(Route(name, copies[-1], sinks, beats, _burst_factor(source, layer, pace)))

    placed = [
        replace(
            kernel,
            inputs={port: read[kernel.name, port] for port in kernel.inputs},
            outputs={port: written[output.name] for port, output in kernel.outputs.items()},
        )
        for kernel in kernels
    ]
    links = connect(
        routes,
        boards=max(kernel.board for kernel in kernels) + 1,
        samples_per_cycle=1 / pace.period,
        wire_latency=wire_cycles(pace.request),
        link=pace.request.board.link,
    )
    to_host = (*(written[name] for name in outward), *links.to_host)
    return Netlist((*placed, *forks, *links.kernels), links, from_host + links.from_host, to_host)


def _readers(kernels: list[Kernel], aliases: Mapping[str, str]) -> dict[str, dict[int, list[_Reader]]]:
    """Lists them by signal and board."""
    readers: dict[str, dict[int, list[_Reader]]] = defaultdict(lambda: defaultdict(list))
    for kernel in kernels:
        for port, wanted in kernel.inputs.items():
            name = wanted.name
            while name in aliases:
                name = aliases[name]
            readers[name][kernel.board].append((kernel.name, port))
    return readers


def _output_port(outputs: Stream) -> Kernel:
    """Adds a reader on the first board, so that links bring the outputs there."""
    return place("board0_outputs", Copy(outputs, {"out_0": like(outputs, OUTPUTS)}), 0)


def _beats_per_sample(stream: Stream, pace: Pace, kernels: int) -> float:
    if stream.content is None:
        return kernels / pace.request.batch_size  # a batch takes about one command or report for each kernel
    return stream.beats / pace.request.batch_size if stream.content.per_batch else stream.beats


def _burst_factor(stream: Stream, layer: str | None, pace: Pace) -> float:
    """Returns a stream's rate while it moves, over its mean rate. An update takes a short part of a batch."""
    if stream.content is None:
        # Commands and reports also load and export every parameter, one in each beat.
        weights = sum(stage.node.weight_count for stage in pace.stages)
        return pace.request.batch_size * pace.period / _CONTROL_CYCLES if weights > _MANY_WEIGHTS else 1
    if stream.content.tensor == EXCHANGED:  # as fast as the host takes it
        words = min(pace.request.board.host_gbps * 1e9 / pace.request.hertz / stream.bits, 1)
        return max(words * pace.request.batch_size * pace.period / stream.beats, 1)
    if (form := stream.content.form) not in ("state", "bank") or not layer:
        return 1
    node = pace.cut_nodes[layer]
    # Masters may be many hops away, and a quick channel takes RAM at every one.
    cycles = max(pace.update_cycles(node), _LENT_UPDATE_SAMPLES * pace.period * (form == "state"))
    if inputs := stream.content.inputs:
        cycles *= length(inputs) / node.group_inputs  # a part of a bank has only its turn
    return max(pace.request.batch_size * pace.period / cycles, 1)

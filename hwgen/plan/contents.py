"""Says what each board of a plan holds, and what each wire carries."""

from collections import Counter

from gradchain.hwgen.kernels.stores import Memory
from gradchain.hwgen.kernels.stream import length
from gradchain.hwgen.manifest import PlacedSlice, PlacedStore, WireLoad, Work
from gradchain.hwgen.plan.search.period import Plan

_PIECE_OF_WORK: dict[Work | None, str] = {
    "forward": "forward",
    "backward": "backward",
    "gradient": "backward",
}


def placed_slices(plan: Plan) -> tuple[PlacedSlice, ...]:
    dsps: Counter[tuple[str, str, int]] = Counter()
    for kernel in plan.netlist.kernels:
        if kernel.layer and (kind := _PIECE_OF_WORK.get(kernel.spec.traits.work)):
            site = kernel.board * plan.dies + kernel.die
            dsps[kernel.layer, kind, site] += kernel.spec.dsps
    channels: Counter[tuple[str, str, int]] = Counter()
    for piece in plan.pieces:
        channels[plan.nodes[piece.stage].name, piece.kind, piece.site] += length(piece.channels)
    slices = []
    for piece in sorted(plan.pieces, key=lambda piece: piece.stage):
        node = plan.nodes[piece.stage]
        if piece.kind == "hub" or not node.layer.sliced:
            continue
        by_input = piece.kind == "backward" and node.needs_backward
        work = "gradient" if piece.kind == "backward" and not by_input else piece.kind
        key = node.name, piece.kind, piece.site
        slices.append(
            PlacedSlice(
                layer=node.name,
                board=piece.site // plan.dies,
                work=work if node.weighted else "norm",
                channels=piece.channels,
                of=(node.input if by_input else node.output).channels,
                dsp=dsps[key] * length(piece.channels) // channels[key],
            )
        )
    return tuple(slices)


def placed_stores(plan: Plan) -> tuple[PlacedStore, ...]:
    network = plan.request.network
    sizes: Counter[tuple[int, str, str, bool]] = Counter()
    for kernel in plan.netlist.kernels:
        if kernel.stores and kernel.layer:
            (words,) = kernel.outputs.values()
            count = kernel.spec.words if isinstance(kernel.spec, Memory) else words.depth
            key = kernel.board, kernel.layer, kernel.stores, bool(kernel.dram)
            sizes[key] += count * words.bits // 8
    order = {node.name: place for place, node in enumerate(network.nodes)}
    ordered = sorted(sizes.items(), key=lambda store: order[store[0][1]])
    return tuple(
        PlacedStore(layer=layer, board=board, holds=holds, in_dram=in_dram, bytes=size)
        for (board, layer, holds, in_dram), size in ordered
    )


def wire_loads(plan: Plan) -> tuple[WireLoad, ...]:
    request = plan.request
    return tuple(
        WireLoad(
            name=wire.name,
            source=wire.source.board,
            sink=wire.sink.board,
            gbps=wire.words_per_sample * wire.word_bits * plan.images_per_second / 1e9,
            most_gbps=min(request.board.link_gbps, wire.word_bits * request.hertz / 1e9),
        )
        for wire in plan.netlist.links.wires
    )

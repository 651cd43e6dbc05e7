"""What each board of a plan holds, and what each wire carries."""

from collections import Counter

from gradchain.hwgen.graph import Norm
from gradchain.hwgen.manifest import PlacedSlice, PlacedStore, WireLoad
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.naming import layer_of
from gradchain.hwgen.plan.netlist import length
from gradchain.hwgen.plan.search.period import Plan

_PIECE_OF_ROLE = {"forward": "forward", "backward": "backward", "gradient": "backward"}
# By the last part of a tensor's name. Any other tensor in a store is stashed.
_STORE_OF_TENSOR = {
    "blocks": "weights",
    "bank": "weights",
    "partial": "sums",
    "state": "masters",
    "error": "backlog",
    "mask": "masks",
    "winners": "masks",
    "live_winners": "masks",
}


def placed_slices(plan: Plan) -> tuple[PlacedSlice, ...]:
    dsps: Counter[tuple[str, str, int]] = Counter()
    for kernel in plan.netlist.kernels:
        if kernel.endpoint and (kind := _PIECE_OF_ROLE.get(kernel.endpoint.role)):
            site = kernel.board * plan.dies + kernel.die
            dsps[kernel.endpoint.layer, kind, site] += kernel_cost(plan.request, kernel).dsp
    channels: Counter[tuple[str, str, int]] = Counter()
    for piece in plan.pieces:
        channels[plan.nodes[piece.stage].name, piece.kind, piece.site] += length(piece.channels)
    slices = []
    for piece in sorted(plan.pieces, key=lambda piece: piece.stage):
        node = plan.nodes[piece.stage]
        if piece.kind == "hub" or not (node.weighted or isinstance(node.layer, Norm)):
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
        if kernel.dram or kernel.lent:
            (words,) = kernel.outputs.values()
            holds = _STORE_OF_TENSOR.get(words.carries.tensor.rpartition(".")[2], "stash")
            count = kernel.dram.words if kernel.dram else kernel.sizes.get("words", words.depth)
            key = kernel.board, layer_of(network, kernel), holds, bool(kernel.dram)
            sizes[key] += count * words.bits // 8
    order = {node.name: place for place, node in enumerate(network.nodes)}
    return tuple(
        PlacedStore(layer=layer, board=board, holds=holds, in_dram=in_dram, bytes=size)
        for (board, layer, holds, in_dram), size in sorted(
            sizes.items(), key=lambda store: order[store[0][1]]
        )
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

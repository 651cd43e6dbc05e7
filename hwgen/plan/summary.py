"""Summarises a plan for its reader: what sits where, what it costs, and what limits it."""

from collections import defaultdict
from dataclasses import replace
from functools import partial

from gradchain.hwgen.graph import Network
from gradchain.hwgen.manifest import BoardSummary, Summary
from gradchain.hwgen.plan.contents import placed_slices, placed_stores, wire_loads
from gradchain.hwgen.plan.planner import find_plan
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.exchange_time import describe_wait, replica_notes
from gradchain.hwgen.plan.search.period import RESOURCE_NAMES, Plan
from gradchain.hwgen.plan.storage import Place, Storage, Store

_NOTABLE_WAIT = 0.05  # of a batch


def summarise(plan: Plan) -> Summary:
    request = plan.request
    idle = (Resources(),) * (request.boards - len(plan.resources))
    slices: list[list[str]] = [[] for _ in range(request.boards)]
    placed = placed_slices(plan)
    title = partial(_title, request.network)
    for piece in placed:
        slices[piece.board].append(f"{title(piece.layer)} {piece.work} {piece.part}".rstrip())
    advice, shorter = _shorter_chain(plan)
    return Summary(
        model=request.network.name,
        board=request.board.name,
        clock_mhz=request.board.clock_mhz,
        precision=request.precision,
        precision_reason=request.precision_reason,
        images_per_second=plan.images_per_second,
        gops_per_board=plan.gops_per_board,
        gops_per_watt=plan.gops_per_board / request.board.watts,
        stores={title(name): _stores(stores) for name, stores in plan.storage.items() if stores != Storage()},
        notes=shorter + _notes(request.network) + replica_notes(request, plan.netlist),
        limit=describe_limit(plan) + advice,
        period=plan.period,
        fewest_boards=plan.fewest_boards,
        budget=_board(plan, request.budget, []),
        boards=tuple(map(partial(_board, plan), plan.resources + idle, slices)),
        slices=placed,
        placed_stores=placed_stores(plan),
        wires=wire_loads(plan),
        replicas=request.replicas,
    )


def _title(network: Network, layer: str) -> str:
    return network.by_name[layer].layer.title


def _notes(network: Network) -> tuple[str, ...]:
    if network.forward_only:
        return ("Forward only: the outputs go to the host, and nothing is trained.",)
    notes = []
    if tracking := sum(node.tracks for node in network.nodes):
        notes.append(f"BatchNorm trains as Online Normalization, in {tracking} of the layers.")
    if frozen := len(network.parameters) - len(network.trained):
        notes.append(f"Frozen: {frozen} of the {len(network.parameters)} parameter tensors.")
    return tuple(notes)


def _shorter_chain(plan: Plan) -> tuple[str, tuple[str, ...]]:
    """Returns the end of the limit, and a note, if a network gains nothing by spreading over the chain."""
    boards, used = plan.fewest_boards, len(plan.resources)
    if plan.scarce or boards == used or plan.request.board_dsp:
        return "", ()
    short = find_plan(replace(plan.request, boards=boards))
    if not short or short.images_per_second < 0.995 * plan.images_per_second:
        return "", ()
    faster = short.images_per_second > 1.005 * plan.images_per_second
    return f". Fewer boards would be {'faster' if faster else 'as fast'}", (
        f"The work is spread over {used} boards. With --boards {boards} the predicted rate is "
        f"{short.images_per_second:,.0f} samples/s.",
    )


def _stores(storage: Storage) -> str:
    names = ("forward weights", "backward weights", "sums", "masters", "stash", "masks")
    places = defaultdict(list)
    for name, store, place in zip(names, storage, storage.places, strict=False):
        places[place].append(f"{name} (passes of {store.rows})" if isinstance(store, Store) else name)
    titles: dict[Place, str] = {"neighbour": "other boards' RAM", "dram": "DRAM"}
    return "; ".join(
        f"{title}: {', '.join(places[place])}" for place, title in titles.items() if places[place]
    )


def _board(plan: Plan, cost: Resources, slices: list[str]) -> BoardSummary:
    return BoardSummary(
        dsp=cost.dsp,
        bram=cost.bram,
        uram=cost.uram,
        lut=cost.lut,
        dram_gbps=max(cost.dram, cost.update_dram) * 8 * plan.request.hertz / 1e9,
        slices=tuple(slices),
    )


def describe_limit(plan: Plan) -> str:
    request, (cycles, kind, where) = plan.request, plan.bound
    waiting = 1 - request.batch_size * plan.period / cycles
    if kind == "network" or (kind == "exchange" and waiting > _NOTABLE_WAIT):
        return describe_wait(request, plan.netlist, where if kind == "exchange" else None, waiting)
    if "link" in (kind, plan.scarce):
        link = where if kind == "link" else "one"
        return f"link: {link} is full at {request.board.link_gbps:g} Gb/s. A faster link would lift it"
    if "host" in (kind, plan.scarce):
        return f"host: samples arrive at {request.board.host_gbps:g} Gb/s. A faster host port would lift it"
    if kind in ("stash", "lag", "update"):
        where = _title(request.network, where)
    if kind == "stash":
        return f"RAM blocks: the stash of {where} is shorter than its round trip. More boards would lift it"
    if kind == "lag" and waiting > _NOTABLE_WAIT:
        return (
            f"lag: {where} waits for its new weights for {waiting:.0%} of each batch. "
            "A larger batch or lag would lift it"
        )
    if plan.period == 1:
        return "clock: a sample enters in every cycle. More boards would not lift it"
    if plan.scarce:
        return f"{RESOURCE_NAMES[plan.scarce]}: a shorter period would not fit. More boards would lift it"
    if kind == "update" and waiting > _NOTABLE_WAIT:
        return (
            f"update: the gradient of {where} waits for its sums to leave for {waiting:.0%} of each batch. "
            "A larger batch would lift it"
        )
    slowest = max(plan.netlist.kernels, key=lambda kernel: kernel.cycles)
    return (
        f"stream width: {slowest.name} takes {slowest.cycles:,} cycles a sample, and a stream moves at most "
        "one pixel a cycle. More boards would not lift it"
    )

"""Sorts a plan by board. It needs no plotting library, so a notebook shows it at once."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from gradchain.hwgen.graph import Network
from gradchain.hwgen.manifest import BoardSummary, PlacedSlice, PlacedStore, Summary, WireLoad
from gradchain.hwgen.report.page import fragment
from gradchain.hwgen.report.titles import titled
from gradchain.hwgen.support.wording import layer_title


class Resource(NamedTuple):
    key: str  # in a BoardSummary
    short: str
    title: str


_RESOURCES = (
    Resource("dsp", "DSP", "DSPs"),
    Resource("bram", "BRAM", "Block RAM, in 36 Kb blocks"),
    Resource("uram", "URAM", "UltraRAM blocks"),
    Resource("lut", "LUT", "LUTs"),
    Resource("dram_gbps", "DRAM", "DRAM traffic, in Gb/s"),
)


@dataclass(frozen=True)
class BoardView:
    number: int
    used: BoardSummary
    onward: WireLoad | None  # to the next board
    back: WireLoad | None
    # Each is by layer.
    slices: dict[str, list[PlacedSlice]] = field(default_factory=lambda: defaultdict(list))
    in_dram: dict[str, list[PlacedStore]] = field(default_factory=lambda: defaultdict(list))
    in_ram: dict[str, list[PlacedStore]] = field(default_factory=lambda: defaultdict(list))


def resources(summary: Summary) -> list[Resource]:
    """Returns those that some board uses."""
    return [
        resource for resource in _RESOURCES if any(getattr(board, resource.key) for board in summary.boards)
    ]


def working_boards(summary: Summary) -> list[BoardView]:
    """Idle boards are at the end of the chain."""
    wires = {(wire.source, wire.sink): wire for wire in summary.wires}
    boards = [
        BoardView(number, used, wires.get((number, number + 1)), wires.get((number + 1, number)))
        for number, used in enumerate(summary.boards)
        if used.lut
    ]
    for piece in summary.slices:
        boards[piece.board].slices[piece.layer].append(piece)
    for store in summary.placed_stores:
        board = boards[store.board]
        (board.in_dram if store.in_dram else board.in_ram)[store.layer].append(store)
    return boards


def plan_html(
    summary: Summary, network: Network | None = None, template: str = "plan.html.j2", **values: object
) -> str:
    """Only the network knows of what kind a numbered layer is."""
    return fragment(
        template,
        summary=summary,
        boards=working_boards(summary),
        resources=resources(summary),
        titled=partial(titled, network) if network else partial(layer_title, kind="Layer"),
        **values,
    )

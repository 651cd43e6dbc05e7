"""Renders a plan's AMD projects as files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from gradchain.hwgen.boards import Board
from gradchain.hwgen.design.bitstreams import sources
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.plan.search.period import Plan
from gradchain.hwgen.render import TEMPLATES, Templates
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.targets.vitis import description
from gradchain.hwgen.targets.vitis.description import QSFP, Project
from gradchain.hwgen.targets.vitis.directives import with_directives
from gradchain.hwgen.targets.vitis.rules import check_board
from gradchain.hwgen.targets.vitis.self_test import self_test_units
from gradchain.hwgen.targets.vitis.units import BoardUnits, Cable, Port, cut_board


def vitis_files(plan: Plan, templates: Templates, earlier: Mapping[str, str]) -> dict[str, str]:
    """`earlier` has the kernels and headers, which gain directives. Refuses a design that breaks a rule."""
    card = plan.request.board
    _check_names(card)
    boards = list(cut_boards(plan))
    values = {"card": card, "boards": boards, "netlist": plan.netlist, "qsfp": QSFP}
    files = {
        f"{place}{name.removesuffix('.j2')}": templates.render(f"vitis/{folder}/{name}", **values)
        for folder, place in (("design", ""), ("shared", "vitis/"), ("bench", "bench/"))
        for name in _templates_in(folder)
    }
    by_folder = defaultdict(list)
    for name in (*earlier, *files):
        by_folder[name.partition("/")[0]].append(name)
    self_test = [self_test_units(card, linked=len(boards) > 1)] if card.platform else []
    for board in boards + self_test:
        known = [*by_folder[board.name], *by_folder["include"], *by_folder["vitis"]]
        own = _board_files(card, board, templates, known)
        check_board(card, board, own | {name: earlier[name] for name in by_folder[board.name]})
        # Each kernel's tokens are still remembered from the check.
        files |= own | {name: with_directives(earlier[name]) for name in by_folder[board.name]}
    return files | {name: with_directives(text) for name, text in earlier.items() if name not in files}


def _templates_in(folder: str) -> list[str]:
    root = TEMPLATES / "vitis" / folder
    return sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())


def _check_names(card: Board) -> None:
    """Refuses a platform or a part that is unsafe in a Makefile, and so in a command."""
    for what, name in (("platform", card.platform), ("part", card.part)):
        if name is not None and not re.fullmatch(r"[\w/][\w./+-]*", name, re.ASCII):
            raise InputError(
                f"The {what} is {name!r}. Give its name, or an absolute path, in letters, digits and _./+-"
            )


def cut_boards(plan: Plan) -> Iterator[BoardUnits]:
    netlist = plan.netlist
    by_board: dict[int, list[Kernel]] = defaultdict(list)
    for kernel in netlist.kernels:
        by_board[kernel.board].append(kernel)
    wires = {(wire.source.board, wire.sink.board): wire for wire in netlist.links.wires}
    host_ports = [
        *(Port(stream, False) for stream in netlist.from_host),
        *(Port(stream, True) for stream in netlist.to_host),
    ]
    for board, kernels in sorted(by_board.items()):
        cables = [
            Cable(QSFP[side], wires[board, peer].source, wires[peer, board].sink)
            for side, peer in (("previous", board - 1), ("next", board + 1))
            if (board, peer) in wires
        ]
        yield cut_board(plan.request, plan.period, kernels, host_ports if board == 0 else (), cables)


def _board_files(
    card: Board, board: BoardUnits, templates: Templates, known: Iterable[str]
) -> dict[str, str]:
    values = {"card": card, "board": board, "connections": board.connections}
    files = {
        f"units/{unit.name}.cpp": templates.render(
            f"vitis/units/{unit.template}.cpp.j2", unit=unit, **values, **unit.values
        )
        for unit in board.units
    }
    for name in ("link.cfg", "place.cfg") if card.platform else ("block.tcl", "PORTS.md"):
        files[name] = templates.render(f"vitis/board/{name}.j2", **values)
    project = Project(
        platform=card.platform,
        product=f"{board.name}.{'xclbin' if card.platform else 'zip'}",
        dram_bytes={unit.name: unit.dram_bytes for unit in board.units if unit.dram_bytes},
    )
    files[description.FILE_NAME] = project.model_dump_json(indent=1) + "\n"
    own = [f"{board.name}/{name}" for name in (*files, "Makefile")]
    hashed = sources([*known, *own], board.name, "vitis")
    files["Makefile"] = templates.render("vitis/board/Makefile.j2", sources=hashed, project=project, **values)
    return {f"{board.name}/{name}": text for name, text in files.items()}

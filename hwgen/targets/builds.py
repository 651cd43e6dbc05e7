"""Tells how far each board's build has come."""

from pathlib import Path

from gradchain.hwgen.design.bitstreams import BUILD_FOLDER, State, bitstream_state, identity
from gradchain.hwgen.manifest import Manifest, Record
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.targets.intel.reports import read_aoc_reports
from gradchain.hwgen.targets.vitis.description import read_project
from gradchain.hwgen.targets.vitis.reports import read_reports


class BoardBuild(Record):
    board: int
    identity: str
    bitstream: State
    reports: int  # of the vendor's tools, for these sources
    problems: tuple[str, ...]


class Builds(Record):
    boards: tuple[BoardBuild, ...]
    to_build: tuple[int, ...]

    @property
    def failed(self) -> bool:
        return any(board.problems for board in self.boards)


def examine_builds(design: Path, manifest: Manifest) -> Builds:
    if manifest.target == "verilog":
        raise InputError(
            f"{design} is plain Verilog, with no vendor's project. Generate it with another --target."
        )
    boards = []
    for number, board in enumerate(manifest.boards):
        folder, hashed = design / board.name, identity(design, manifest, board)
        product = read_project(folder).product if manifest.target == "vitis" else f"{board.name}.aocx"
        # There is a folder for each clock that was tried.
        latest = max((folder / BUILD_FOLDER).glob(f"{hashed[:12]}-*mhz"), key=_last_change, default=None)
        reports, problems = _read(latest, manifest, number) if latest else (0, [])
        state = bitstream_state(folder / product, hashed)
        boards.append(
            BoardBuild(
                board=number, identity=hashed, bitstream=state, reports=reports, problems=tuple(problems)
            )
        )
    return Builds(boards=tuple(boards), to_build=tuple(b.board for b in boards if b.bitstream != "current"))


def _read(work: Path, manifest: Manifest, board: int) -> tuple[int, list[str]]:
    planned = manifest.summary.boards[board]
    if manifest.target == "intel":
        return read_aoc_reports(work, planned, manifest.summary.clock_mhz)
    return read_reports(work, planned)


def _last_change(work: Path) -> float:
    return max(path.stat().st_mtime for path in (work, *work.glob("*"), *work.glob("*/*")))

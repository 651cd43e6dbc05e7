"""Implements `synth`."""

from collections.abc import Iterable

from gradchain.designing import AnyPath, Design
from gradchain.hwgen.rtl import open_rtl
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.sim.cores import usable_cores
from gradchain.sim.synthesis import Synthesis, synthesise


def synth(
    design: Design | AnyPath,
    *,
    boards: Iterable[int] | None = None,
    jobs: int | None = None,
    progress: CountProgress | None = None,
) -> Synthesis:
    """Size a design's kernels with Yosys, as they are on disk, and total them for each board.

    `boards` picks some by number. `jobs` Yosys processes run at once, by default one for each core.
    """
    if jobs is not None and jobs < 1:
        raise InputError(f"The number of jobs is {jobs}. Give 1 or more.")
    design = Design.open(design)
    every_board = range(len(design.summary.boards))
    chosen = every_board if boards is None else sorted(set(boards))
    for board in chosen:
        if board not in every_board:
            raise InputError(f"{design.path} has no board {board}. Choose from 0 to {every_board[-1]}.")
    rtl = open_rtl(design.path, design.manifest)
    return synthesise(rtl, chosen, jobs or usable_cores(), progress or no_progress)

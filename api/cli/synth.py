"""Defines the command `synth`, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import DesignFolder, Json
from gradchain.cli.progress import progress_bars

if TYPE_CHECKING:
    from gradchain.sim.synthesis import Synthesis


@app.command()
def synth(
    design: DesignFolder,
    board: Annotated[list[int] | None, Option(help="Only this board, from 0. It may be repeated.")] = None,
    jobs: Annotated[int | None, Option(help="Yosys processes at once; one for each core by default.")] = None,
    json: Json = False,
) -> None:
    """Size each board with Yosys, beside the plan's estimate."""
    with progress_bars() as bars:
        synthesis = gradchain.synth(design, boards=board or None, jobs=jobs, progress=bars.synthesising)
    if json:
        print(synthesis.model_dump_json())
    else:
        _show(synthesis)


def _show(synthesis: "Synthesis") -> None:
    table = display.table("Board", "")
    display.add_figure_columns(table, "DSP", "BRAM", "URAM", "LUT")
    for board in synthesis.boards:
        for number, label, use in (
            (str(board.board), "synthesised", board),
            ("", "predicted", board.planned),
        ):
            table.add_row(number, label, f"{use.dsp:,}", f"{use.bram:,.1f}", f"{use.uram:,}", f"{use.lut:,}")
    display.console().print(table)
    print("\nSynthesised by Yosys, kernel by kernel, and without the vendor's shell or DRAM interconnect.")

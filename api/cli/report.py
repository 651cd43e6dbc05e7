"""Defines the command `report`."""

from pathlib import Path
from typing import Annotated

from typer import Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import DesignOrRun, Json
from gradchain.cli.progress import progress_bars


@app.command()
def report(
    subject: DesignOrRun,
    out: Annotated[Path | None, Option(help="The .html file. By default report.html in that folder.")] = None,
    simulate: Annotated[
        bool | None, Option(help="Simulate a design, for its timeline. By default only if that is quick.")
    ] = None,
    sweep: Annotated[
        bool | None,
        Option(help="Plan other chains, for the scaling curve. By default only if that is quick."),
    ] = None,
    json: Json = False,
) -> None:
    """Write one self-contained HTML page about a design or a run."""
    with progress_bars() as bars:
        path = gradchain.report(subject, out=out, simulate=simulate, sweep=sweep, progress=bars.titled)
    display.show_written(path, json)

"""Defines the commands between `generate` and training on cards."""

from json import dumps
from typing import Annotated

from typer import Exit, Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import Cluster, DesignFolder, Json
from gradchain.cli.progress import progress_bars

_STATES = {"current": "built", "missing": "not built", "stale": "built from other sources"}


@app.command()
def vectors(
    design: DesignFolder,
    seed: Annotated[int, Option(help="Of the weights and samples.")] = 0,
    json: Json = False,
) -> None:
    """Write the reference's vectors for a design's C test benches."""
    with progress_bars("Writing vectors"):
        path = gradchain.vectors(design, seed=seed)
    display.show_written(path, json)


@app.command()
def builds(design: DesignFolder, json: Json = False) -> None:
    """List the boards to build, and read the vendor's reports."""
    found = gradchain.builds(design)
    if json:
        print(found.model_dump_json())
    else:
        for board in found.boards:
            state = f"{_STATES[board.bitstream]}, {board.reports} reports"
            print(f"board{board.board}  {board.identity[:12]}  {state}")
            for problem in board.problems:
                print(f"  FAILED: {problem}")
        names = ", ".join(f"board{board}" for board in found.to_build)
        print(
            f"`make hw` would build {names}." if names else "Every board is built from its present sources."
        )
    if found.failed:
        raise Exit(1)


@app.command()
def selftest(design: DesignFolder, cluster: Cluster = None, json: Json = False) -> None:
    """Test the cables and memories of a chain of Alveo cards."""
    probes = gradchain.selftest(design, cluster=cluster)
    if json:
        print(dumps({"probes": list(map(vars, probes))}))
    else:
        for probe in probes:
            print(f"{'ok' if probe.passed else 'FAILED':7} board {probe.board}, {probe.part}: {probe.detail}")
    if not all(probe.passed for probe in probes):
        raise Exit(1)

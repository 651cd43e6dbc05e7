"""Defines the commands `plan`, `generate` and `lower`, and what they print."""

from collections.abc import Sequence
from itertools import groupby
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from rich.table import Table
from typer import Context, Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.display import figure, say
from gradchain.cli.options import DesignFolder, Json, Model, typed, with_plan_options
from gradchain.cli.progress import progress_bars

if TYPE_CHECKING:
    from gradchain.designing import Design
    from gradchain.hwgen.manifest import BoardSummary, Summary
    from gradchain.hwgen.plan.scaling import SweepPoint
    from gradchain.hwgen.plan.splitting import Split
    from gradchain.sim.timed import Simulation

_MOST_SLICES, _MOST_LAYERS = 12, 5  # in one list. --json has them all.


@app.command()
@with_plan_options
def plan(
    context: Context,
    model: Model,
    sweep: Annotated[
        bool, Option("--sweep", help="Show the rate for other board counts and link rates.")
    ] = False,
    split: Annotated[
        bool, Option("--split", help="Share --boards out: is one chain faster, or replicas of a shorter one?")
    ] = False,
    json: Json = False,
    **options: Any,
) -> None:
    """Map a network to boards and predict its rate."""
    if split and sweep:
        raise gradchain.InputError("--split and --sweep are two questions. Ask one at a time.")
    options = typed(context, options)
    if split:
        with progress_bars("Planning") as bars:
            splits = gradchain.split(model, progress=bars.planning, **options)
        _show_splits(splits, json)
    elif sweep:
        with progress_bars("Planning") as bars:
            points = gradchain.sweep(model, progress=bars.planning, **options)
        _show_sweep(points, json)
    else:
        with progress_bars("Planning"):
            summary = gradchain.plan(model, **options)
        show_plan(summary, json)


@app.command()
@with_plan_options
def generate(
    context: Context,
    model: Model,
    out: Annotated[Path, Option(help="The folder to write.", show_default=False)],
    json: Json = False,
    **options: Any,
) -> None:
    """Plan, then write every board's sources and the manifest."""
    with progress_bars("Generating"):
        design = gradchain.generate(model, out=out, **typed(context, options))
    show_plan(design.summary, json, design)


@app.command()
def lower(design: DesignFolder, json: Json = False) -> None:
    """Write a design's SystemVerilog from its C++ as it now is."""
    with progress_bars("Lowering"):
        lowered = gradchain.lower(design)
    display.show_written(lowered.verilog, json)


def show_plan(summary: "Summary", as_json: bool, design: "Design | None" = None) -> None:
    if as_json:
        print(summary.model_dump_json())
        return
    print(f"{summary.model} on {len(summary.boards)} x {summary.board} at {summary.clock_mhz:g} MHz\n")
    display.console().print(_boards_table(summary))
    if summary.stores:
        print("\nStores away from their tiles:")
        for where in dict.fromkeys(summary.stores.values()):
            layers = [name for name, own in summary.stores.items() if own == where]
            print(f"  {', '.join(_abridged(layers, _MOST_LAYERS))}: {where}")
    say("\n".join(["", precision_line(summary), *summary.notes]))
    say(
        f"\nPredicted: {summary.images_per_second:,.0f} samples/s, "
        f"{figure(summary.gops_per_board)} GOPS per board, "
        f"{figure(summary.gops_per_watt)} GOP/J, {summary.period:,} cycles a sample.\n"
        f"Limit: {summary.limit}."
    )
    if summary.fewest_boards < len(summary.boards):
        print(f"The same period would fit on {summary.fewest_boards} of these boards.")
    if design and design.manifest.network.forward_only:
        print(f"Wrote {design.path}. Next: gradchain predict {design.path} INPUTS")
    elif design:
        print(f"Wrote {design.path}. Next: gradchain train {design.path} --data DATA --out RUN")


def precision_line(answer: "Summary | SweepPoint | Split | Simulation") -> str:
    return f"The precision is {answer.precision}, because {answer.precision_reason}."


def _precision_keys(answer: "SweepPoint | Split") -> dict[str, Any]:
    return answer.model_dump(include={"precision", "precision_reason"})


def _boards_table(summary: "Summary") -> Table:
    table = display.table("Board", narrow=True)
    table.add_column("Slices", overflow="fold")
    display.add_figure_columns(table, "DSP", "BRAM", "URAM", "LUT", "DRAM Gb/s")
    for index, board in enumerate(summary.boards):
        if not board.slices and not board.lut:
            last = len(summary.boards) - 1
            table.add_row(f"{index}" if index == last else f"{index}-{last}", "idle")
            break
        slices = "\n".join(_abridged(board.slices, _MOST_SLICES))
        table.add_row(str(index), slices or "merges and links", *_resources(board))
    table.add_row("", "each board's budget", *_resources(summary.budget))
    return table


def _abridged(names: Sequence[str], most: int) -> Sequence[str]:
    if len(names) <= most:
        return names
    ends = (most - 1) // 2
    return [*names[:ends], f"({len(names) - 2 * ends} more)", *names[-ends:]]


def _show_splits(splits: "list[Split]", as_json: bool) -> None:
    best = max(splits, key=lambda split: split.images_per_second)
    if as_json:
        answer = {"best": best.model_dump(), "splits": [split.model_dump() for split in splits]}
        print(dumps(answer | _precision_keys(best)))
        return
    table = display.table()
    display.add_figure_columns(table, "Replicas", "Boards in each", "Samples/s", "GOPS per board")
    table.add_column("Limit")
    for split in splits:
        figures = (split.replicas, split.boards, split.images_per_second, split.gops_per_board)
        limit = split.limit.partition(":")[0] if split.images_per_second else split.limit
        table.add_row(*(f"{value:,.0f}" for value in figures), limit)
    display.console().print(table)
    say(f"\n{precision_line(best)}")
    print(f"Predicted fastest: --boards {best.boards} --replicas {best.replicas}.\nLimit: {best.limit}.")


def _show_sweep(points: "list[SweepPoint]", as_json: bool) -> None:
    if as_json:
        print(dumps({"sweep": [point.model_dump() for point in points]} | _precision_keys(points[0])))
        return
    table = display.table(leading=1)
    display.add_figure_columns(
        table, "Boards", *(f"{gbps:g} Gb/s" for gbps in sorted({point.link_gbps for point in points}))
    )
    for boards, row in groupby(points, key=lambda point: point.boards):
        cells = (
            f"{p.images_per_second:,.0f}\n{figure(p.gops_per_board)}\n{p.limit.partition(':')[0]}"
            for p in row
        )
        table.add_row(str(boards), *cells)
    print("Predicted samples/s, GOPS per board and limit, by link rate in each direction\n")
    display.console().print(table)
    say(f"\n{precision_line(points[0])}")


def _resources(board: "BoardSummary") -> list[str]:
    return [
        f"{board.dsp:,}",
        f"{board.bram:,.1f}",
        f"{board.uram:,}",
        f"{board.lut:,}",
        f"{board.dram_gbps:,.0f}",
    ]

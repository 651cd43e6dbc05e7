"""The command `compare`, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import DesignOrRun, Json, passed_on
from gradchain.cli.progress import progress_bars
from gradchain.hwgen import defaults

if TYPE_CHECKING:
    from gradchain.sim.comparison import Comparison


@app.command()
def compare(
    subject: DesignOrRun,
    data: Annotated[str, Option(help="In any form that `train` takes.", show_default=False)],
    batch_size: Annotated[int | None, Option(help="The design's or the run's by default.")] = None,
    seed: Annotated[int | None, Option(help="Draws the batch, and a built-in network's weights.")] = None,
    tolerance: Annotated[
        float, Option(help="The relative error that one tensor may add.")
    ] = defaults.TOLERANCE,
    resize: Annotated[str | None, Option(help="For a design, as in `train`.")] = None,
    mean: Annotated[str | None, Option(help="For a design, as in `train`.")] = None,
    std: Annotated[str | None, Option(help="For a design, as in `train`.")] = None,
    label_column: Annotated[str | None, Option(help="For a design, as in `train`.")] = None,
    standardise: Annotated[bool, Option("--standardise", help="For a design, as in `train`.")] = False,
    json: Json = False,
) -> None:
    """Compare each layer with fp32 PyTorch, on one batch."""
    options = passed_on(locals())
    with progress_bars() as bars:
        result = gradchain.compare(**options, read_progress=bars.reading)
    if json:
        print(result.model_dump_json())
    else:
        _show(result)


def _show(result: "Comparison") -> None:
    table = display.table(narrow=True)
    table.add_column("Tensor", overflow="fold")
    display.add_figure_columns(table, "Total\nerror", "Own\nerror", "Saturated", "Zeroed", "Bits")
    for each in result.tensors:
        shares = (each.total_error, each.own_error, each.saturated, each.zeroed)
        table.add_row(each.tensor, *(f"{share:.2%}" if share else "0" for share in shares), str(each.bits))
    print(f"{result.model} at {result.precision} beside fp32 PyTorch, on {result.samples} samples\n")
    display.console().print(table)
    print(f"\nLoss: {result.loss:#.5g}, and {result.fp32_loss:#.5g} in fp32.")
    if result.begins is None:
        print(f"No tensor adds an error above {100 * result.tolerance:.3g}%.")
        return
    first = result[result.begins]
    display.say(
        f"The loss of precision begins at {first.tensor}, which adds an error of {first.own_error:.1%}: "
        f"{first.saturated:.1%} of its values saturate, and {first.zeroed:.1%} round to zero."
    )

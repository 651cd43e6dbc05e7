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
    from gradchain.hwgen.graph import Network
    from gradchain.sim.comparison import Comparison

_NOISE = " Errors round stochastically, so most of that averages out over steps."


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
    options = passed_on(locals(), "subject")
    with progress_bars() as bars:
        from gradchain.designing import design_or_run

        opened = design_or_run(subject)
        result = gradchain.compare(opened, **options, read_progress=bars.reading)
    if json:
        print(result.model_dump_json())
    else:
        _show(result, opened.manifest.network if isinstance(opened, gradchain.Design) else opened.network)


def _show(result: "Comparison", network: "Network") -> None:
    from gradchain.hwgen.report.titles import titled

    table = display.table(narrow=True)
    table.add_column("Tensor", overflow="fold")
    display.add_figure_columns(table, "Total\nerror", "Own\nerror", "Saturated", "Zeroed", "Bits")
    for each in result.tensors:
        shares = (each.total_error, each.own_error, each.saturated, each.zeroed)
        table.add_row(
            titled(network, each.tensor),
            *(f"{share:.2%}" if share else "0" for share in shares),
            str(each.bits),
        )
    print(f"{result.model} at {result.precision} beside fp32 PyTorch, on {result.samples} samples\n")
    display.console().print(table)
    print(f"\nLoss: {result.loss:#.5g}, and {result.fp32_loss:#.5g} in fp32.")
    if result.begins is None:
        print(f"No tensor adds an error above {100 * result.tolerance:.3g}%.")
        return
    first = result[result.begins]
    display.say(
        f"The loss of precision begins at {titled(network, first.tensor)}, which adds an error of "
        f"{first.own_error:.1%}: {first.saturated:.1%} of its values saturate, and {first.zeroed:.1%} "
        f"round to zero.{_NOISE if first.kind == 'error' and not first.saturated else ''}"
    )

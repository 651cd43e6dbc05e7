"""Defines the command `compare`, and what it prints."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import DesignOrRun, Json, passed_on
from gradchain.cli.progress import progress_bars
from gradchain.hwgen.support import defaults

if TYPE_CHECKING:
    from gradchain.hwgen.graph import Network
    from gradchain.sim.comparison import Comparison, Difference

_NOISE = " Errors round stochastically, so most of that averages out over steps."


@app.command()
def compare(
    subject: DesignOrRun,
    data: Annotated[str, Option(help="In any form that `train` takes.", show_default=False)],
    batch_size: Annotated[int | None, Option(help="The design's or the run's by default.")] = None,
    seed: Annotated[int | None, Option(help="Draws the batch, and a built-in network's weights.")] = None,
    tolerance: Annotated[
        float, Option(help="The relative error that the outputs may have, and a tensor may add.")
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
    beside = ["Batch\nNorm"] if result.batch_norm else []
    display.add_figure_columns(table, "Total\nerror", "Own\nerror", *beside, "Saturated", "Zeroed", "Bits")
    for each in result.tensors:
        shares = (each.total_error, each.own_error, each.batch_norm_error, each.saturated, each.zeroed)
        cells = (_percent(share) for share in shares if share is not None)
        table.add_row(titled(network, each.tensor), *cells, str(each.bits))
    print(f"{result.model} at {result.precision} beside fp32 PyTorch, on {result.samples} samples\n")
    display.console().print(table)
    print(f"\nLoss: {result.loss:#.5g}, and {result.fp32_loss:#.5g} in fp32.")
    if real := result.batch_norm:
        display.say(
            f"Real BatchNorm gives a loss of {real.loss:#.5g}. The outputs are {real.output_error:.1%} "
            f"from its outputs, and the gradients {real.gradient_error:.1%} from its gradients."
        )
    if result.begins:
        display.say(_beginning(result, titled(network, result.begins), result[result.begins]))
    display.say(_verdict(result))


def _percent(share: float) -> str:
    """Caps the figure, since BatchNorm leaves the bias before it no gradient, so that any is far off."""
    return "0" if not share else f"{share:.2%}" if share < 10 else ">999%"


def _beginning(result: "Comparison", title: str, first: "Difference") -> str:
    if first.own_error <= result.tolerance:
        return f"Small errors add up along the network, and reach {first.total_error:.1%} at {title}."
    return (
        f"The loss of precision begins at {title}, which adds an error of "
        f"{first.own_error:.1%}: {first.saturated:.1%} of its values saturate, and {first.zeroed:.1%} "
        f"round to zero.{_NOISE if first.kind == 'error' and not first.saturated else ''}"
    )


def _verdict(result: "Comparison") -> str:
    limit, off = f"{100 * result.tolerance:.3g}%", f"The outputs are {result.output_error:.1%} off"
    if result.faithful:
        return f"{off}, which is within {limit}." + " No tensor adds an error above that." * (
            not result.begins
        )
    remedy = " Generate the design with --precision int16." * (result.precision == "int8")
    return f"{off}, which is more than {limit}: this is not what the model computes in fp32.{remedy}"

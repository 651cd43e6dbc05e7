"""Defines the command `simulate`, and what it prints."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import Json, typed, with_plan_options
from gradchain.cli.plan import precision_line
from gradchain.cli.progress import progress_bars

if TYPE_CHECKING:
    from gradchain.sim.timed import Simulation

_ROWS = 6  # from the critical path, and as many again of the busiest kernels
_LOADS = 3


@app.command()
@with_plan_options
def simulate(
    context: Context,
    subject: Annotated[
        str, Argument(metavar="MODEL|DESIGN", help="A network, or a folder that `generate` wrote.")
    ],
    grain: Annotated[int | None, Option(help="Cycles in a tick. Fewer are slower and more exact.")] = None,
    batches: Annotated[int | None, Option(help="How many to run, the first ones to warm up.")] = None,
    json: Json = False,
    **options: Any,
) -> None:
    """Time the whole chain, and say what limits it."""
    given = typed(context, options)
    with progress_bars() as bars:
        result = gradchain.simulate(subject, grain=grain, batches=batches, progress=bars.titled, **given)
    if json:
        print(result.model_dump_json())
    else:
        _show(result)


def _show(result: "Simulation") -> None:
    table = display.table()
    table.add_column("Kernel or limit", no_wrap=True)
    for heading in ("Critical", "Busy", "Starved", "Blocked"):
        table.add_column(heading, justify="right", min_width=len(heading))
    critical = {stretch.name: stretch for stretch in result.critical_path[:_ROWS]}
    busiest = sorted(result.kernels, key=lambda name: -result.kernels[name].busy)[:_ROWS]
    for name in dict.fromkeys([*critical, *busiest]):
        share = f"{critical[name].share:.1%}" if name in critical else ""
        if time := result.kernels.get(name):
            table.add_row(name, share, *(f"{part:.0%}" for part in (time.busy, time.starved, time.blocked)))
        else:
            table.add_row(f"{critical[name].kind}: {name}", share)
    display.console().print(table)
    print()
    for title, loads in (("Fullest links", result.links), ("Fullest DRAM", result.dram)):
        if fullest := sorted(loads.items(), key=lambda load: -load[1])[:_LOADS]:
            print(f"{title}: {', '.join(f'{name} {load:.0%}' for name, load in fullest)}.")
    display.say(
        f"{precision_line(result)}\n"
        f"Simulated: {result.images_per_second:,.0f} samples/s, "
        f"{display.figure(result.gops_per_board)} GOPS per board, "
        f"{result.cycles_per_batch:,.0f} cycles a batch.\n"
        f"That is the last {result.timed_batches} of {len(result.arrivals)} batches, at a grain of "
        f"{result.grain:,}. The plan predicted {result.predicted_images_per_second:,.0f} samples/s.\n"
        f"Limit: {result.limit}."
    )

"""Defines the commands `train` and `demo`, and what they print."""

import sys
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import (
    Accelerator,
    Cluster,
    DenseLag,
    DesignFolder,
    Device,
    Exact,
    Json,
    Lag,
    passed_on,
)
from gradchain.cli.progress import first_ranks_bars
from gradchain.host.saving.stopping import Stopped
from gradchain.hwgen.support import defaults

if TYPE_CHECKING:
    from gradchain.host.run import Run


@app.command()
def demo(json: Json = False) -> None:
    """Plan, generate and train a small CNN on two emulated boards."""
    with first_ranks_bars() as bars:
        run = gradchain.demo(progress=bars.training, build_progress=bars.building)
    _show_run(run, defaults.DEVICE, None, json)


@app.command()
def train(
    design: DesignFolder,
    data: Annotated[
        str,
        Option(
            help="A folder of class folders or of IDX files, an .npz, a .csv, or digits.", show_default=False
        ),
    ],
    out: Annotated[
        Path, Option(help="A new folder for the weights, metrics and checkpoint.", show_default=False)
    ],
    resume: Annotated[bool, Option("--resume", help="Go on from the last checkpoint in --out.")] = False,
    checkpoint_minutes: Annotated[
        float, Option(help="Between checkpoints, besides each epoch's.")
    ] = defaults.CHECKPOINT_MINUTES,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write metrics for TensorBoard.")] = False,
    device: Device = defaults.DEVICE,
    cluster: Cluster = None,
    check_steps: Annotated[int, Option(help="Compare this many first updates with the reference.")] = 0,
    accelerator: Accelerator = None,
    exact: Exact = False,
    wires: Annotated[
        str | None, Option(help="Verilator's cables, as in gbps=20,latency=200,loss=0.01,damage=0.01.")
    ] = None,
    epochs: Annotated[int | None, Option(help="1, or as many as --steps takes.")] = None,
    steps: Annotated[int | None, Option(help="Stop after this many weight updates.")] = None,
    lr: Annotated[float, Option(help="The learning rate.")] = defaults.LR,
    momentum: Annotated[float, Option(help="As in torch.optim.SGD.")] = defaults.MOMENTUM,
    weight_decay: Annotated[float, Option(help="As in torch.optim.SGD.")] = 0.0,
    schedule: Annotated[str, Option(help="constant or cosine.")] = defaults.SCHEDULE,
    seed: Annotated[int, Option(help="Of the weights, the order and the rounding.")] = 0,
    batch_size: Annotated[int | None, Option(help="The design's, or less.")] = None,
    lag: Lag = None,
    dense_lag: DenseLag = None,
    lag_warmup: Annotated[int, Option(help="Steps over which the lags grow from 0.")] = defaults.LAG_WARMUP,
    test_data: Annotated[str | None, Option(help="A test set, in any form that --data takes.")] = None,
    holdout: Annotated[
        float | None, Option(help=f"The share to test on if there is no test set: {defaults.HOLDOUT}.")
    ] = None,
    shuffle: Annotated[bool, Option(help="Draw each epoch's order from the seed.")] = True,
    crop: Annotated[int, Option(help="Pad by this many pixels, and crop back at random.")] = 0,
    flip: Annotated[bool, Option("--flip", help="Mirror half of the images, left to right.")] = False,
    resize: Annotated[str | None, Option(help="crop or stretch, for images of another size.")] = None,
    mean: Annotated[str | None, Option(help="Of pixels from 0 to 1, by channel: 0.485,0.456,0.406.")] = None,
    std: Annotated[str | None, Option(help="The deviations that go with --mean: 0.229,0.224,0.225.")] = None,
    label_column: Annotated[
        str | None, Option(help="In a CSV: its heading, first or last. Commas part several targets.")
    ] = None,
    standardise: Annotated[
        bool, Option("--standardise", help="Give each input and each target mean 0 and deviation 1.")
    ] = False,
    json: Json = False,
) -> None:
    """Train a design's network."""
    options = passed_on(locals())
    from gradchain.host.training.verdict import CheckFailed

    try:
        with first_ranks_bars() as bars:
            run = gradchain.train(
                **options, progress=bars.training, read_progress=bars.reading, build_progress=bars.building
            )
    except Stopped as stop:
        print(f"gradchain: {stop}", file=sys.stderr)
        raise Exit(128 + stop.signal_number) from None
    except CheckFailed as failure:
        _show_run(failure.run, device, out, json)
        raise
    _show_run(run, device, out, json)


def _show_run(run: "Run", device: str, out: Path | None, as_json: bool) -> None:
    from gradchain.host.run import WEIGHTS_FILE

    for wire, counters in run.links.items():
        if counts := [f"{name} {count:,}" for name, count in vars(counters).items() if count]:
            print(f"{wire} had errors, and recovered: {', '.join(counts)}.", file=sys.stderr)
    if as_json:
        print(dumps(run.summary() | {"device": device}))
        return
    loss = f"{run.loss:.4g}" if run.network.real_targets else f"{run.loss:.4f}"
    display.say(
        f"{_test_result(run)}, training loss {loss}, "
        f"{run.images_per_second:,.0f} samples/s (measured on the {device})."
    )
    if run.float_check:
        display.say(str(run.float_check))
    if run.arrivals:
        print(f"The last result came at cycle {run.arrivals[-1].cycle:,} (simulated).")
    if out:
        print(f"Wrote {out / WEIGHTS_FILE}.")


def _test_result(run: "Run") -> str:
    if run.test_loss is None:
        return "No test set"
    if run.test_accuracy is not None:
        return f"Test accuracy {run.test_accuracy:.2%}"
    return (
        f"Test loss {run.test_loss:.4g} ({'standardised ' if run.target_normalisation else ''}squared error)"
    )

"""Defines the arguments and options that several commands share."""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from gradchain.hwgen.support import defaults

Json = Annotated[bool, Option("--json", help="Print one JSON object on standard output.")]
Model = Annotated[
    str,
    Argument(
        help="file.onnx; file.py:callable, which returns a torch.nn.Module; a run; a design; "
        "or a built-in network: tiny, lenet5, alexnet, vgg16, vgg19, resnet18 or mobilenet_v2.",
        show_default=False,
    ),
]
DesignFolder = Annotated[Path, Argument(help="A folder that `generate` wrote.", show_default=False)]
DesignOrRun = Annotated[
    Path,
    Argument(metavar="DESIGN|RUN", help="A folder that `generate` or `train` wrote.", show_default=False),
]
Device = Annotated[str, Option(help="emulator, reference, verilator, intel-emulator, xrt or intel.")]
Cluster = Annotated[Path | None, Option(help="Each board's host, card and network address.")]
Accelerator = Annotated[str | None, Option(help="cuda runs the reference on a GPU.")]
Exact = Annotated[bool, Option("--exact", help="Emulate the planned FIFO depths, with every check.")]
Lag = Annotated[int | None, Option(help="Samples of a batch that use the older weights. 0 is exact SGD.")]
DenseLag = Annotated[int | None, Option(help="The same for dense layers, if it differs from --lag.")]


def _plan_options(
    *,
    input_shape: Annotated[
        str | None,
        Option(metavar="C,H,W", help="One sample's, for a PyTorch model. One number for a vector."),
    ] = None,
    loss: Annotated[str | None, Option(help="cross-entropy, or mse to predict real values.")] = None,
    forward_only: Annotated[
        bool, Option("--forward-only", help="For `predict`: the outputs go to the host, and nothing trains.")
    ] = False,
    board: Annotated[
        str, Option(help="vc709, u250, u280, u55c, v80, 520n, arria10 or a .toml file.")
    ] = defaults.BOARD,
    boards: Annotated[int, Option(help="The length of the chain.")] = 1,
    replicas: Annotated[int, Option(help="Copies of the chain that share each batch.")] = 1,
    network_gbps: Annotated[
        float, Option(help="The rate between the replicas' hosts.")
    ] = defaults.NETWORK_GBPS,
    precision: Annotated[
        str | None, Option(help="auto, int8 or int16. auto, the default, is int8 only where that is safe.")
    ] = None,
    batch_size: Annotated[
        int | None, Option(help=f"The largest batch: {defaults.BATCH_SIZE}, or more if forward-only.")
    ] = None,
    lag: Lag = None,
    dense_lag: DenseLag = None,
    clock_mhz: Annotated[float | None, Option(help="In place of the board's clock.")] = None,
    link_gbps: Annotated[float | None, Option(help="In place of the board's link rate, each way.")] = None,
    on_chip: Annotated[
        bool, Option("--on-chip", help="Convolutions may use any board's RAM, but no DRAM.")
    ] = False,
    max_dsp: Annotated[int | None, Option(help="The DSPs that each board may use.")] = None,
    board_dsp: Annotated[
        list[str] | None, Option(help="BOARD=DSPS moves work off that board, and keeps the rest of the plan.")
    ] = None,
    target: Annotated[str | None, Option(help="vitis, intel or verilog. The board's own by default.")] = None,
    link: Annotated[str | None, Option(help="serial or ethernet. The board's own by default.")] = None,
    platform: Annotated[str | None, Option(help="In place of the board's vendor platform.")] = None,
    templates: Annotated[Path | None, Option(help="Your templates, to replace those so named.")] = None,
) -> None:
    """Only its signature is used."""


def with_plan_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows typer the planner's options in place of the command's `**options`."""
    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(_plan_options).parameters.values()]
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def typed(context: Context, options: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the options that the user gave. A design has its own values for the rest."""
    sources = {name: context.get_parameter_source(name) for name in options}
    return {name: options[name] for name, source in sources.items() if source and source.name != "DEFAULT"}


def passed_on(arguments: Mapping[str, Any], *kept: str) -> dict[str, Any]:
    """Returns a command's arguments as its function's keywords, without `json` and those that it keeps."""
    return {name: value for name, value in arguments.items() if name not in ("json", *kept)}

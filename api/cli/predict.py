"""Defines the command `predict`, and what it prints."""

import csv
import io
import re
import sys
from json import dumps
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Annotated
from unicodedata import normalize

from typer import Argument, Option

import gradchain
from gradchain.cli.commands import app
from gradchain.cli.options import Accelerator, Cluster, DesignOrRun, Device, Exact, Json, passed_on
from gradchain.cli.progress import first_ranks_bars
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import write_whole
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.wording import printable

if TYPE_CHECKING:
    from gradchain.host.prediction.loop import Prediction

_INPUTS = "Image files or a folder of them, an .npz, an .npy, a .csv, or digits."
# What starts as a formula does, and is not simply a number with a sign.
_FORMULA = re.compile(r"(?![-+]\d*\.?\d+([eE][-+]?\d+)?\Z)(\s*[-+=@]|[\t\r])")


@app.command()
def predict(
    design: DesignOrRun,
    inputs: Annotated[list[str] | None, Argument(help=_INPUTS, show_default=False)] = None,
    data: Annotated[str | None, Option(help="The inputs, as an option.")] = None,
    run: Annotated[Path | None, Option(help="Take the weights from this run.")] = None,
    out: Annotated[Path | None, Option(help="A new .csv, .npy or .json file for the results.")] = None,
    device: Device = defaults.DEVICE,
    cluster: Cluster = None,
    accelerator: Accelerator = None,
    exact: Exact = False,
    calibration: Annotated[str | None, Option(help="Inputs to fit the exponents to.")] = None,
    resize: Annotated[str | None, Option(help="crop or stretch. The run's by default.")] = None,
    mean: Annotated[str | None, Option(help="As in `train`. The run's by default.")] = None,
    std: Annotated[str | None, Option(help="As in `train`. The run's by default.")] = None,
    json: Json = False,
) -> None:
    """Give each input's class or values, as CSV."""
    options = passed_on(locals(), "inputs", "data", "out")
    if not (sources := [*([data] if data else []), *(inputs or [])]):
        raise InputError(f"There is nothing to predict. Name the inputs: {_INPUTS.lower()}")
    out = out and _new_file(out)
    with first_ranks_bars() as bars:
        result = gradchain.predict(
            data=sources,
            **options,
            progress=bars.predicting,
            read_progress=bars.reading,
            build_progress=bars.building,
        )
    if out:
        _write(result, out)
    if json:
        print(dumps(result.summary() | {"device": device}))
        return
    if not out:
        print(_table(result), end="")
    rate = f"{result.images_per_second:,.0f} a second (measured on the {device})"
    print(f"{len(result):,} predicted, at {rate}.{f' Wrote {out}.' if out else ''}", file=sys.stderr)


def _new_file(given: Path) -> Path:
    path = user_path(given)
    if path.suffix.lower() not in (".csv", ".npy", ".json"):
        raise InputError(f"Cannot tell what to write in {path}. End its name in .csv, .npy or .json.")
    if path.exists():
        raise InputError(f"{path} exists already. Name a new file, or remove that one.")
    return path


def _table(result: "Prediction") -> str:
    headings, columns = zip(*result.columns(), strict=True)
    lines: list[str] = []
    # The writer only quotes a cell with a carriage return if its own lines end in one.
    writer = csv.writer(SimpleNamespace(write=lines.append), lineterminator="\r\n")
    writer.writerows(map(_as_text, row) for row in (headings, *zip(*columns, strict=True)))
    return printable("".join(line.removesuffix("\r\n") + "\n" for line in lines))


def _as_text(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(normalize("NFKC", cell)) else cell


def _write(result: "Prediction", path: Path) -> None:
    import numpy as np

    content = io.BytesIO()
    match path.suffix.lower():
        case ".npy":
            np.save(content, np.asarray(result))
        case ".json":
            content.write(dumps(result.summary()).encode())
        case _:
            content.write(_table(result).encode())
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_whole(path, content.getvalue(), new=True)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Name another place.") from None

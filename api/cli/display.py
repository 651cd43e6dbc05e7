"""Prints for the commands. Results go to standard output and all else to standard error."""

import json
from pathlib import Path

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table


def console(*, stderr: bool = False) -> Console:
    # Names and paths are the user's text, never markup.
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def say(text: str, indent: int = 0, *, stderr: bool = False) -> None:
    """A terminal gets lines that break between words, and a log gets them whole."""
    output = console(stderr=stderr)
    if output.is_terminal:
        output.print(Padding.indent(text, indent))
    else:
        print(" " * indent + text, file=output.file)


def table(*headings: str, narrow: bool = False, leading: int = 0) -> Table:
    return Table(
        *headings,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
        collapse_padding=narrow,
        leading=leading,
    )


def add_figure_columns(table: Table, *headings: str) -> None:
    for heading in headings:
        table.add_column(heading, justify="right")


def figure(value: float) -> str:
    """Formats a rate so that a small network's is not 0."""
    return f"{value:,.0f}" if value >= 10 else f"{value:.2g}"


def show_written(path: Path, as_json: bool) -> None:
    print(json.dumps({"path": str(path)}) if as_json else f"Wrote {path}.")

"""Defines the application that each module here adds its commands to."""

from typing import Annotated, Any

import typer
from typer import Option
from typer.core import TyperGroup

# These come first in `--help`. The others follow as they were added.
_FIRST = ("demo", "plan", "generate", "train", "predict", "compare", "report", "simulate", "verify", "synth")


class _InOrderOfUse(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(dict.fromkeys([*_FIRST, *self.commands]))


app = typer.Typer(
    cls=_InOrderOfUse,
    help="Generate, check and drive chains of FPGAs that train CNNs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gradchain {version('gradchain')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass

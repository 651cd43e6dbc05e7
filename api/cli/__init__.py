"""Defines the command line. Each command is a thin call of the function of the same name."""

import io
import sys
import warnings

# Each adds its commands to `app`.
from gradchain.cli import building, checks, compare, plan, predict, report, simulate, synth, train  # noqa: F401
from gradchain.cli.commands import app
from gradchain.cli.display import say
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.support.files import NO_ROOM


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"gradchain: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # the locale may lack a letter of the user's names
    try:
        app(prog_name="gradchain")
    except (InputError, RunError) as error:
        say(f"gradchain: {error}", stderr=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
    except OSError as error:
        # The temporary folder can fill up under any command.
        if error.errno not in NO_ROOM:
            raise
        say(f"gradchain: {error}. Make room, or set TMPDIR to a folder that has some.", stderr=True)
        sys.exit(1)

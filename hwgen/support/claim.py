"""Gives a folder to one command at a time."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import SCRATCH, remove_leftovers
from gradchain.hwgen.support.locks import held

_CLAIM_FILE = f"{SCRATCH}claim"


@contextmanager
def claim(folder: Path, holder: str, *, wait: bool = False) -> Iterator[None]:
    """Makes the folder, and removes it again if nothing is written there.

    `holder` is the word by which a refusal names this command to another. What was found in the folder before
    the claim may have changed since, so check it again.
    """
    with ExitStack() as stack:
        missing = takewhile(lambda path: not os.path.lexists(path), (folder, *folder.parents))
        stack.callback(_remove_empty, [path.absolute() for path in missing])
        folder.mkdir(parents=True, exist_ok=True)
        path = folder.absolute() / _CLAIM_FILE
        try:
            file = stack.enter_context(held(path, wait=wait))
        except BlockingIOError:
            raise InputError(
                f"Another {_holder(path)} is using {folder}. Wait for it, stop it, or name another folder."
            ) from None
        with suppress(OSError):  # the lock holds without these
            file.truncate()
            file.write(holder.encode())
            os.fchmod(file.fileno(), 0o666)  # after a kill, the next command may be another user's
        remove_leftovers(folder)
        yield


def _holder(path: Path) -> str:
    try:
        word = path.read_text("ascii", "replace")
    except OSError:
        word = ""
    return word if word.isalpha() else "command"


def _remove_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for folder in folders:
            folder.rmdir()

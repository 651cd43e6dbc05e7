"""Keeps a run's folder. Whenever the run is killed, what the folder holds can be resumed."""

import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Self

from gradchain.host.health.metrics import METRICS_FILE, Line, read_metrics
from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.host.saving.checkpoint import Checkpoint, Recipe
from gradchain.host.saving.events import EVENTS_FOLDER, Events
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError, RunError, log
from gradchain.hwgen.support.extras import require_extra
from gradchain.hwgen.support.files import SCRATCH, write_all, write_whole
from gradchain.hwgen.support.paths import nearest_existing
from gradchain.hwgen.support.report_file import is_report

_OLD_PARTIAL = ".partial"  # what a killed write left in a run of the first release
# All that a run leaves if it is killed before its first checkpoint.
_EARLY_FILES = {METRICS_FILE, EVENTS_FOLDER, _OLD_PARTIAL}


class RunFolder:
    """Making one refuses what can be refused, and claims a folder that exists. `begin` makes a new one."""

    def __init__(
        self,
        path: Path,
        *,
        resume: bool = False,
        checkpoint_minutes: float = defaults.CHECKPOINT_MINUTES,
        tensorboard: bool = False,
    ) -> None:
        if not isinstance(checkpoint_minutes, int | float) or not checkpoint_minutes >= 0:
            raise InputError(f"checkpoint_minutes is {checkpoint_minutes!r}. Give a number of 0 or more.")
        if tensorboard:
            require_extra("tensorboard", "Writing events")
        self.path, self.checkpoint_seconds, self._tensorboard = path, 60 * checkpoint_minutes, tensorboard
        self._open = ExitStack()
        self._metrics: FileIO | None = None
        self._events: Events | None = None
        self._resume = resume
        self._allowed = _EARLY_FILES if resume else set()
        self._saved: Checkpoint | None = None
        # A new folder is made later, since it may lie among the data's, where it would look like a class.
        self._claimed = os.path.isdir(path)
        if not self._claimed:
            check_run_folder(path, self._allowed)
            return
        with ExitStack() as stack:
            resumable = resume and os.path.exists(path / CHECKPOINT_FILE)
            stack.enter_context(claim_run_folder(path, None if resumable else self._allowed))
            self._saved = Checkpoint.read(path / CHECKPOINT_FILE) if resumable else None
            self._open = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    @property
    def recipe(self) -> Recipe | None:
        """This is that of the run to resume, until its checkpoint is taken."""
        return self._saved.record.recipe if self._saved else None

    def take_checkpoint(self) -> Checkpoint | None:
        """Returns the checkpoint to resume from. It is large, so it is handed over and not kept."""
        saved, self._saved = self._saved, None
        return saved

    def begin(self, metrics_bytes: int) -> int:
        """Cut the metrics back to where the checkpoint was, and give the length that is left."""
        if self._resume and not os.path.exists(self.path / CHECKPOINT_FILE):
            log.warning("%s has no checkpoint, so the run starts afresh.", self.path)
        with writing_to(self.path):
            if not self._claimed:
                self._open.enter_context(claim_run_folder(self.path, self._allowed))
            (self.path / _OLD_PARTIAL).unlink(missing_ok=True)
            self._metrics = file = self._open.enter_context(FileIO(self.path / METRICS_FILE, "a+"))
            file.seek(0)
            kept = file.read(metrics_bytes).rfind(b"\n") + 1
            file.truncate(kept)
            file.seek(kept)
            if self._tensorboard:
                self._events = Events(self.path)
                self._open.callback(self._events.close)
                for line in read_metrics(self.path):
                    self._events.write(line)
        return kept

    def write_line(self, line: Line) -> int:
        assert self._metrics
        content = json.dumps(line, separators=(",", ":")).encode() + b"\n"
        with writing_to(self.path):
            length = self._metrics.tell()
            try:
                write_all(self._metrics, content)
            except OSError:
                with suppress(OSError):
                    self._metrics.truncate(length)  # other programs cannot read half a line
                raise
            if self._events:
                self._events.write(line)
        return len(content)

    def write_checkpoint(self, checkpoint: Checkpoint) -> None:
        assert self._metrics
        with writing_to(self.path):
            os.fsync(self._metrics.fileno())
            write_whole(self.path / CHECKPOINT_FILE, checkpoint.to_bytes())


@contextmanager
def claim_run_folder(folder: Path, allowed: set[str] | None) -> Iterator[None]:
    """Refuses one that another command is using, or that holds more than `allowed`."""
    with ExitStack() as stack:
        try:
            stack.enter_context(claim(folder, "run"))
        except OSError as error:
            raise _unwritable(folder, error) from None
        check_run_folder(folder, allowed)
        yield


def check_run_folder(folder: Path, allowed: set[str] | None) -> None:
    """Refuse a folder that cannot be written, or that holds more than `allowed`. Leaves nothing behind."""
    try:
        nearest = nearest_existing(folder)
        if not nearest.is_dir():
            raise InputError(f"{nearest} is not a folder. Name a new or empty folder for the run.")
        if nearest == folder and allowed is not None and (held := _held(folder) - allowed):
            resumable = CHECKPOINT_FILE in held or held <= _EARLY_FILES
            raise InputError(
                f"{folder} already holds {min(held)}{f' and no {CHECKPOINT_FILE}' if allowed else ''}, "
                "and nothing is overwritten. Name a new or empty folder for the run"
                f"{', or go on with --resume' if resumable else ''}."
            )
        if nearest == folder:
            tempfile.TemporaryFile(dir=folder).close()  # has no name, so a kill leaves nothing
            return
        with tempfile.TemporaryDirectory(prefix=SCRATCH, dir=nearest) as trial:
            Path(trial, folder.name).mkdir(exist_ok=True)
    except OSError as error:
        raise _unwritable(folder, error) from None


def _unwritable(folder: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {folder} ({error.strerror}). Name a folder that you can write to.")


def _held(folder: Path) -> set[str]:
    """Reports are in nobody's way."""
    return {path.name for path in folder.iterdir() if not (is_report(path) or path.name.startswith(SCRATCH))}


@contextmanager
def writing_to(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(
            f"Cannot write to {folder} ({error.strerror}). "
            "Free some space, or move the folder, and go on from its last checkpoint with --resume."
        ) from None

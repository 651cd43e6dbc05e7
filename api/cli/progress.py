"""Shows progress on standard error: as bars on a terminal, and in a log as a line now and then."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import TYPE_CHECKING

from rich.progress import (
    BarColumn,
    Progress,
    Task,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.text import Text

from gradchain.cli import display

if TYPE_CHECKING:
    from gradchain.host.training import loop

_SECONDS_BETWEEN_LINES = 10
_QUICK_READ_SECONDS = 1  # a set that is read in less needs no bar


class Bars:
    """Its methods are the callbacks that the public functions take."""

    def __init__(self, progress: Progress, opening: str) -> None:
        self._progress = progress
        self._opening = self._latest = progress.add_task(opening, total=None, detail="")
        self._tasks: dict[str, TaskID] = {}
        self._first_read = 0.0

    def planning(self, done: int, total: int) -> None:
        self._show("Planning", done, total, f"{done}/{total} chains")

    def building(self, done: int, total: int) -> None:
        self._show("Building", done, total, f"{done}/{total} files")

    def reading(self, done: int, total: int) -> None:
        self._first_read = self._first_read or time.monotonic()
        if time.monotonic() - self._first_read > _QUICK_READ_SECONDS:
            self._show("Reading", done, total, f"{done:,}/{total:,} samples")

    def verifying(self, done: int, total: int) -> None:
        self._show("Verifying", done, total, f"{done}/{total} simulations" if done else "building")

    def training(self, at: "loop.Progress") -> None:
        parts = [
            f"epoch {at.epoch}/{at.epochs}" if at.epochs else f"epoch {at.epoch}",
            f"loss {at.loss:#.4g}",
        ]
        if at.test_accuracy is not None:
            parts.append(f"test {at.test_accuracy:.1%}")
        elif at.test_loss is not None:
            parts.append(f"test {at.test_loss:.3g}")
        self._show(
            "Training", at.step, at.steps, ", ".join([*parts, f"{at.images_per_second:,.0f} samples/s"])
        )

    def predicting(self, done: int, total: int) -> None:
        self._show("Predicting", done, total, f"{done:,}/{total:,} samples")

    def synthesising(self, done: int, total: int) -> None:
        self._show("Synthesising", done, total, f"{done}/{total} kernels")

    def titled(self, title: str, done: int, total: int) -> None:
        self._show(title, done, total, f"{done}/{total}")

    def end_opening(self) -> None:
        self._progress.update(self._opening, visible=False)

    @contextmanager
    def logging(self) -> Iterator[None]:
        """The lines come from a thread, since some work, such as planning, has nothing to count."""
        ended = threading.Event()

        def keep_logging() -> None:
            while not ended.wait(_SECONDS_BETWEEN_LINES):
                self._log()

        thread = threading.Thread(target=keep_logging, name="gradchain-progress", daemon=True)
        thread.start()
        try:
            yield
        finally:
            ended.set()
            thread.join()

    def _show(self, title: str, done: int, total: int | None, detail: str) -> None:
        progress, new = self._progress, title not in self._tasks
        if new:
            self.end_opening()
            self._tasks[title] = progress.add_task(title, detail=detail)
        self._latest = self._tasks[title]
        progress.update(self._latest, completed=done, total=total, detail=detail)
        if new and progress.disable:
            self._log()

    def _log(self) -> None:
        task = self._progress.tasks[self._latest]
        detail, left = task.fields["detail"] or f"{task.elapsed:.0f} s so far", task.time_remaining
        line = f"{task.description}: {detail}" + (f", {left:.0f} s left" if left else "")
        self._progress.console.print(line, soft_wrap=True)


class _TimeColumn(TimeRemainingColumn):
    """Shows the time left, or the time taken where the end is not known."""

    def render(self, task: Task) -> Text:
        return TimeElapsedColumn().render(task) if task.total is None else super().render(task)


@contextmanager
def progress_bars(opening: str = "Starting") -> Iterator[Bars]:
    """`opening` and a clock are shown until there is something to count."""
    console = display.console(stderr=True)
    columns = (
        TextColumn("{task.description}"),
        BarColumn(bar_width=12),
        TextColumn("{task.fields[detail]}", markup=False),
        _TimeColumn(),
    )
    progress = Progress(*columns, console=console, disable=not console.is_terminal, redirect_stdout=False)
    bars = Bars(progress, opening)
    with progress, bars.logging() if progress.disable else nullcontext():
        try:
            yield bars
        finally:
            bars.end_opening()


def first_ranks_bars() -> AbstractContextManager[Bars]:
    """Serves a command that opens a device. Under MPI the other ranks serve from here on, in silence."""
    from gradchain.host.cluster.job import serve_unless_first

    serve_unless_first()
    return progress_bars()

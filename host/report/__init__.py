"""Renders what a report or a notebook shows of a run."""

from pathlib import Path
from typing import Protocol

from gradchain.host.health.metrics import METRICS_FILE, Epoch, read_metrics
from gradchain.host.report import charts
from gradchain.host.report.history import History
from gradchain.hwgen.graph import Network
from gradchain.hwgen.report.page import fragment
from gradchain.hwgen.support.errors import InputError


class ReportedRun(Protocol):
    """Has what the charts need of a `Run`, which shows itself through this package."""

    @property
    def network(self) -> Network: ...
    @property
    def epochs(self) -> tuple[Epoch, ...]: ...
    @property
    def data(self) -> str: ...


def run_html(run: ReportedRun | None, folder: Path | None, *, brief: bool = False) -> str:
    """A folder with no checkpoint gives no `run`, and a run that was not trained into one has no metrics."""
    lines = read_metrics(folder) if folder and (folder / METRICS_FILE).exists() else []
    if not run and len(lines) < 2:
        raise InputError(f"{folder} has not finished a step. Try again when it has trained for a while.")
    history = History.of(lines, run.epochs if run else (), run.network if run else None)
    tensors = None if brief else history.tensors
    return fragment(
        "run.html.j2",
        run=run,
        data=run and Path(run.data).name,  # a page is for others, who need no path
        history=history,
        brief=brief,
        tensors=tensors,
        learning=charts.learning(history),
        pace=[] if brief or not history.steps else charts.pace(history),
        exponents=charts.exponents(tensors) if tensors else [],
        saturation=charts.saturation(tensors) if tensors else [],
    )

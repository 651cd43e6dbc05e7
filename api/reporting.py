"""Implements `report`."""

import os
from pathlib import Path

from gradchain.designing import AnyPath, Design, design_or_run
from gradchain.host.health.metrics import METRICS_FILE
from gradchain.host.report import run_html
from gradchain.host.run import Run
from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.hwgen.design.folder import check_current
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.plan.recorded import recorded_request
from gradchain.hwgen.plan.scaling import SweepPoint, sweep_around
from gradchain.hwgen.report import charts
from gradchain.hwgen.report.boards import plan_html, resources
from gradchain.hwgen.report.page import page
from gradchain.hwgen.support.errors import InputError, RunError, log
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import no_progress
from gradchain.hwgen.support.report_file import REPORT_FILE, report_file, write_report
from gradchain.sim import timed
from gradchain.sim.timed.chart import timeline_chart
from gradchain.sim.timed.timeline import Timeline

# These count kernels. By default, a design above the first gets a coarse simulation and a short
# sweep, and one above the second gets neither.
SMALL_DESIGN, LARGE_DESIGN = 500, 3000
_COARSE_TICKS = 32  # in a sample
_SHORT_SWEEP = ((0.5, 1, 2), (1,))  # multiples of the chain's length, and of its link rate
_FULL_SWEEP = ((0.25, 0.5, 1, 2, 4), (1, 2))


def report(
    subject: Design | Run | AnyPath,
    *,
    out: AnyPath | None = None,
    simulate: bool | None = None,
    sweep: bool | None = None,
    progress: timed.Progress | None = None,
) -> Path:
    """Write one HTML page about a design or a run: to `out`, or to report.html in its folder.

    `simulate` adds a design's timeline, and `sweep` its scaling curve. Both are there by default,
    unless the design is large.
    """
    found = subject if isinstance(subject, Run) else _open(user_path(subject))
    folder = found.folder if isinstance(found, Run) else user_path(found)
    if not isinstance(found, Design) and (simulate or sweep):
        raise InputError(
            f"A run has nothing to {'simulate' if simulate else 'sweep'}. Leave that option out."
        )
    if out is not None:
        path = report_file(user_path(out))
    elif folder:
        path = report_file(folder / REPORT_FILE)
    else:
        raise InputError("This run has no folder to hold its report. Give `out`.")
    if isinstance(found, Design):
        text = _design_page(found, simulate, sweep, progress or no_progress)
        check_current(found.path, found.manifest)
    else:
        text = _run_page(found if isinstance(found, Run) else None, folder)
    write_report(text, path)
    return path


def _open(folder: Path) -> Design | Run | Path:
    """A run that has no checkpoint yet is only its folder."""
    if os.path.exists(folder / METRICS_FILE) and not os.path.exists(folder / CHECKPOINT_FILE):
        return folder
    return design_or_run(folder)


def _run_page(run: Run | None, folder: Path | None) -> str:
    return page(f"Training {run.network.name}" if run else "A run with no checkpoint", run_html(run, folder))


def _design_page(design: Design, simulate: bool | None, sweep: bool | None, progress: timed.Progress) -> str:
    manifest, summary = design.manifest, design.summary
    small, large = len(manifest.kernels) <= SMALL_DESIGN, len(manifest.kernels) > LARGE_DESIGN
    if large and (
        slow := [name for name, on in (("--simulate", simulate), ("--sweep", sweep)) if on is None]
    ):
        log.warning(
            "For the whole report add %s. On a design of this size that takes minutes.", " ".join(slow)
        )
    points: list[SweepPoint] = []
    simulation, timeline, failure = None, Timeline(), ""
    if simulate or (simulate is None and not large):
        grain = None if simulate or small else max(summary.period // _COARSE_TICKS, 1)
        try:
            simulation = timed.simulate(
                design.path, manifest, grain=grain, progress=progress, timeline=timeline
            )
        except (InputError, RunError) as error:
            if simulate:
                raise
            log.warning("The report has no timeline, because the simulation failed: %s", error)
            failure = " ".join(str(error).replace(f"{design.path}{os.sep}", "").split())
    if sweep or (sweep is None and not large):
        points = _sweep(manifest, bool(sweep or small), progress)
    body = plan_html(
        summary,
        manifest.network,
        "design.html.j2",
        manifest=manifest,
        simulation=simulation,
        failure=failure,
        points=points,
        layer_map=charts.layer_map(manifest),
        resource_bars=[charts.resource_bars(summary, resource) for resource in resources(summary)],
        traffic=summary.wires and charts.link_traffic(summary, simulation.links if simulation else None),
        timeline=simulation and timeline_chart(manifest, timeline),
        scaling=points and charts.scaling(manifest, points),
    )
    return page(f"{summary.model} on {len(summary.boards)} \N{MULTIPLICATION SIGN} {summary.board}", body)


def _sweep(manifest: Manifest, full: bool, progress: timed.Progress) -> list[SweepPoint]:
    lengths, rates = _FULL_SWEEP if full else _SHORT_SWEEP
    progress("Planning", 0, len(lengths) * len(rates))
    return sweep_around(recorded_request(manifest), lambda *at: progress("Planning", *at), lengths, rates)

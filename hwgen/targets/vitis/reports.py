"""Reads the reports of AMD's tools, and holds them to the plan."""

import re
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

from gradchain.hwgen.manifest import BoardSummary
from gradchain.hwgen.targets.routed import TITLES, over_plan

_VIVADO_ROWS = {
    "dsp": "DSPs|DSP Slices",
    "bram": "Block RAM Tile",
    "uram": "URAM",
    "lut": "(?:CLB|Slice) LUTs",
}


def read_reports(work: Path, planned: BoardSummary) -> tuple[int, list[str]]:
    """Returns how many reports one build's folder holds, and what is wrong in them."""
    count, problems = 0, list[str]()
    # Beside these lie *_timing_paths_routed.rpt and *_clock_utilization_routed.rpt, which are other tables.
    for pattern, read in (
        ("*_csynth.xml", _schedule),
        ("*timing_summary_routed.rpt", _slack),
        ("*_timing_routed.rpt", _slack),  # Vitis HLS names it so.
        ("*kernel_util_routed.rpt", lambda text: over_plan(_linked_use(text), planned)),
        ("report/*_utilization_routed.rpt", lambda text: over_plan(_routed_use(text), planned)),
    ):
        for path in sorted(work.rglob(pattern)):
            count += 1
            try:
                found = list(read(path.read_text("utf-8", errors="replace")))
            except (OSError, ValueError, ElementTree.ParseError) as error:
                found = [f"{path} cannot be read as a report ({error})"]
            # The tools leave copies of each report.
            problems += [problem for problem in found if problem not in problems]
    return count, problems


def _schedule(text: str) -> Iterator[str]:
    report = ElementTree.fromstring(text)
    name = report.findtext("UserAssignments/TopModelName")
    if name is None:
        raise ValueError("it names no function")
    for loop in report.iterfind("PerformanceEstimates/SummaryOfLoopLatency//*"):
        interval, label = (loop.findtext("PipelineII") or "").strip(), loop.findtext("Name") or loop.tag
        if interval.isdigit():
            if int(interval) > 1:
                yield f"{name} has an II of {interval} in {label}; the plan needs 1"
        # A memory unit pipelines its bursts, and not the endless loop round them.
        elif loop.findtext("TripCount") == "inf" and not re.fullmatch(r"board\d+_dram\d+", name):
            yield f"{name} is not pipelined in {label}; the plan needs an II of 1"
    target = report.findtext("UserAssignments/TargetClockPeriod")
    estimate = report.findtext("PerformanceEstimates/SummaryOfTimingAnalysis/EstimatedClockPeriod")
    if target and estimate and float(estimate) > float(target):
        yield f"{name} has a path of {estimate} ns, as Vitis HLS estimates it, and a clock of {target} ns"


def _slack(text: str) -> Iterator[str]:
    table = re.search(r"\| Design Timing Summary.*?(WNS\(ns\)[^\n]*)\n[ -]+\n([^\n]+)", text, re.DOTALL)
    if not table:
        raise ValueError("it has no timing summary")
    figures = dict(zip(re.split(r" {2,}", table[1].strip()), table[2].split(), strict=False))
    for key, kind in (("WNS(ns)", "setup"), ("WHS(ns)", "hold")):
        if figures.get(key, "").startswith("-"):
            yield f"the worst {kind} slack is {figures[key]} ns"


def _rows(text: str) -> list[list[str]]:
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in re.findall(r"^\|.*\|", text, re.M)]


def _linked_use(text: str) -> dict[str, float]:
    """Sums over the dies in v++'s table, which lists each as a kernel and again as its instance."""
    rows = _rows(text)
    heading = next((row for row in rows if row[0] == "Name"), [])
    dies = {row[0]: row for row in rows if re.fullmatch(r"board\d+_die\d+", row[0])}
    if not dies:
        raise ValueError("it lists none of the board's dies")
    return {
        key: sum(float(row[heading.index(title)].partition("[")[0]) for row in dies.values())
        for key, title in TITLES.items()
        if title in heading
    }


def _routed_use(text: str) -> dict[str, float]:
    """Returns one unit's resources from Vivado's `report_utilization`."""
    rows = _rows(text)
    found = {
        key: float(row[1])
        for key, title in _VIVADO_ROWS.items()
        for row in reversed(rows)
        if re.fullmatch(rf"(?:{title})\*?", row[0])
    }
    if "lut" not in found:
        raise ValueError("it counts no LUTs")
    return found

"""Reads the summary that aoc leaves after Quartus, and holds it to the plan."""

import re
from pathlib import Path

from gradchain.hwgen.manifest import BoardSummary
from gradchain.hwgen.targets.routed import over_plan


def read_aoc_reports(work: Path, planned: BoardSummary, clock_mhz: float) -> tuple[int, list[str]]:
    """Returns how many reports one build's folder holds, and what is wrong in them.

    Only DSPs are compared: the counts of RAM and logic include the board package's.
    """
    paths, problems = sorted(work.glob("*/acl_quartus_report.txt")), list[str]()
    for path in paths:
        try:
            figures = dict(re.findall(r"^([\w ]+): ([\d,.]+)", path.read_text("utf-8", "replace"), re.M))
            reached, dsp = (
                float(figures[key].replace(",", "")) for key in ("Actual clock freq", "DSP blocks")
            )
        except (OSError, KeyError, ValueError) as error:
            problems.append(f"{path} cannot be read as a report ({error})")
            continue
        if round(reached) < round(clock_mhz):
            problems.append(f"the kernels' clock is {reached:g} MHz, and the plan has {clock_mhz:g}")
        problems += over_plan({"dsp": dsp}, planned)
    return len(paths), problems

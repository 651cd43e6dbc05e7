"""What all the benchmarks share: CPU time, peak memory and Markdown tables."""

import resource
from collections.abc import Iterable, Sequence
from itertools import chain

Cells = Sequence[str | float]


def cpu_seconds() -> float:
    """Of every thread, and of the child processes that have ended."""
    return sum(sum(resource.getrusage(who)[:2]) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))


def mebibytes(usage: resource.struct_rusage) -> float:
    """The peak. A child's starts from its parent's, so the parent must stay small."""
    return usage.ru_maxrss / 1024


def print_table(title: str, headings: Sequence[str], rows: Iterable[Cells]) -> None:
    """Each row appears as soon as it is known. Numbers are shown whole."""
    print(f"\n### {title}\n")
    for row in chain([headings, ["---"] * len(headings)], rows):
        cells = (cell if isinstance(cell, str) else f"{cell:,.0f}" for cell in row)
        print(f"| {' | '.join(cells)} |", flush=True)

"""Says how the predicted rate changes with the length of the chain and the rate of its links."""

from collections.abc import Sequence
from dataclasses import replace

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.plan.planner import find_plan
from gradchain.hwgen.plan.refusal import dram_gib
from gradchain.hwgen.plan.request import MAX_BOARDS, Request
from gradchain.hwgen.plan.search.period import Plan
from gradchain.hwgen.plan.summary import describe_limit
from gradchain.hwgen.support.progress import CountProgress

_FACTORS = (0.25, 0.5, 1, 2, 4)


class SweepPoint(Record):
    """All figures are predicted. They are 0 where the network does not fit."""

    boards: int
    link_gbps: float
    images_per_second: float
    gops_per_board: float
    limit: str
    precision: Precision
    precision_reason: str


def _held_back(plan: Plan) -> bool:
    """Says whether its links bind, or it leaves boards idle rather than cross them."""
    return "link" in (plan.bound.kind, plan.scarce) or len(plan.resources) < plan.request.boards


def sweep_around(
    request: Request,
    progress: CountProgress | None = None,
    lengths: Sequence[float] = _FACTORS,
    rates: Sequence[float] = _FACTORS,
) -> list[SweepPoint]:
    """Plans at these multiples of the chain's length and of its link rate, both rising."""
    counts = sorted({min(max(round(request.boards * factor), 1), MAX_BOARDS) for factor in lengths})
    points = []
    for boards in counts:
        plan: Plan | None = None
        for factor in rates:
            gbps = request.board.link_gbps * factor
            if factor == rates[0] or (plan and _held_back(plan)):
                linked = request.board.model_copy(update={"link_gbps": gbps})
                plan = find_plan(replace(request, boards=boards, board=linked))
            fitting = plan if plan and dram_gib(plan) <= request.board.dram_gib else None
            points.append(
                SweepPoint(
                    boards=boards,
                    link_gbps=gbps,
                    images_per_second=fitting.images_per_second if fitting else 0,
                    gops_per_board=fitting.gops_per_board if fitting else 0,
                    limit=describe_limit(fitting) if fitting else "does not fit",
                    precision=request.precision,
                    precision_reason=request.precision_reason,
                )
            )
            if progress:
                progress(len(points), len(counts) * len(rates))
    return points

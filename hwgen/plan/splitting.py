"""Compares one long chain with replicas of a shorter one, on the same number of boards."""

from dataclasses import replace

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import Request, replicated
from gradchain.hwgen.plan.search.candidates import useful_boards
from gradchain.hwgen.plan.summary import describe_limit
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.progress import CountProgress

_COUNTS = sorted({factor << power for factor in (1, 3) for power in range(11)})
_PATIENCE = 2  # splits in a row that are slower than the best


class Split(Record):
    """All figures are predicted. They are 0 where the split cannot be built, and `limit` says why."""

    replicas: int
    boards: int  # in each chain
    images_per_second: float
    gops_per_board: float  # of all that were offered
    limit: str
    precision: Precision
    precision_reason: str


def split_boards(alone: Request, network_gbps: float, progress: CountProgress | None = None) -> list[Split]:
    """Shares out the request's boards. Ever more replicas are tried, until the rate falls."""
    if alone.whole:
        raise InputError("A split chooses the number of replicas itself. Leave that option out.")
    offered, useful = alone.boards, useful_boards(alone)
    counts = [count for count in _COUNTS if count <= min(offered, alone.batch_size)]
    # Of the splits that leave boards idle, one chain is worth seeing, and the one that leaves fewest.
    idling = [count for count in counts if offered // count > useful]
    counts = [count for count in counts if count not in idling[1:-1]]
    splits: list[Split] = []
    for replicas in counts:
        boards = min(offered // replicas, useful)
        try:
            plan = make_plan(replicated(replace(alone, boards=boards), replicas, network_gbps))
            rate, limit = plan.images_per_second, describe_limit(plan)
        except InputError as refusal:
            if not splits:
                raise
            rate, limit = 0, f"refused: {refusal}"
        gops = rate * alone.network.operations / offered / 1e9
        splits.append(
            Split(
                replicas=replicas,
                boards=boards,
                images_per_second=rate,
                gops_per_board=gops,
                limit=limit,
                precision=alone.precision,
                precision_reason=alone.precision_reason,
            )
        )
        if progress:
            progress(len(splits), len(counts))
        best = max(splits, key=lambda split: split.images_per_second)
        if not rate or best not in splits[-_PATIENCE:]:
            break
    return splits

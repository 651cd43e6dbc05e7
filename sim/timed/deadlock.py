"""Says why a replay can go no further."""

from itertools import groupby

from gradchain.sim.timed.model import Model

_NAMED_AT_EACH_END = 2  # This many are named at each end of a run of like waits.


def describe_deadlock(model: Model, listener: int) -> str:
    """Describes the ring of waits that the host's wait leads to."""
    causes, process = model.engine.causes(), listener
    met: list[int] = []
    while process not in met:
        met.append(process)
        process = model.bounds[causes[process]].source
    kernels = {k.name for k in model.manifest.kernels if k.transport not in ("dispatch", "collect")}
    ring = [(model.owners[member], model.reasons[causes[member]]) for member in met[met.index(process) :]]
    waits = [(owner, why) for owner, why in ring if why.stream and owner in kernels]
    parts = []
    for _, alike in groupby(waits, key=lambda wait: wait[1].kind):
        texts = [f"{owner} finds {why.stream} {why.kind}" for owner, why in alike]
        if (hidden := len(texts) - 2 * _NAMED_AT_EACH_END) > 1:
            texts[_NAMED_AT_EACH_END:-_NAMED_AT_EACH_END] = [f"so do {hidden} kernels in turn"]
        parts += texts
    return "; ".join(parts)

"""Reports what a replay found: the rate, what limits it, and where each kernel's time went."""

from collections import Counter, defaultdict

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.numbers import Precision
from gradchain.sim.timed.host import ALL_REDUCE, HOST, TO_HOST
from gradchain.sim.timed.kernels import dram_name
from gradchain.sim.timed.library import OWN_PACE, resource_number
from gradchain.sim.timed.model import Model

_NAMED_IN_LIMIT = 3
_WORTH_NAMING = 0.02  # This is a share of the critical path.


class KernelTime(Record):
    """Holds shares of the timed batches. A kernel with several activities counts by the commonest."""

    board: int
    busy: float  # It includes waiting only for its own other work, or for its board's DRAM.
    starved: float
    blocked: float
    waits: dict[str, float]  # They are kept by the stream that was empty or full, longest first.


class Stretch(Record):
    """A stretch is the part of the critical path on which one thing set the pace."""

    name: str
    kind: str  # It is kernel, mover, credits, bundle, link, DRAM or host.
    share: float


class Simulation(Record):
    """All figures are simulated."""

    images_per_second: float
    gops_per_board: float
    limit: str
    precision: Precision
    precision_reason: str
    cycles_per_batch: float
    predicted_images_per_second: float  # This is the plan's figure, for comparison.
    grain: int  # A tick has this many cycles.
    arrivals: tuple[int, ...]  # Each batch's result came in this cycle, counted from the first.
    timed_batches: int  # The last so many were timed.
    critical_path: tuple[Stretch, ...]  # The longest comes first.
    links: dict[str, float]  # This share of each wire's rate is in use.
    dram: dict[str, float]  # This share of each board's sustained bandwidth is in use.
    host: float
    kernels: dict[str, KernelTime]


def summarise(
    model: Model, listener: int, grain: int, arrivals: list[int], timed: int, opening: list[int]
) -> Simulation:
    """The last `timed` batches count. `opening` has each process's steps before them."""
    manifest, summary = model.manifest, model.manifest.summary
    cycles = arrivals[-1] - arrivals[-1 - timed]
    paces = [(now - then) / cycles for now, then in zip(model.engine.steps(), opening, strict=True)]
    loads = {
        name: round(sum(paces[process] * cost for process, cost in costs.items()) / rate, 4)
        for name, (rate, costs) in model.resources.items()
    }
    drams = [name for board in range(len(summary.boards)) if (name := dram_name(board)) in loads]
    kinds = {wire.name: "link" for wire in manifest.wires} | dict.fromkeys(drams, "DRAM")
    kinds |= dict.fromkeys((HOST, TO_HOST, ALL_REDUCE), "host")
    kinds |= {kernel.name: "mover" if kernel.dram else "kernel" for kernel in manifest.kernels}
    kinds |= {kernel.name: "bundle" for kernel in manifest.kernels if kernel.regions}
    path = _critical_path(model, listener, kinds)
    images = timed * manifest.batch_size * summary.clock_mhz * 1e6 / cycles
    return Simulation(
        images_per_second=images,
        gops_per_board=images * manifest.network.operations / len(summary.boards) / summary.replicas / 1e9,
        limit=_limit(path),
        precision=summary.precision,
        precision_reason=summary.precision_reason,
        cycles_per_batch=cycles / timed,
        predicted_images_per_second=summary.images_per_second,
        grain=grain,
        arrivals=tuple(arrivals),
        timed_batches=timed,
        critical_path=path,
        links={wire.name: loads.get(wire.name, 0) for wire in manifest.wires},
        dram={name: loads[name] for name in drams},
        host=loads[HOST],
        kernels=_kernel_times(model, paces, cycles),
    )


def _critical_path(model: Model, listener: int, kinds: dict[str, str]) -> tuple[Stretch, ...]:
    resources = list(model.resources)
    lengths: Counter[tuple[str, str]] = Counter()
    for process, cause, cycles in model.engine.critical_path(listener):
        name = resources[resource_number(cause)] if cause < OWN_PACE else model.owners[process]
        # The only bound by which a process holds itself back is a channel's credits.
        lengths[name, "credits" if cause > OWN_PACE else kinds.get(name, "link")] += cycles
    total = lengths.total()
    return tuple(
        Stretch(name=name, kind=kind, share=share)
        for (name, kind), cycles in lengths.most_common()
        if (share := round(cycles / total, 4))
    )


def _limit(path: tuple[Stretch, ...]) -> str:
    first, *others = path[:_NAMED_IN_LIMIT]
    rest = "".join(f", {other.name} for {other.share:.0%}" for other in others if other.share > _WORTH_NAMING)
    return f"{first.kind}: {first.name} sets the pace for {first.share:.0%} of a batch{rest}"


def _kernel_times(model: Model, paces: list[float], cycles: int) -> dict[str, KernelTime]:
    processes = defaultdict(list)
    for process, owner in enumerate(model.owners):
        processes[owner].append(process)
    waits = defaultdict(list)
    for process, bound, waited in model.engine.waits():
        waits[process].append((model.reasons[bound], waited / cycles))
    times = {}
    for kernel in model.manifest.kernels:
        if not (own := processes.get(kernel.name)):
            continue
        if kernel.name in model.resources:  # It is a lent RAM, whose reads and writes take turns.
            idle = max(1 - sum(paces[process] for process in own), 0)
            kinds, streams = {"empty": idle}, {kernel.inputs["requests"]: idle}
        else:
            kinds, streams = defaultdict(float), defaultdict(float)
            for reason, share in waits[max(own, key=paces.__getitem__)]:
                kinds[reason.kind] += share
                streams[reason.stream] += share
        starved, blocked = kinds.get("empty", 0), kinds.get("full", 0)
        longest = sorted(streams, key=streams.__getitem__, reverse=True)
        times[kernel.name] = KernelTime(
            board=kernel.board,
            busy=round(1 - starved - blocked, 4),
            starved=round(starved, 4),
            blocked=round(blocked, 4),
            waits={stream: share for stream in longest if (share := round(streams[stream], 4))},
        )
    return times

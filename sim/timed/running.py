"""Builds a design's model, and replays it batch by batch."""

from collections.abc import Callable
from contextlib import closing
from numbers import Integral
from pathlib import Path

from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.protocol.commands import BATCHES_IN_FLIGHT
from gradchain.hwgen.rtl.kernels import INCLUDE_FOLDER, distinct_kernels
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.support.progress import no_progress
from gradchain.sim.timed.activities import gated_step
from gradchain.sim.timed.deadlock import describe_deadlock
from gradchain.sim.timed.host import Host
from gradchain.sim.timed.kernels import add_kernel, add_memory, overheads_of
from gradchain.sim.timed.library import Engine
from gradchain.sim.timed.links import Links
from gradchain.sim.timed.model import Model
from gradchain.sim.timed.patterns import Pattern, trace
from gradchain.sim.timed.program import Commands, Overheads
from gradchain.sim.timed.results import Simulation, summarise
from gradchain.sim.timed.timeline import Timeline

Progress = Callable[[str, int, int], None]  # It is told what is under way, how much is done, and of how much.

_FEWEST_BATCHES = 3
_SHORT_BATCHES = 9  # This many are run by default, if they are not long.
_LONG_BATCH = 128  # With this many samples, the chain settles within the first batch.
_TICKS_IN_A_SAMPLE = 128  # A sample takes at least this many.
_WARMING_UP = 8  # The grain is this many times longer for loading the weights and for the first batch.
_CHEAP_WORK = 10**8  # This many ticks times kernels take about a second.
_PIPELINED_GRAIN = 64  # In a tick of more cycles, the kernels' few stages do not show.
_WORK_BETWEEN_CALLS = 10**7  # The engine returns this often, so that an interrupt is heard.


def simulate(
    design: Path,
    manifest: Manifest,
    *,
    grain: int | None = None,
    batches: int | None = None,
    progress: Progress | None = None,
    timeline: Timeline | None = None,
) -> Simulation:
    batches = _checked_batches(manifest, batches)
    grain, progress = _checked_grain(manifest, batches, grain), progress or no_progress
    # The first ones only settle. With batches in flight, results may come in bunches of that many.
    timed = (batches - _FEWEST_BATCHES) // BATCHES_IN_FLIGHT * BATCHES_IN_FLIGHT or 1
    with closing(Engine()) as engine:
        model = Model(manifest, engine)
        host = Host(model, batches)
        _add_kernels(model, host, design, grain <= _PIPELINED_GRAIN, progress)
        numbers = {owner: number for number, owner in enumerate(model.owners)}
        owners = [numbers[owner] for owner in model.owners]
        progress("Replaying", 0, batches)
        engine.start_replay(_WARMING_UP * grain, owners, model.bounds, model.resources.values())
        _await_result(model, host, 1, _WARMING_UP * grain, timeline)
        engine.start_replay(grain, owners, model.bounds, model.resources.values())
        arrivals = [0]
        for done in range(1, batches):
            progress("Replaying", done, batches)
            if done == batches - timed:
                engine.open_accounts()
                opening = engine.steps()
            arrivals.append(_await_result(model, host, done + 1, grain, timeline))
        progress("Replaying", batches, batches)
        return summarise(model, host.listener, grain, arrivals, timed, opening)


def _checked_batches(manifest: Manifest, asked: int | None) -> int:
    if asked is None:
        return _FEWEST_BATCHES if manifest.batch_size >= _LONG_BATCH else _SHORT_BATCHES
    if not isinstance(asked, Integral) or asked < _FEWEST_BATCHES:
        raise InputError(
            f"{asked!r} batches cannot show a steady rate. "
            f"Ask for {_FEWEST_BATCHES} or more, in whole numbers."
        )
    return int(asked)


def _checked_grain(manifest: Manifest, batches: int, asked: int | None) -> int:
    period = manifest.summary.period
    if asked is None:
        work = period * manifest.batch_size * batches * len(manifest.kernels)
        return max(min(period // _TICKS_IN_A_SAMPLE, work // _CHEAP_WORK), 1)
    if not isinstance(asked, Integral) or not 1 <= int(asked) <= period:
        raise InputError(
            f"A grain of {asked!r} cycles cannot time this design. "
            f"Choose a whole number from 1 to {period:,}, the cycles of one sample."
        )
    return int(asked)


def _await_result(model: Model, host: Host, batch: int, grain: int, timeline: Timeline | None) -> int:
    most = _WORK_BETWEEN_CALLS // len(model.owners)
    ticks = timeline.ticks(model, grain, most) if timeline else most
    while True:
        cycle, arrived, alive = model.engine.advance(host.listener, host.reports_after(batch), ticks)
        if timeline:
            timeline.sample(model, cycle, arrived)
        if arrived:
            return cycle
        if not alive:
            raise RunError(f"Deadlock in batch {batch}: {describe_deadlock(model, host.listener)}.")


def _is_traced(links: Links, kernel: Kernel) -> bool:
    return not links.includes(kernel) and kernel.transport not in ("dispatch", "collect", "memory")


def _add_kernels(model: Model, host: Host, design: Path, pipelined: bool, progress: Progress) -> None:
    links, manifest = Links(model), model.manifest
    memories = {}  # Each controller has a memory, and the cycles that a request takes to get there.
    for kernel in manifest.kernels:
        if kernel.transport == "memory":
            requests, latency = links.origin(kernel.inputs["requests"])
            memories[model.producers[requests][0].name] = kernel, latency
    traced = tuple(kernel for kernel in manifest.kernels if _is_traced(links, kernel))
    groups = distinct_kernels(design, manifest.model_copy(update={"kernels": traced}))
    for done, group in enumerate(groups):
        progress("Tracing", done, len(groups))
        step = gated_step(group.source, design / INCLUDE_FOLDER, pipelined=pipelined)
        patterns: dict[tuple[Commands, Overheads | None], Pattern] = {}
        for kernel in group.instances:
            memory, latency = memories.get(kernel.name, (None, 0))
            setting = host.commands(kernel), overheads_of(memory) if memory else None
            if setting not in patterns:
                patterns[setting] = trace(model.engine, step, *setting)
            first = add_kernel(model, kernel, patterns[setting])
            if memory and (traffic := patterns[setting].traffic):
                add_memory(model, memory, traffic, first, latency)
    progress("Tracing", len(groups), len(groups))
    for stream, reader in model.readers.items():
        model.connect(stream, links.writer(stream), reader)

"""Decides which benches a design gets, and under which conditions each runs."""

import math
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np

from gradchain.host.links import MAX_LINK_SETTING
from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.protocol.links import REPORT_PORT
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.verify import scenarios
from gradchain.sim.verify.benches import CHAIN, LINKS, Bench, Pauses, Run, WireFaults, Words
from gradchain.sim.verify.expected import expected_words, preloaded_words
from gradchain.sim.verify.memories import mover_benches
from gradchain.sim.verify.scenarios import Scenario
from gradchain.sim.verify.shims import monitor_benches, shim_benches, status_words
from gradchain.sim.verify.topology import Topology

_GAPS = (Pauses(2, 2), Pauses(10, 2), Pauses(30, 10), Pauses(150, 60))
# Long enough for a pipeline to run dry, or for an output's FIFO to fill.
_STARVED = (Pauses(1.5, 6), Pauses(20, 60), Pauses(60, 200))
# The probability of each fault in a frame. The shims' own run is short, so it needs more.
_FAULT_RATE = 0.02
_SHIMS_FAULT_RATE = 0.06
# Python takes tens of microseconds a cycle for each stream, so it gets the benches that end soon.
_MOST_BEATS_BY_COCOTB = 400
# A link takes some 20 cycles for each value that is loaded or exported through it.
_MOST_PARAMETERS_FROM_HOST = 5_000
_MOST_BEATS_OVER_LINKS = 1_000
_MOST_PARAMETERS = 2_000_000


def make_runs(manifest: Manifest, seed: int, only: Sequence[str] = ()) -> list[Run]:
    """Lists the longest first. Some may be empty. `only` has patterns for kernels, boards, LINKS or CHAIN."""
    picked = _picked(manifest, only)
    parameters = sum(map(math.prod, manifest.network.parameters.values()))
    if parameters > _MOST_PARAMETERS:
        raise InputError(
            f"{manifest.network.name} has {parameters:,} parameters, and the benches can hold the words of "
            f"{_MOST_PARAMETERS:,}. Verify a narrower network with the same layers, or use `train --exact`."
        )
    random = np.random.default_rng(seed)
    run_number, next_run_number = map(int, 1 + random.choice(MAX_LINK_SETTING, 2, replace=False))
    benches = _Benches(manifest, picked, random, run_number)
    clean = WireFaults(manifest.surroundings.wire_cycles)
    latency = int(random.integers(1, 2 * clean.latency))
    faulty, hostile = (
        WireFaults(latency, loss=probability, duplication=probability, damage=probability)
        for probability in (_FAULT_RATE, _SHIMS_FAULT_RATE)
    )
    training, without_lag = scenarios.training(manifest, seed), scenarios.without_lag(manifest, seed)
    large = parameters > _MOST_PARAMETERS_FROM_HOST
    chain_training = scenarios.training(manifest, seed, export=False) if large else training
    interrupted = Run("interrupted", benches.shims(run_number), clean)
    return [
        Run("training_on_faulty_wires", benches.chain(chain_training, preloaded=large), faulty, _GAPS),
        Run("training", benches.apart(training), faulty, _GAPS),
        Run("lag_0", benches.chain(without_lag, preloaded=True), clean),
        Run("starved", tuple(map(_by_cocotb_if_short, benches.apart(without_lag))), clean, _STARVED),
        Run("extreme_operands", benches.apart(scenarios.extremes(manifest, seed)), clean, times_tiles=True),
        Run("faulty_wire", benches.shims(run_number), hostile),
        Run("reset_in_mid_frame", benches.shims(next_run_number), clean, interrupts=interrupted),
        Run("clean_wire", benches.shims(run_number, clean=True) + benches.monitors(), clean),
        Run("bursts_until_a_refused_read", benches.movers(refuse_write=False), clean, _GAPS),
        Run("bursts_until_a_refused_write", benches.movers(refuse_write=True), clean, _GAPS),
    ]


class _Benches:
    """Holds those of each kind that were picked. The rest are made too, so that all draw the same words."""

    def __init__(
        self, manifest: Manifest, picked: Set[str], random: np.random.Generator, run_number: int
    ) -> None:
        self._topology, self._picked, self._random = Topology(manifest), picked, random
        self._status = status_words(self._topology, run_number)

    def apart(self, scenario: Scenario) -> tuple[Bench, ...]:
        words = expected_words(self._topology, scenario) | self._status
        benches = self._wanted(_bench(_name(group), group, words) for group in self._topology.groups(words))
        return tuple(_shortened(bench, self._topology) for bench in benches)

    def chain(self, scenario: Scenario, *, preloaded: bool) -> tuple[Bench, ...]:
        if CHAIN not in self._picked:
            return ()
        if preloaded:
            words, loads = preloaded_words(self._topology, scenario)
        else:
            words, loads = expected_words(self._topology, scenario), {}
        chain = _bench(CHAIN, self._topology.manifest.kernels, words | self._status)
        return (replace(chain, feeds={**chain.feeds, **loads}, by_cocotb=True),)

    def shims(self, run_number: int, *, clean: bool = False) -> tuple[Bench, ...]:
        return self._wanted(shim_benches(self._topology, self._random, run_number, clean=clean))

    def monitors(self) -> tuple[Bench, ...]:
        return self._wanted(monitor_benches(self._topology, self._random))

    def movers(self, *, refuse_write: bool) -> tuple[Bench, ...]:
        return self._wanted(mover_benches(self._topology, self._random, refuse_write=refuse_write))

    def _wanted(self, benches: Iterable[Bench]) -> tuple[Bench, ...]:
        return tuple(it for it in benches if any(kernel.name in self._picked for kernel in it.kernels))


def _bench(name: str, kernels: tuple[Kernel, ...], words: Mapping[str, Words]) -> Bench:
    bare = Bench(name, kernels, {}, {})
    return replace(
        bare,
        feeds={stream: words[stream] for stream in sorted(bare.inputs - bare.outputs) if stream in words},
        expected={stream: words[stream] for stream in sorted(bare.outputs) if stream in words},
    )


def _shortened(bench: Bench, topology: Topology) -> Bench:
    """Where links only carry streams, the start of each will do."""
    sources = set(map(topology.original, bench.feeds)) | {REPORT_PORT}
    if bench.name != LINKS or not sources.issuperset(map(topology.original, bench.expected)):
        return bench

    def start(streams: Mapping[str, Words]) -> dict[str, Words]:
        return {name: words.first(_MOST_BEATS_OVER_LINKS) for name, words in streams.items()}

    return replace(bench, feeds=start(bench.feeds), expected=start(bench.expected))


def _name(group: tuple[Kernel, ...]) -> str:
    if any(kernel.is_link for kernel in group):
        return LINKS
    return group[0].name if len(group) == 1 else f"{group[0].name}_and_{len(group) - 1}_more"


def _by_cocotb_if_short(bench: Bench) -> Bench:
    beats = sum(len(words.beats) for words in (*bench.feeds.values(), *bench.expected.values()))
    return replace(bench, by_cocotb=beats <= _MOST_BEATS_BY_COCOTB)


def _picked(manifest: Manifest, only: Sequence[str]) -> set[str]:
    """Returns the names of kernels, and CHAIN."""
    members = {CHAIN: {CHAIN}}
    for kernel in manifest.kernels:
        members[kernel.name] = {kernel.name}
        members.setdefault(manifest.boards[kernel.board].name, set()).add(kernel.name)
        if kernel.is_link:
            members.setdefault(LINKS, set()).add(kernel.name)
    picked: set[str] = set()
    for pattern in only or ["*"]:
        if not (matches := [name for name in members if fnmatchcase(name, pattern)]):
            nearest = get_close_matches(pattern, members, n=1, cutoff=0)[0]
            raise InputError(
                f"Nothing in the design matches {pattern!r} (the nearest is {nearest}). "
                f"Give --only a kernel, a board, a pattern such as 'conv1_*', {LINKS} or {CHAIN}."
            )
        picked.update(*(members[name] for name in matches))
    return picked

"""Runs the self-test's bitstream on a chain's Alveo cards: every cable, and some of each memory."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradchain.host.cards.opening import LoadedCard, open_cards
from gradchain.host.cards.xrt import Xrt
from gradchain.host.cards.xrt_call import LINE_BYTES, UnitRun
from gradchain.host.cluster.file import Cluster, sides
from gradchain.hwgen.design.bitstreams import SELF_TEST
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.targets.vitis.description import QSFP, read_project

_LINK_CYCLES = 10**9  # a few seconds, so that neighbours overlap
_LINK_FRAMES = _LINK_CYCLES // 128  # of 32 cycles each: the sender ends long before its peer stops listening
_SECONDS = 60  # for a probe to end
_MOST_FAULTS = 1e-6  # of a cable's words. Links repair them, but more mean a bad cable


@dataclass(frozen=True)
class Probe:
    board: int
    part: str
    passed: bool
    detail: str  # measured


class _SelfTest(Xrt):
    def start(self, loaded: LoadedCard) -> None:
        self.find_neighbours(loaded.card)


def run_self_test(
    design: Path,
    manifest: Manifest,
    cluster: Cluster,
    boards: Sequence[int] | None = None,
    *,
    together: Callable[[], None] = lambda: None,
) -> list[Probe]:
    """`boards` and `together` are as for `open_cards`."""
    tops = tuple(board.model_copy(update={"name": SELF_TEST}) for board in manifest.boards)
    probing = manifest.model_copy(update={"boards": tops})
    with open_cards(design, probing, _SelfTest(manifest), cluster, boards, together=together) as cards:
        # Ports with no neighbour listen too: a serial link that was cabled there would stall its sender.
        facing = {loaded.card.number: sides(loaded.card.number, len(tops)) for loaded in cards.running}
        calls = {
            (loaded.card.number, side): _probe_link(loaded, port, speaks=side in facing[loaded.card.number])
            for loaded in cards.running
            for side, port in QSFP.items()
            if len(tops) > 1
        }
        answers = {place: _numbers(call) for place, call in calls.items()}
        probes = [
            judge_link(number, QSFP[side], peer, answers[number, side])
            for number, peers in facing.items()
            for side, peer in peers.items()
        ]
        return probes + [probe for loaded in cards.running for probe in _memories(loaded)]


def _probe_link(loaded: LoadedCard, port: int, *, speaks: bool) -> UnitRun:
    frames = _LINK_FRAMES if speaks else 0
    return UnitRun(loaded, f"probe_link{port}", LINE_BYTES, loaded.card.number, frames, _LINK_CYCLES)


def judge_link(board: int, port: int, peer: int, answer: Sequence[int]) -> Probe:
    sound, damaged, gaps, heard = answer[:4]
    part, counts = f"QSFP {port}", f"{sound:,} sound words, {damaged:,} damaged, {gaps:,} gaps"
    if not sound:
        return Probe(board, part, False, f"hears nothing from board {peer} ({counts})")
    if heard != peer:
        return Probe(board, part, False, f"leads to board {heard}, and should lead to board {peer}")
    return Probe(board, part, damaged + gaps <= _MOST_FAULTS * sound, f"from board {peer}: {counts}")


def _memories(loaded: LoadedCard) -> Iterator[Probe]:
    card = loaded.card
    for name, size in read_project(card.design / SELF_TEST).dram_bytes.items():
        lines = size // LINE_BYTES
        right = _numbers(UnitRun(loaded, name, size, lines, card.number + 1))[0]
        detail = f"{right:,} of {lines:,} lines read back right"
        yield Probe(card.number, name.removeprefix("probe_"), right == lines, detail)


def _numbers(call: UnitRun) -> list[int]:
    return [int(number) for number in np.frombuffer(call.answer(_SECONDS), np.uint32)]

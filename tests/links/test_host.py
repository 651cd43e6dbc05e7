"""What the host makes of the monitors' reports."""

from types import SimpleNamespace

import numpy as np
import pytest

from gradchain.host.links import LinkControl, WireCounters
from gradchain.hwgen.support.errors import RunError


class Recording:
    """Streams that give back these reports, and fail where a chain would hang."""

    def __init__(self, *reports: list[int], run: int = 0) -> None:
        self.reports, self.questions, self.run = list(reports), 0, run

    def write(self, port: str, beats: np.ndarray) -> None:
        assert beats[0, 0] != 0, "0 is not a run"
        self.questions += 1
        self.run = self.run or beats[0, 0]

    def read(self, port: str, count: int) -> SimpleNamespace:
        return SimpleNamespace(
            has_come=lambda: len(self.reports) >= count,
            wait=lambda watch: np.array([[*self.reports.pop(0), self.run, 0] for _ in range(count)]),
        )


def control(wires: int, *reports: list[int]) -> LinkControl:
    return LinkControl(SimpleNamespace(wires=range(wires)), Recording(*reports))


def test_each_wire_gets_its_receivers_faults_and_its_senders_retries() -> None:
    assert control(2, [1, 0, 5, 6, 7, 8], [0, 0, 1, 2, 3, 4]).check() == {
        "link0to1": WireCounters(damaged=5, discarded=6, naks=3, timeouts=4),
        "link1to0": WireCounters(damaged=1, discarded=2, naks=7, timeouts=8),
    }


def test_a_dead_link_is_named_without_waiting_for_the_boards_beyond_it() -> None:
    with pytest.raises(RunError, match=r"^link1to2 is dead: boards 1 and 2 do not hear each other\. Check"):
        control(6, [0, 0, 0, 0, 0, 0], [2, 1, 0, 0, 0, 9]).check()


def test_watching_never_waits_and_asks_again_only_when_answered() -> None:
    streams = Recording([0, 0, 0, 0, 0, 0])
    links = LinkControl(SimpleNamespace(wires=range(2)), streams)
    for _ in range(3):
        links.watch()
    assert streams.questions == 1
    streams.reports.append([1, 0, 0, 0, 0, 0])
    links.watch()
    assert streams.questions == 2
    streams.reports.append([0, 1, 0, 0, 0, 9])
    with pytest.raises(RunError, match=r"^link0to1 is dead"):
        links.watch()


def test_one_board_has_nothing_to_ask() -> None:
    assert LinkControl(SimpleNamespace(wires=()), None).check() == {}


def test_a_wrong_cable_is_named_by_its_two_ends() -> None:
    message = (
        "board 1's `next` port should lead to board 2's `previous` port, but leads to board 3's `previous`"
    )
    with pytest.raises(RunError, match=message):
        control(6, [0, 0, 0, 0, 0, 0], [2, 2 + 5, 0, 0, 0, 0]).check()


def test_a_board_that_was_not_reset_is_refused(monkeypatch) -> None:
    monkeypatch.setattr("secrets.randbelow", lambda limit: 41)
    with pytest.raises(RunError, match=r"^Board 0 is still in an earlier run"):
        LinkControl(SimpleNamespace(wires=range(2)), Recording([0, 0, 0, 0, 0, 0], run=7)).check()

"""The lowered links of three boards, cycle by cycle, on wires that misbehave."""

from typing import Any

import pytest
from links.bench import Bench
from links.routes import route

from gradchain.hwgen.plan.links.builder import connect
from gradchain.hwgen.protocol.links import ALARM_STRANGER, cycles_per_hop, timeout_cycles

LATENCY = 100
ROUTES = (
    route("bulk", 0, [1], "int32_t", 16, 0.9),
    route("rival", 0, [1], "int16_t", 32, 0.5),
    route("back", 1, [0], "uint8_t", 64, 0.9),
    route("pixels", 0, [1, 2], "int8_t", 5, 1),
    route("mask", 1, [0, 2], "bool", 13, 0.1),
    route("sums", 2, [0], "int16_t", 13, 0.01),
    route("labels", 2, [1], "uint16_t", 1, 0.01),
)
LINKS = connect(ROUTES, boards=3, samples_per_cycle=1, wire_latency=LATENCY)
MIXED = {"bulk": 1500, "rival": 500, "back": 1500, "pixels": 3000, "mask": 2500, "sums": 200, "labels": 300}
WIRE, ALARM, DAMAGED, DISCARDED, NAKS, TIMEOUTS, RUN, BLOCKED = range(8)  # a report's lanes
TIMEOUT = timeout_cycles(LATENCY)


@pytest.fixture(scope="module")
def bench(tmp_path_factory: pytest.TempPathFactory) -> Bench:
    return Bench(tmp_path_factory.mktemp("links"), LINKS, ROUTES)


def run(bench: Bench, beats: dict[str, int], cycles: int, **settings: float) -> Any:
    """Check what holds on any wire, and ask for the counters in time for the answer."""
    counts = {f"{name}.beats": count for name, count in beats.items()}
    defaults = {"seed": 1, "latency": LATENCY, "patience": 100, "ask_at": cycles - 1500}
    outcome = bench.run(defaults | counts | settings | {"cycles": cycles})
    assert not any(outcome[sink.name]["wrong"] for route in ROUTES for sink in route.sinks)
    assert not any(outcome[wire.name]["refused"] for wire in LINKS.wires)
    return outcome


def assert_delivered(outcome: Any, beats: dict[str, int]) -> None:
    expected = {sink.name: beats.get(route.source.name, 0) for route in ROUTES for sink in route.sinks}
    assert {name: outcome[name]["beats"] for name in expected} == expected


def total(outcome: Any, lane: int) -> int:
    """Over the latest report of each end."""
    return sum({report[WIRE]: report[lane] for report in outcome["reports"]}.values())


def goodput(outcome: Any, sink: str) -> float:
    return outcome[sink]["beats"] / (outcome[sink]["last_cycle"] - outcome[sink]["first_cycle"])


def test_a_clean_link_is_nine_tenths_payload_each_way_and_then_quiet(bench: Bench) -> None:
    beats = {"bulk": 6000, "back": 6000}
    outcome = run(bench, beats, 10_000, ask_at=0)
    assert_delivered(outcome, beats)
    assert goodput(outcome, "bulk_at1") > 0.9
    assert goodput(outcome, "back_at0") > 0.9
    assert max(outcome[wire.name]["last_cycle"] for wire in LINKS.wires) < 7500


def test_channels_share_the_wire_fairly(bench: Bench) -> None:
    outcome = run(bench, {"bulk": 9999, "rival": 9999}, 4000)
    bulk, rival = outcome["bulk_at1"]["beats"], outcome["rival_at1"]["beats"]
    assert abs(bulk - rival) < 100 and bulk + rival > 3100


def test_the_plan_predicts_the_words_on_a_loaded_wire(bench: Bench) -> None:
    samples = 3000
    beats = {route.source.name: round(samples * route.beats_per_sample) for route in ROUTES}
    outcome = run(bench, beats, 7000)
    assert_delivered(outcome, beats)
    assert outcome["link0to1"]["words"] == pytest.approx(samples * LINKS.wires[0].words_per_sample, rel=0.05)


def test_a_lone_beat_takes_no_longer_than_planned(bench: Bench) -> None:
    outcome = run(bench, {"labels": 1}, 2000, **{"labels.from": 1500})
    assert LATENCY < outcome["labels_at1"]["last_cycle"] - 1500 <= cycles_per_hop(LATENCY)


def test_stalls_and_gaps_cause_no_faults(bench: Bench) -> None:
    gaps = {"pixels.gaps": 0.3, "mask.gaps": 0.5, "labels.gaps": 0.95}
    outcome = run(bench, MIXED, 11_000, wire_stalls=0.5, sink_stalls=0.3, **gaps)
    assert_delivered(outcome, MIXED)
    assert sorted(report[WIRE] for report in outcome["reports"]) == [0, 0, 1, 1, 2, 2, 3, 3]
    assert not any(any(report[ALARM:RUN]) for report in outcome["reports"])


def test_blocked_channels_hold_up_no_others_and_lose_nothing(bench: Bench) -> None:
    beats = MIXED | {"bulk": 2500, "sums": 800}
    blocked = {"bulk_at1.blocked_until": 6000, "sums_at0.blocked_until": 6000}
    outcome = run(bench, beats, 11_000, **blocked)
    assert_delivered(outcome, beats)
    for sink in ("rival_at1", "pixels_at2", "mask_at0", "labels_at1"):
        assert outcome[sink]["last_cycle"] < 6000


def test_naks_keep_a_faulty_link_useful(bench: Bench) -> None:
    beats = {"bulk": 10_000, "back": 10_000}
    outcome = run(bench, beats, 20_000, loss=0.01, damage=0.01)
    assert_delivered(outcome, beats)
    assert goodput(outcome, "bulk_at1") > 0.6
    assert total(outcome, DAMAGED) and total(outcome, DISCARDED)
    assert total(outcome, NAKS) > 5 * total(outcome, TIMEOUTS)


def test_every_fault_at_once(bench: Bench) -> None:
    faults = {"loss": 0.02, "damage": 0.02, "duplication": 0.03, "reordering": 0.03, "word_loss": 0.002}
    assert_delivered(run(bench, MIXED, 25_000, sink_stalls=0.1, **faults), MIXED)


def test_a_time_out_ends_an_outage(bench: Bench) -> None:
    outcome = run(bench, MIXED, 12_000, **{"link0to1.down": 1000, "link0to1.up": 4000})
    assert_delivered(outcome, MIXED)
    assert total(outcome, TIMEOUTS) and not total(outcome, ALARM)


@pytest.mark.parametrize("wire", ["link1to2", "link2to1"])
def test_the_host_hears_of_a_dead_link_unasked(bench: Bench, wire: str) -> None:
    outage = {f"{wire}.down": 1500, f"{wire}.up": 1e9}
    outcome = run(bench, MIXED, 2500 + 2 * TIMEOUT, patience=2, ask_at=0, **outage)
    assert [report[WIRE] for report in outcome["reports"] if report[ALARM]] in ([2], [2, 3])


# While the first call, the first data, and full frames on both links are on the wire.
@pytest.mark.parametrize("reset_at", [60, 300, 1511])
def test_no_word_outlives_a_reset(bench: Bench, reset_at: int) -> None:
    # The stump of an old frame spoils the frame after it, on each of the four wires in turn.
    cycles = reset_at + 5000 + 4 * TIMEOUT
    assert_delivered(run(bench, MIXED, cycles, reset_at=reset_at), MIXED)


def test_an_old_call_that_arrives_after_the_new_one_does_no_harm(bench: Bench) -> None:
    beats = {"bulk": 100, "back": 100}
    assert_delivered(run(bench, beats, 2000, reset_at=60, **{"link0to1.repeats_first_word_at": 120}), beats)


# Which wire's receiver each sender reaches. Then the end that raises the alarm, and the wire that it hears.
@pytest.mark.parametrize(
    ("plugs", "end", "heard"),
    [
        pytest.param((2, 3, 0, 1), 0, 3, id="board 0 to board 2, and board 1 to itself"),
        pytest.param((3, 2, 1, 0), 0, 2, id="board 1's ports swapped"),
        pytest.param((1, 0, 2, 3), 0, 0, id="a loopback plug"),
        pytest.param((0, 1, 3, 2), 2, 2, id="a loopback plug further on"),
    ],
)
def test_a_wrong_cable_is_named_and_carries_nothing(bench: Bench, plugs, end: int, heard: int) -> None:
    cabling = {f"{wire.name}.plugged_as": plug for wire, plug in zip(LINKS.wires, plugs, strict=True)}
    outcome = run(bench, {"pixels": 100}, 2000, ask_at=0, **cabling)
    assert [report[: ALARM + 1] for report in outcome["reports"] if report[ALARM]] == [
        [end, ALARM_STRANGER + heard]
    ]
    assert outcome["pixels_at2"]["beats"] == 0
    assert max(outcome[wire.name]["words"] for wire in LINKS.wires[end:]) <= 2


def test_the_monitors_know_which_channel_is_blocked(bench: Bench) -> None:
    demux = next(kernel for kernel in LINKS.kernels if kernel.name == "link0to1_demux")
    channel = [stream.name for stream in demux.outputs.values()].index("rival_flits_on_1")
    for until, bits in ((9999, 1 << channel), (1000, 0)):
        outcome = run(bench, {"bulk": 200, "rival": 200}, 3000, page=1, **{"rival_at1.blocked_until": until})
        assert {report[WIRE]: report[BLOCKED] for report in outcome["reports"]} == {0: 0, 1: bits, 2: 0, 3: 0}

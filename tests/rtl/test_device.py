"""Training on the RTL of a whole chain."""

import json
from contextlib import closing

import numpy as np
import pytest
from equality import Shadowed, growing_data
from rtl.designs import SMALL, edit, one_board, two_boards
from typer.testing import CliRunner

import gradchain
from gradchain import InputError, RunError, Wires
from gradchain.cli.commands import app
from gradchain.host.links import WireCounters
from gradchain.host.training.loop import Settings, train
from gradchain.sim.verilator.device import VerilatorDevice

DATA = growing_data(SMALL, 242)  # the last batch is short
CLEAN = WireCounters(0, 0, 0, 0)
DEAD = "^link0to1 is dead: boards 0 and 1 do not hear each other"


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return two_boards(tmp_path_factory.mktemp("design"))


def run(design, wires=None, *, steps=None, **options):
    """Holds every answer to the reference's. Returns the cycle of each result, and the links' counters."""
    manifest = design.manifest
    settings = Settings(batch_size=4, lag=manifest.lag, dense_lag=manifest.dense_lag, steps=steps)
    with closing(VerilatorDevice(design.path, manifest, wires, **options)) as device:
        shadowed = Shadowed(device, manifest)
        train(shadowed, manifest.network, manifest.precision, DATA, settings)
        sent = [(header.count, header.training) for header in shadowed.headers]
        assert [(arrival.samples, arrival.training) for arrival in device.arrivals] == sent
        return [arrival.cycle for arrival in device.arrivals], device.links.check()


@pytest.fixture(scope="module")
def clean_cycles(design):
    cycles, counters = run(design, steps=5)
    assert counters == {"link0to1": CLEAN, "link1to0": CLEAN}
    assert cycles == sorted(set(cycles))
    return cycles


def test_neither_the_host_nor_the_state_at_power_up_moves_a_cycle(design, clean_cycles):
    assert run(design, Wires(seed=7), steps=5)[0] == clean_cycles


def test_lost_and_damaged_frames_change_no_bit(design):
    _, counters = run(design, Wires(loss=0.01, damage=0.01))
    assert all(wire.damaged and wire.naks for wire in counters.values())


@pytest.mark.parametrize(("fault", "counter"), [("loss", "naks"), ("duplication", "discarded")])
def test_a_fault_is_counted_and_follows_the_seed(design, fault, counter):
    first, again, other = (run(design, Wires(**{fault: 0.1}, seed=seed), steps=2) for seed in (1, 1, 2))
    assert first == again != other
    assert all(getattr(wire, counter) and not wire.damaged for wire in first[1].values())


@pytest.mark.parametrize("wires", [Wires(latency=250), Wires(gbps=4)], ids=["latency", "rate"])
def test_slower_wires_take_longer(design, clean_cycles, wires):
    assert run(design, wires, steps=5)[0][-1] > 1.2 * clean_cycles[-1]


def test_a_short_outage_is_ridden_out(design, clean_cycles):
    cycles, counters = run(design, Wires(cut_at=clean_cycles[1], cut_for=5000), steps=5)
    assert cycles[:2] == clean_cycles[:2]
    assert cycles[2] > clean_cycles[1] + 5000
    assert any(wire.timeouts for wire in counters.values())


def test_a_link_that_never_opens_is_named(design):
    with pytest.raises(RunError, match=DEAD):
        run(design, Wires(cut_at=0, patience=2))


@pytest.mark.parametrize("wire", ["link0to1", "link1to0"])
def test_a_link_that_dies_while_the_host_waits_is_named(design, clean_cycles, wire):
    with pytest.raises(RunError, match=DEAD):
        run(design, Wires(cut_at=clean_cycles[1], cut_wire=wire, patience=2), steps=5)


def test_a_link_that_dies_with_only_the_far_board_talking_is_named(design, clean_cycles):
    """At some of these times the first board has nothing left to send, so the host must ask."""
    for early in (300, 250, 200, 150):
        with pytest.raises(RunError, match=DEAD):
            run(design, Wires(cut_at=clean_cycles[-1] - early, cut_wire="link1to0", patience=2), steps=5)


def test_a_chain_that_gives_no_answer_in_time_names_what_moves(design):
    with pytest.raises(
        RunError, match=r"^time-out at cycle .* for 5,000 cycles; still moving: .*link0to1_tx"
    ):
        run(design, Wires(cut_at=0), timeout_cycles=5000)


def test_a_deadlock_is_not_blamed_on_a_healthy_link(design, monkeypatch):
    submit = VerilatorDevice.submit
    monkeypatch.setattr(VerilatorDevice, "submit", lambda *given: submit(*given[:-1], given[-1][:0]))
    with pytest.raises(RunError, match=r"^deadlock at cycle [\d,]+: .*\blabels\w* empty"):
        run(design, steps=1)


def test_a_deadlock_in_edited_cpp_is_named(tmp_path):
    design = one_board(tmp_path)
    edit(tmp_path / "board0/02_relu/relu_forward_0.cpp", "WRITE(masks,", "if (value[0] < 0) WRITE(masks,")
    masks = next(k for k in design.manifest.kernels if k.name == "relu_forward_0").outputs["masks"]
    with pytest.raises(RunError, match=rf"^deadlock at cycle [\d,]+: .*\b{masks} empty"):
        gradchain.train(design, data=growing_data(design.manifest.network, 12), device="verilator")


def test_the_command_line_reports_errors_and_cycles(design, tmp_path):
    np.savez(tmp_path / "data.npz", **DATA)
    options = f"--data {tmp_path}/data.npz --out {tmp_path}/run --steps 2 --device verilator --json"
    done = CliRunner().invoke(app, f"train {design.path} {options} --wires damage=0.05,seed=3")
    saved = json.loads((tmp_path / "run/run.json").read_text())
    assert json.loads(done.stdout) == saved | {"device": "verilator"}
    counts = ", ".join(f"{name} {count}" for name, count in saved["links"]["link0to1"].items() if count)
    assert counts.startswith("damaged")
    assert f"link0to1 had errors, and recovered: {counts}.\n" in done.stderr
    training = [arrival["training"] for arrival in saved["arrivals"]]
    assert training[:4] == [True, True, False, False] and not any(training[4:])


@pytest.mark.parametrize(
    ("device", "wires", "message"),
    [
        ("emulator", "loss=0.1", "Only the device verilator simulates wires"),
        ("verilator", "loss=2", "cannot have loss=2: input should be less than or equal to 1"),
        ("verilator", "gbps=nan", "cannot have gbps=nan"),
        ("verilator", "los=0.1", "no such setting. Choose from: latency, gbps, loss"),
        ("verilator", "0.1", "Name each setting once, as in loss=0.01"),
        ("verilator", "cut_for=9", "outage has no start"),
        ("verilator", "cut_at=9,cut_wire=link1to2", "no wire link1to2. This design has link0to1, link1to0"),
    ],
)
def test_bad_wires_are_refused(design, device, wires, message):
    with pytest.raises(InputError, match=message):
        gradchain.train(design, data=DATA, device=device, wires=wires)

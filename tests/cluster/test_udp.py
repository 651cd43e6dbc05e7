"""Emulated boards on real sockets, in one process."""

import re
import shutil
from contextlib import closing

import pytest
from cluster.relay import Relay, bound
from rtl.designs import edit

import gradchain
from gradchain.devices import DeviceChoice
from gradchain.hwgen.support.errors import InputError, RunError

WORD = 64


def test_loss_and_reordering_change_no_bit(design, data, weights, tmp_path):
    with Relay(tmp_path, loss=0.02, reordering=0.02) as relay:
        run = gradchain.train(design, data=data, cluster=relay.file, out=tmp_path / "run")
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights
    assert relay.fates["lost"] and relay.fates["late"]
    assert sum(wire.naks for wire in run.links.values())
    assert not any(wire.damaged or wire.foreign or wire.malformed for wire in run.links.values())
    assert max(relay.sizes) == 1500 - 20 - 8
    assert not any(size % WORD for size in relay.sizes)


def test_foreign_and_malformed_datagrams_are_dropped_and_counted(design, data, weights, tmp_path):
    payload, trailer = bytes(WORD), b"\1" * WORD
    malformed = (
        b"",
        trailer[:-1],
        trailer + b"\1",
        payload,
        trailer * 2,
        payload * 23 + trailer,
        trailer * 140,
    )
    with Relay(tmp_path) as relay, bound() as stranger:

        def disturb(progress):
            if progress.step == 1:
                for datagram in (*malformed, payload + trailer):
                    relay.send(1, datagram)
                for _ in range(3):
                    stranger.sendto(trailer, relay.boards[2])

        run = gradchain.train(design, data=data, cluster=relay.file, out=tmp_path / "run", progress=disturb)
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights
    assert {name: (wire.foreign, wire.malformed, wire.damaged) for name, wire in run.links.items()} == {
        "link0to1": (0, len(malformed), 1),
        "link1to0": (0, 0, 0),
        "link1to2": (0, 0, 0),
        "link2to1": (3, 0, 0),
    }


@pytest.mark.parametrize(
    ("plugs", "found"), [((3, 2, 1, 0), "board 2's `previous`"), ((2, 3, 0, 1), "board 1's `next`")]
)
def test_wrong_cables_are_named_before_training(design, tmp_path, plugs, found):
    message = f"board 0's `next` port should lead to board 1's `previous` port, but leads to {found} port"
    with Relay(tmp_path, plugs=plugs) as relay, pytest.raises(RunError, match=message):
        DeviceChoice("emulator", cluster=relay.file).open(design, None)


def test_a_link_that_dies_is_named(design, data, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHAIN_TIMEOUT", "3")
    with Relay(tmp_path) as relay, pytest.raises(RunError, match=r"^link1to2 is dead"):
        gradchain.train(
            design, data=data, cluster=relay.file, progress=lambda _: relay.plugs.__setitem__(3, None)
        )


def test_a_time_out_names_the_board_and_the_stream(design, data, tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHAIN_TIMEOUT", "2")
    broken = shutil.copytree(design.path, tmp_path / "design")
    dispatch = next(kernel for kernel in design.manifest.kernels if kernel.name == "board2_dispatch")
    edit(broken / dispatch.file, "READ(commands, beat);", "for (;;) IDLE();")
    with Relay(tmp_path) as relay, pytest.raises(RunError) as failure:
        gradchain.train(broken, data=data, cluster=relay.file)
    assert re.match(r"time-out: .* 2 s\. Board 2 takes no more of board1_commands_s\b", str(failure.value))


def test_an_address_that_is_taken_is_refused_and_a_closed_chain_frees_its_own(design, tmp_path):
    with Relay(tmp_path) as relay:
        choice = DeviceChoice("emulator", cluster=relay.file)
        with closing(choice.open(design, None)), pytest.raises(InputError, match=r"^Board 0 cannot take 127"):
            choice.open(design, None)
        choice.open(design, None).close()

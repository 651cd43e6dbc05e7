"""`gradchain train` under mpiexec."""

import json
import re
import shutil
import signal
import sys
from pathlib import Path

import pytest
from cluster.launching import mpiexec
from cluster.relay import Relay
from command_line import command

import gradchain
from gradchain.hwgen.design.bitstreams import identity

# One rank sends itself a signal, once it has started its board.
SIGNALLED = """
import os, signal, sys, threading
from gradchain.cli import main
from gradchain.sim.emulator.network import EmulatedBoards

start = EmulatedBoards.__init__
def start_and_signal(*arguments, **options):
    start(*arguments, **options)
    signal.signal(signal.SIGUSR2, lambda *_: sys.exit(3))
    threading.Timer(0.3, os.kill, (os.getpid(), {number})).start()
if os.environ["PMI_RANK"] == "{rank}":
    EmulatedBoards.__init__ = start_and_signal
main()
"""


@pytest.fixture
def train(design, data, tmp_path):
    def launch(ranks, *options, program=("-m", "gradchain"), folder=design.path, **variables):
        arguments = ("train", folder, "--data", data, "--out", tmp_path / "run", "--json", *options)
        return mpiexec(ranks, *program, *arguments, **variables)

    return launch


def check_run(done, tmp_path, weights):
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "run/weights.safetensors").read_bytes() == weights
    return json.loads(done.stdout)


def test_three_ranks_give_the_bits_of_one_process(train, weights, tmp_path):
    assert len(check_run(train(3), tmp_path, weights)["links"]) == 4


def test_three_ranks_give_them_through_a_faulty_relay(train, weights, tmp_path):
    with Relay(tmp_path, loss=0.02, reordering=0.02) as relay:
        done = train(3, "--cluster", relay.file)
    assert sum(wire["naks"] for wire in check_run(done, tmp_path, weights)["links"].values())
    assert relay.fates["lost"] and relay.fates["late"]


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [2, 4])
def test_ranks_need_not_match_boards(train, weights, tmp_path, ranks):
    check_run(train(ranks, "--check-steps", 3), tmp_path, weights)


@pytest.mark.slow
def test_every_ranks_card_is_reset_before_any_link_is_set_up(train, design, weights, tmp_path):
    folder = shutil.copytree(design.path, tmp_path / "design")
    for board in design.manifest.boards:
        (folder / f"{board.name}.bit").write_text(board.name)
        (folder / f"{board.name}.bit.identity").write_text(identity(folder, design.manifest, board))
    program = (Path(__file__).with_name("stand_in_cards.py"),)
    check_run(train(3, "--device", "intel", program=program, folder=folder), tmp_path, weights)
    calls = (folder / "calls").read_text().splitlines()
    kinds = ("reset", "connect", "start", "halt")
    assert sorted(calls) == sorted(f"{kind} {n} {n}" for kind in kinds for n in range(3))
    assert all(call.startswith("reset") for call in calls[:3])


@pytest.mark.slow
def test_a_refusal_is_printed_once(train):
    done = train(2, "--lr", "-1")
    assert (done.returncode, done.stdout, done.stderr.count("gradchain: ")) == (2, "", 1)


@pytest.mark.slow
def test_another_ranks_refusal_reaches_the_first(train, tmp_path):
    with Relay(tmp_path) as relay:
        taken = relay.sockets[3].getsockname()[1]
        relay.file.write_text(relay.file.read_text().replace(f':{relay.boards[3][1]}"', f':{taken}"'))
        done = train(3, "--cluster", relay.file)
    assert (done.returncode, done.stderr.count("gradchain: ")) == (2, 1)
    assert re.search(rf"Rank 2 on \S+: Board 2 cannot take 127.0.0.1:{taken}", done.stderr)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rank", "number", "message"),
    [
        (1, signal.SIGTERM, r"(?s)Rank 1 on \S+ got SIGTERM.*Stopped after step .* with --resume"),
        (1, signal.SIGUSR2, r"Rank 1 on \S+ has ended, so rank 0 stops too"),
        (1, signal.SIGSTOP, r"Rank 1 on \S+ has stopped answering, so rank 0 stops too"),
        (0, signal.SIGSTOP, r"Rank 0 on \S+ has stopped answering, so rank 1 stops too"),
        (1, signal.SIGKILL, r"(?i)killed"),  # the launcher ends the job at once, and says so itself
    ],
)
def test_when_a_rank_dies_the_others_stop(train, rank, number, message):
    program = ("-c", SIGNALLED.format(rank=rank, number=int(number)))
    done = train(2, "--epochs", 100_000, "--lr", 1e-4, program=program, GRADCHAIN_TIMEOUT="6")
    assert done.returncode != 0
    assert re.search(message, done.stderr + done.stdout)
    assert "Traceback" not in done.stderr


def test_without_a_launcher_mpi_is_not_loaded(design, data):
    gradchain.train(design, data=data, steps=1)
    assert "mpi4py" not in sys.modules


@pytest.mark.slow
def test_a_launcher_that_mpi_cannot_join_is_refused(design, data, tmp_path):
    """Otherwise every process would train by itself, into the same folder."""
    done = command(
        "train", design.path, "--data", data, "--out", tmp_path / "run", status=2, SLURM_STEP_NUM_TASKS="2"
    )
    assert "The launcher started 2 processes, but" in done.stderr
    assert not (tmp_path / "run").exists()

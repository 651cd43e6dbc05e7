"""Two commands with one folder neither overwrite nor mix."""

import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from files.disk import OTHER, SMALL, contents

import gradchain
from gradchain import InputError, designing
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.files import whole_file


@pytest.fixture(scope="module")
def design(tmp_path_factory):
    return gradchain.generate(SMALL, out=tmp_path_factory.mktemp("design"))


def train(design, out, **options):
    return gradchain.train(design, data="digits", device="reference", out=out, **{"steps": 2} | options)


def once(action):
    calls = count()
    return lambda *_: next(calls) or action()


@pytest.mark.parametrize("resume", [False, True])
@pytest.mark.parametrize("second", ["train", "generate"])
def test_a_run_spares_what_came_to_its_new_folder_while_it_read_its_data(design, tmp_path, second, resume):
    out, written = tmp_path / "out", {}

    def finish_first():
        train(design, out, steps=3) if second == "train" else gradchain.generate(OTHER, out=out)
        written.update(contents(out))

    with pytest.raises(InputError, match="already holds"):
        train(design, out, resume=resume, read_progress=once(finish_first))
    assert written and contents(out) == written


@pytest.mark.parametrize("moment", ["read_progress", "progress"])
def test_every_command_keeps_out_of_a_running_runs_folder(design, tmp_path, moment):
    def intrude():
        for command in (
            lambda: train(design, tmp_path, resume=True),
            lambda: gradchain.generate(OTHER, out=tmp_path),
            lambda: gradchain.verify(design, out=tmp_path, only="loss_round"),
        ):
            with pytest.raises(InputError, match=r"Another run is using|metrics\.jsonl, which gradchain did"):
                command()
        refused.append(True)

    refused = []
    train(design, tmp_path, **{moment: once(intrude)})
    assert refused
    assert {*contents(tmp_path)} == {
        "checkpoint.safetensors",
        "metrics.jsonl",
        "run.json",
        "weights.safetensors",
    }


@pytest.mark.parametrize("earlier", [False, True])
def test_generate_spares_a_design_that_came_while_it_planned(tmp_path, monkeypatch, earlier):
    def after_another(*arguments):
        monkeypatch.undo()
        gradchain.generate(OTHER, out=tmp_path)
        written.update(contents(tmp_path))
        designing.write_design(*arguments)

    written = {}
    if earlier:
        gradchain.generate(SMALL, lag=1, out=tmp_path)
    monkeypatch.setattr(designing, "write_design", after_another)
    with pytest.raises(InputError, match="Another command has written a design"):
        gradchain.generate(SMALL, out=tmp_path)
    assert written and contents(tmp_path) == written


def test_a_run_is_not_saved_where_another_is_starting(design, tmp_path):
    run = train(design, None)
    with pytest.raises(InputError, match="Another run is using"):
        train(design, tmp_path, read_progress=lambda *_: run.save(tmp_path))
    assert not contents(tmp_path)


def test_a_design_is_not_changed_while_it_is_verified(tmp_path):
    def intrude(*_):
        for command in (
            lambda: gradchain.generate(OTHER, out=tmp_path),
            lambda: gradchain.lower(tmp_path),
            lambda: gradchain.verify(tmp_path, only="loss_round"),
        ):
            with pytest.raises(InputError, match="Another verify is using"):
                command()
        raise ZeroDivisionError

    design = gradchain.generate(SMALL, out=tmp_path)
    with pytest.raises(ZeroDivisionError):
        gradchain.verify(design, only="loss_round", progress=intrude)
    assert gradchain.generate(OTHER, out=tmp_path).manifest.network == OTHER


def test_a_design_never_gets_the_report_of_the_one_that_it_replaced(tmp_path):
    design = gradchain.generate(SMALL, out=tmp_path)
    with pytest.raises(InputError, match="changed the design"):
        gradchain.report(design, sweep=False, progress=once(lambda: gradchain.generate(OTHER, out=tmp_path)))
    assert not (tmp_path / "report.html").exists()


def test_a_run_never_has_the_manifest_of_one_design_and_the_kernels_of_the_next(tmp_path):
    design = gradchain.generate(SMALL, out=tmp_path / "design")
    replace = once(lambda: gradchain.generate(SMALL, lag=1, out=design.path))
    with pytest.raises(InputError, match="changed the design"):
        gradchain.train(design, data="digits", steps=1, out=tmp_path / "run", read_progress=replace)
    assert not (tmp_path / "run").exists()


def test_vectors_that_several_boards_ask_for_at_once_are_one_set(tmp_path):
    design = gradchain.generate(SMALL, out=tmp_path)
    alone = [contents(gradchain.vectors(design, seed=seed)) for seed in range(2)]
    with ThreadPoolExecutor(4) as pool:
        (folder,) = set(pool.map(lambda seed: gradchain.vectors(design, seed=seed % 2), range(4)))
    assert alone[0] != alone[1] and contents(folder) in alone


@pytest.mark.parametrize("wait", [False, True])
def test_a_claim_has_one_holder_however_many_come_and_go(tmp_path, wait):
    inside, company = [], []

    def visit(_):
        with suppress(InputError), claim(tmp_path, "test", wait=wait):
            inside.append(None)
            time.sleep(0)
            company.append(len(inside))
            inside.pop()

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(visit, range(400)))
    assert set(company) == {1} and (len(company) == 400 or not wait)
    assert not contents(tmp_path)


KILLED = """
import os, pathlib, signal, sys
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.files import whole_file
out = pathlib.Path(sys.argv[1])
with claim(out, "run"), whole_file(out / "checkpoint.safetensors") as file:
    file.write(b"cut short")
    if not os.fork():
        os.kill(os.getppid(), signal.SIGKILL)
        sys.stdin.read()
        os._exit(0)
    signal.pause()
"""


@pytest.mark.parametrize("second", ["train", "generate"])
def test_a_killed_command_and_its_living_worker_are_in_nobodys_way(design, tmp_path, second):
    with subprocess.Popen([sys.executable, "-c", KILLED, tmp_path], stdin=subprocess.PIPE) as killed:
        assert killed.wait() == -signal.SIGKILL
        left = set(os.listdir(tmp_path))
        train(design, tmp_path) if second == "train" else gradchain.generate(OTHER, out=tmp_path)
    assert len(left) == 2 and not left & set(os.listdir(tmp_path))


def test_a_claim_spares_a_file_that_another_command_is_writing(tmp_path):
    with whole_file(tmp_path / "report.html") as file, claim(tmp_path, "run"):
        file.write(b"page")
    assert contents(tmp_path) == {"report.html": b"page"}

"""Every output is whole or absent, on a full disk and after a kill."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest
from command_line import command
from files.disk import OTHER, SMALL, contents, room_for

import gradchain
from gradchain import InputError, RunError
from gradchain.hwgen.design.folder import write_design
from gradchain.hwgen.support.files import write_together, write_whole
from gradchain.sim.verify.results import Result, Verification


def test_writers_of_one_file_do_not_mix(tmp_path):
    texts = [bytes([number]) * 100_000 * number for number in range(1, 9)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda text: write_whole(tmp_path / "any", text), texts))
        jobs = {pool.submit(write_whole, tmp_path / "new", text, new=True): text for text in texts}
    assert sum(isinstance(job.exception(), FileExistsError) for job in jobs) == 7
    found = contents(tmp_path)
    assert found.pop("any") in texts
    assert found == {"new": next(text for job, text in jobs.items() if not job.exception())}


@pytest.mark.parametrize("large", "abc")
def test_files_that_belong_together_change_together(tmp_path, large):
    write_together(tmp_path, old := dict.fromkeys("abc", b"old"))
    with room_for(10), pytest.raises(OSError, match="too large"):
        write_together(tmp_path, dict.fromkeys("abc", b"new") | {large: bytes(11)})
    assert contents(tmp_path) == old


@pytest.mark.parametrize(
    "write",
    [
        gradchain.lower,
        gradchain.vectors,
        lambda design: gradchain.report(design, simulate=False, sweep=False),
        lambda design: gradchain.generate(OTHER, out=design.path / "new" / "folder"),
        lambda design: Verification(
            0, (Result("a", "b", 1, ("c" * 999,)),), design.path / "j.xml"
        ).write_junit(),
    ],
    ids=["lower", "vectors", "report", "generate", "verify"],
)
def test_a_full_disk_leaves_nothing_behind(tmp_path, write):
    design = gradchain.generate(SMALL, out=tmp_path)
    before = contents(tmp_path)
    with room_for(900), pytest.raises((InputError, RunError), match=r"Cannot write .*too large"):
        write(design)
    assert contents(tmp_path) == before


def test_a_full_disk_leaves_whole_lines_of_metrics(tmp_path):
    design = gradchain.generate(SMALL, out=tmp_path / "design")
    with room_for(1000), pytest.raises(RunError, match="Cannot write to"):
        gradchain.train(design, data="digits", device="reference", out=tmp_path / "run")
    assert [json.loads(line) for line in (tmp_path / "run/metrics.jsonl").read_text().splitlines()]


def test_a_full_disk_leaves_no_part_of_a_saved_run_or_of_predictions(tmp_path):
    design, inputs = gradchain.generate(SMALL, out=tmp_path / "design"), tmp_path / "inputs.npy"
    run = gradchain.train(design, data="digits", device="reference", steps=1, out=tmp_path / "run")
    np.save(inputs, np.ones((200, 1, 8, 8), np.float32))
    before = contents(tmp_path)
    with room_for(900):
        with pytest.raises(RunError, match="Cannot write to"):
            run.save(tmp_path / "saved")
        done = command(
            "predict", run.folder, inputs, "--device=reference", "--out", tmp_path / "a.csv", status=2
        )
    assert "a.csv (File too large)" in done.stderr and contents(tmp_path) == before


def test_wherever_a_new_design_is_stopped_the_folder_is_a_whole_design_or_none(tmp_path, monkeypatch):
    old, new = (contents(gradchain.generate(it, out=tmp_path / it.name).path) for it in (SMALL, OTHER))
    files = {name: content for name, content in new.items() if content is not False}
    out, moments = shutil.copytree(tmp_path / SMALL.name, tmp_path / "out"), count()

    def then_copied(change):
        """A copy holds what a kill at that moment would leave."""

        def changed(*arguments, **options):
            change(*arguments, **options)
            shutil.copytree(out, tmp_path / f"killed{next(moments)}", copy_function=os.link)

        return changed

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, then_copied(getattr(os, name)))
        write_design(files, out)
    killed = list(tmp_path.glob("killed*"))
    assert len(killed) > len(files)
    for folder in killed:
        seen = {name: content for name, content in contents(folder).items() if not name.startswith(".")}
        assert "manifest.json" not in seen or seen in (old, new)
        write_design(files, folder)
        assert contents(folder) == new

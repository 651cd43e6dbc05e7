"""Designs are generated again, from any format, and nothing of the user's is lost."""

import json
import shlex
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from pathlib import Path
from zipfile import ZipFile

import pytest
import torch

import gradchain
from gradchain import cli
from gradchain.hwgen.design import migration

OPTIONS = {"boards": 2, "max_dsp": 64, "lag": 3, "dense_lag": 5, "clock_mhz": 211.5, "on_chip": True}
OPTIONS |= {"board": "u55c", "replicas": 2, "network_gbps": 25, "batch_size": 12, "precision": "int8"}
KERNEL = "board0/01_linear/linear_forward_0.cpp"
GONE = "board0/old/gone.cpp"
OWN_TEMPLATES = Path(__file__).parents[2] / "examples/own_kernel"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def age(folder):
    """Gives it format 1, other sources, and records that today's manifest cannot read."""
    fields = json.loads((folder / "manifest.json").read_text()) | {"format": 1, "kernels": 7, "summary": {}}
    del fields["seal"], fields["templates"]
    for name in (KERNEL, GONE):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("// as it was")
        fields["files"][name] = sha256(b"// as it was").hexdigest()
    fields["seal"] = sha256(json.dumps(fields, separators=(",", ":")).encode()).hexdigest()
    (folder / "manifest.json").write_text(json.dumps(fields))


@pytest.fixture(scope="module")
def today(tmp_path_factory):
    return gradchain.generate(
        torch.nn.Linear(4, 3), input_shape=4, out=tmp_path_factory.mktemp("d"), **OPTIONS
    )


@pytest.fixture
def old(today, tmp_path):
    age(folder := shutil.copytree(today.path, tmp_path / "my design"))
    return folder


def assert_is_todays(folder, today):
    found, wanted = contents(folder), contents(today.path)
    del wanted["manifest.json"]
    assert KERNEL in wanted and wanted.items() <= found.items() and not (folder / GONE).parent.exists()
    ours, theirs = gradchain.Design.open(folder).manifest, today.manifest
    assert ours.request == theirs.request | {"precision_reason": "the earlier design had it"}


def test_an_old_design_is_generated_again_in_its_place(old, today, caplog):
    (old / "notes.txt").write_text("mine")
    before = contents(old)
    with ThreadPoolExecutor() as pool:
        assert len({design.manifest.seal for design in pool.map(gradchain.Design.open, [old] * 3)}) == 1
    assert_is_todays(old, today)
    with ZipFile(old / "format1.zip") as archive:
        assert before.items() <= (contents(old) | {n: archive.read(n) for n in archive.namelist()}).items()
    (notice,) = caplog.messages
    assert "format1.zip" in notice and "--templates" in notice and ".cpp" not in notice


def test_an_interrupted_migration_starts_again(old, today, monkeypatch):
    def fail(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(gradchain.InputError, match="No space left"):
        patch.setattr(migration, "write_whole", fail)
        gradchain.Design.open(old)
    gradchain.Design.open(old)
    assert_is_todays(old, today)
    with ZipFile(old / "format1.zip") as archive:
        assert archive.read(KERNEL) == b"// as it was"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (KERNEL, "linear_forward_0.cpp has been edited"),
        ("board0/board0.xclbin", "board0.xclbin was built"),
        ("format1.zip", "format1.zip is in the way"),
    ],
)
def test_the_refusal_has_a_command_that_works(name, cause, old, today, monkeypatch):
    (old / name).write_text("mine")
    before = contents(old)
    with pytest.raises(gradchain.InputError, match=cause) as refusal:
        gradchain.Design.open(old)
    command = shlex.split(str(refusal.value).split("`")[1])
    monkeypatch.chdir(old.parent)
    monkeypatch.setattr(sys, "argv", command)
    with pytest.raises(SystemExit, match="0"):
        cli.main()
    assert_is_todays(Path(command[-1]), today)
    assert contents(old) == before


def test_an_edited_manifest_or_changed_weights_are_noticed(old):
    path = old / "manifest.json"
    path.write_text(path.read_text().replace('"lag": 3', '"lag": 2'))
    with pytest.raises(gradchain.InputError, match=r"manifest\.json has been edited"):
        gradchain.Design.open(old)
    (old / "starting_weights.safetensors").unlink()
    with pytest.raises(gradchain.InputError, match=r"starting_weights\.safetensors is missing"):
        gradchain.generate(old, out=old.parent / "new")


def test_an_old_design_is_replaced_like_any_other(old, today):
    (old / KERNEL).write_text("mine")
    with pytest.raises(gradchain.InputError, match="has been edited"):
        gradchain.generate(today, out=old)
    (old / KERNEL).write_text("// as it was")
    assert contents(gradchain.generate(today, out=old).path) == contents(today.path)


def test_a_design_stands_for_its_model_and_options(today, tmp_path):
    assert contents(gradchain.generate(today, out=tmp_path).path) == contents(today.path)
    changed = gradchain.generate(today, out=tmp_path, boards=1, batch_size=64).manifest
    assert (len(changed.summary.boards), changed.lag, changed.summary.clock_mhz) == (1, 32, 211.5)
    with pytest.raises(gradchain.InputError, match="design's precision is int8"):
        gradchain.plan(today, precision="int16")


def test_a_board_that_relief_added_is_not_added_twice(tmp_path):
    design = gradchain.generate("tiny", boards=2, max_dsp=100, board_dsp={1: 90}, on_chip=True, out=tmp_path)
    assert len(design.summary.boards) == 3
    assert gradchain.plan(design) == design.summary


def test_templates_are_not_dropped(tmp_path):
    own = gradchain.generate("tiny", templates=OWN_TEMPLATES, out=tmp_path / "own")
    with pytest.raises(gradchain.InputError, match=r"your own kernels/relu\.cpp\.j2.*--templates"):
        gradchain.generate(own, out=tmp_path / "new")
    again = gradchain.generate(own, templates=OWN_TEMPLATES, out=tmp_path / "new")
    assert again.manifest.files == own.manifest.files


def test_a_newer_format_is_left_alone(old):
    path = old / "manifest.json"
    path.write_text(path.read_text().replace('"format": 1', '"format": 99'))
    for call in (gradchain.Design.open, gradchain.plan):
        with pytest.raises(gradchain.InputError, match="upgrade gradchain"):
            call(old)

import os
import resource
import subprocess
import sys

import numpy as np
import pytest
from networks import random_network

import gradchain
from gradchain.hwgen.boards import load_board
from gradchain.hwgen.graph import Conv, Dense, Dropout, Flatten, Network, ReLU
from gradchain.hwgen.lower import lower


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_generation_is_reproducible(tmp_path):
    for name in ("1", "2"):
        command = [sys.executable, "-m", "gradchain", "generate", "lenet5", "--boards", "3", "--out", name]
        subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": name}, check=True)
    assert (tmp_path / "1/board0/01_conv1/conv1_forward_0.cpp").exists()
    assert contents(tmp_path / "1") == contents(tmp_path / "2")


@pytest.mark.parametrize("seed", range(5))
def test_every_kernel_follows_the_step_rules(seed, tmp_path):
    network = random_network(np.random.default_rng(100 + seed))
    design = gradchain.generate(network, boards=2, precision=("int8", "int16")[seed % 2], out=tmp_path)
    for kernel in design.manifest.kernels:
        module = lower(tmp_path / kernel.file, [tmp_path / "include"])
        assert {port.name for port in module.ports} == {*kernel.inputs, *kernel.outputs}


def test_an_untouched_design_is_replaced_whole(tmp_path):
    gradchain.generate("tiny", boards=3, out=tmp_path / "again")
    gradchain.generate("tiny", out=tmp_path / "again")
    gradchain.generate("tiny", out=tmp_path / "fresh")
    assert contents(tmp_path / "again") == contents(tmp_path / "fresh")
    assert not (tmp_path / "again/board2").exists()


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("board0/01_conv1/conv1_forward_0.cpp", "conv1_forward_0.cpp has been edited"),
        ("board0/notes.txt", "holds board0/notes.txt, which gradchain did not generate"),
        ("manifest.json", "which gradchain did not generate"),
    ],
)
def test_nobodys_work_is_overwritten(path, message, tmp_path):
    gradchain.generate("tiny", out=tmp_path)
    with (tmp_path / path).open("a") as file:
        file.write("// mine\n")
    before = contents(tmp_path)
    with pytest.raises(gradchain.InputError, match=message):
        gradchain.generate("lenet5", out=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("lowered", [False, True])
def test_an_edited_manifest_is_not_overwritten(lowered, tmp_path):
    network = Network("small", (2, 1, 1), (Dropout("drop", 0), Dense("fc", 2)))
    path = gradchain.generate(network, out=tmp_path, target="verilog").path / "manifest.json"
    gradchain.generate(network, out=tmp_path)
    path.write_text(path.read_text().replace('"lag": 16', '"lag": 8'))
    if lowered:
        gradchain.lower(tmp_path)
    with pytest.raises(gradchain.InputError, match=r"manifest\.json has been edited"):
        gradchain.generate(network, out=tmp_path)


def test_a_full_disk_leaves_the_earlier_design_whole(tmp_path):
    gradchain.generate("tiny", out=tmp_path)
    before = contents(tmp_path)
    done = subprocess.run(
        [sys.executable, "-m", "gradchain", "generate", "lenet5", "--out", tmp_path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)),
        capture_output=True,
        text=True,
    )
    assert (done.returncode, f"Cannot write to {tmp_path}" in done.stderr) == (2, True)
    assert contents(tmp_path) == before


def test_what_a_killed_write_left_is_cleared(tmp_path):
    (left := tmp_path / ".gradchain-partial/board0").mkdir(parents=True)
    (left / "conv1_forward_0.cpp").write_text("// cut sho")
    gradchain.generate("tiny", out=tmp_path)
    assert not left.parent.exists()


def test_a_folder_that_cannot_be_read_is_refused(tmp_path):
    with pytest.raises(gradchain.InputError, match="Cannot read"):
        gradchain.generate("tiny", out=tmp_path / ("x" * 300))


def test_a_refused_plan_leaves_no_files(tmp_path):
    with pytest.raises(gradchain.InputError):
        gradchain.generate("lenet5", max_dsp=20, out=tmp_path / "design")
    assert not list(tmp_path.iterdir())


def test_layer_names_stay_out_of_paths_and_code(tmp_path):
    names = ['../up"\n#error', "loss", "A.b", "a_b", "0"]
    layers = (Conv(names[0], 2, 1), ReLU(names[1]), Flatten("f"), *(Dense(name, 2) for name in names[2:]))
    design = gradchain.generate(Network("*/ #error", (1, 2, 2), layers), out=tmp_path / "design")
    kernels = [kernel.name for kernel in design.manifest.kernels]
    assert len(set(kernels)) == len(kernels)
    assert all(name.isidentifier() for name in kernels)
    assert [path.name for path in tmp_path.iterdir()] == ["design"]
    assert not any("#error" in (design.path / file).read_text() for file in design.manifest.files)


def test_a_board_file_as_windows_saves_it(tmp_path):
    board = load_board("vc709").model_copy(update={"name": "mine", "dsp": 500})
    text = "".join(f"{key} = {value!r}\r\n" for key, value in board.model_dump(exclude_none=True).items())
    (tmp_path / "mine.toml").write_bytes(text.encode("utf-8-sig"))
    assert gradchain.plan("tiny", board=tmp_path / "mine.toml").budget.dsp == 400
    (tmp_path / "mine.toml").write_text(text.replace("lut", "luts"))
    with pytest.raises(gradchain.InputError, match=r"lut: Field required; luts: Extra inputs"):
        gradchain.plan("tiny", board=tmp_path / "mine.toml")


def test_what_a_vendor_built_outlives_its_design(tmp_path):
    built = ["board1/board1.xclbin", "board1/board1.xclbin.identity", "board1/build/a/hw/x.xo", "build/setup"]
    built += ["board0/board0.aocx", "board0/board0/reports/report.html", "slurm-7_1.out"]
    gradchain.generate("tiny", boards=2, out=tmp_path)
    for name in built:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    gradchain.generate("tiny", out=tmp_path)
    assert [(tmp_path / name).read_text() for name in built] == built
    assert {path.name.split(".")[0] for path in (tmp_path / "board1").iterdir()} == {"board1", "build"}

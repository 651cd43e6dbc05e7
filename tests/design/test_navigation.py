"""A reader finds each kernel in its layer's folder, and under its layer's heading."""

import re
from dataclasses import replace
from pathlib import PurePosixPath

import pytest
from assorted import EVERY_LAYER, with_hostile_names

import gradchain
from gradchain.hwgen.graph import Dense, Network
from gradchain.hwgen.kernels.routing import Copy
from gradchain.hwgen.plan.circuit import Circuit, signal


def listed(text, start):
    """Returns the folder and the heading's first word above each kernel that a top level starts."""
    parts = re.split(r"// ---- (\w+)/: (\w+)", text)[1:]
    sections = zip(parts[::3], parts[1::3], parts[2::3], strict=True)
    return {name: (folder, way) for folder, way, body in sections for name in re.findall(start, body)}


@pytest.mark.parametrize(
    ("board", "top", "start"),
    [
        ("vc709", "board0/board0.cpp", r"TASK\((\w+)"),
        ("vc709", "board0/units/board0_die0.cpp", r"TASK\((\w+)"),
        ("520n", "board0/board0.cl", r'#include "\w+/(\w+)\.cl"'),
    ],
)
def test_a_top_level_follows_the_network(board, top, start, tmp_path):
    manifest = gradchain.generate("tiny", board=board, boards=2, max_dsp=64, out=tmp_path).manifest
    found = listed((tmp_path / top).read_text(), start)
    files = {kernel.file for kernel in manifest.kernels if kernel.board == 0}
    assert {f"board0/{folder}/{name}.cpp" for name, (folder, _) in found.items()} == files
    order = list(dict.fromkeys(found.values()))
    assert order[:3] == [("01_conv1", "forward"), ("01_conv1", "back"), ("03_pool1", "forward")]
    assert [folder for folder, _ in order[-2:]] == ["links", "control"]
    assert (found["conv1_forward_0_round"], found["conv1_update_0"]) == tuple(order[:2])
    assert not any(re.search(r"_on\d|_s_", kernel.name) for kernel in manifest.kernels)
    assert not any(re.search(r"_on\d", stream.name) for stream in manifest.streams)


def test_both_ways_through_a_layer_are_told_apart(tmp_path):
    manifest = gradchain.generate(EVERY_LAYER, precision="int8", out=tmp_path).manifest
    for kernel in manifest.kernels:
        assert (kernel.layer is None) == (kernel.part in ("links", "control"))
        if re.search("_(backward|errors|drift|gradient|update|returned)", kernel.name):
            assert kernel.part in ("backward", "loss"), kernel.name
        elif re.search("_(forward|moments|outputs)", kernel.name):
            assert kernel.part == "forward", kernel.name


_TAKEN = ("build", "units", "links", "control", "aux", "AUX", "x" * 300)
NAMED_LIKE_FOLDERS = Network("folders", (4, 1, 1), tuple(Dense(name, 2) for name in _TAKEN))


@pytest.mark.parametrize("network", [with_hostile_names(EVERY_LAYER), NAMED_LIKE_FOLDERS])
def test_each_layer_has_a_safe_folder_of_its_own(network, tmp_path):
    manifest = gradchain.generate(network, precision="int8", out=tmp_path).manifest
    own = [kernel for kernel in manifest.kernels if kernel.part in ("forward", "backward")]
    pairs = {(kernel.layer, PurePosixPath(kernel.file).parent.name) for kernel in own}
    assert len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))
    assert all(re.fullmatch(r"\d\d_[a-z0-9]{1,40}", folder) for _, folder in pairs)


def test_two_kernels_cannot_write_one_name():
    circuit, source = Circuit(), signal("source", "int8_t", 1, None)
    copy = Copy(source, {"out": replace(source, name="taken")})
    circuit.add("first", copy)
    with pytest.raises(ValueError, match="second writes taken"):
        circuit.add("second", copy)


def test_the_top_level_says_which_kernels_are_a_links(tmp_path):
    manifest = gradchain.generate("tiny", boards=2, max_dsp=64, out=tmp_path).manifest
    tops = "".join((tmp_path / board.file).read_text() for board in manifest.boards)
    links = {kernel.name for kernel in manifest.kernels if kernel.is_link}
    assert links and set(re.findall(r"LINK_TASK\((\w+)", tops)) == links

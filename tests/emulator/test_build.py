"""The cache, and what a user is told when a build cannot work."""

import os
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from emulator.designs import UNIT, exchange, write_design

import gradchain
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.sim import build_cache
from gradchain.sim.compiler import find_compiler
from gradchain.sim.emulator import open_emulator
from gradchain.sim.emulator.build import _DesignBuild, build
from gradchain.sim.emulator.sources import Sources


def files_built(design, manifest, **options):
    calls = []
    build(design, manifest, progress=lambda *call: calls.append(call), **options)
    total = len(calls[1:])
    assert calls == [(done, total) for done in range(total + 1) if total]
    return total


def test_only_what_changed_on_disk_is_built_again(tmp_path):
    def write(folder, offset):
        step = "READ(in, beat); beat[0] += OFFSET; WRITE(out, beat);"
        manifest = write_design(folder, step, constants='#include "outer.h"')
        (folder / "kernels/outer.h").write_text('#include "offset.h"\n')
        (folder / "include/offset.h").write_text(f"const int OFFSET = {offset};  // {time.time_ns()}\n")
        return manifest

    design = tmp_path / "design"
    manifest = write(design, 1)
    assert files_built(design, manifest) >= 2
    assert files_built(design.rename(tmp_path / "moved"), manifest) == 0
    write(design, 2)
    assert files_built(design, manifest) == 2  # the unit, and the library
    with open_emulator(design, manifest) as streams:
        assert exchange(streams, [[5, 0]]).tolist() == [[7, 0]]


def test_a_kernel_is_built_once_whatever_its_name_and_fails_under_its_own(tmp_path):
    step = f"READ(in, beat); small = beat[0] % {time.time_ns() % 10**9 + 99}; WRITE(out, beat);"
    manifest = write_design(tmp_path, step, state="INT(5) small = 0;")
    # As in a generated design, the board's prototypes are in a header.
    prototypes, start, rest = (tmp_path / "board1.cpp").read_text().partition("void board1")
    (tmp_path / "board1.h").write_text(prototypes)
    (tmp_path / "board1.cpp").write_text(f'#include "board1.h"\n{start}{rest}')
    build(tmp_path, manifest, exact=True)
    for file, renamed in ((UNIT, "kernels/other.cpp"), ("board1.cpp",) * 2, ("board1.h",) * 2):
        (tmp_path / renamed).write_text((tmp_path / file).read_text().replace("unit", "other"))
    other = manifest.kernels[0].model_copy(update={"name": "other", "file": "kernels/other.cpp"})
    manifest = manifest.model_copy(update={"kernels": (other, manifest.kernels[1])})
    assert files_built(tmp_path, manifest, exact=True) <= 3  # its board, the table of files and the library
    with (
        open_emulator(tmp_path, manifest, exact=True) as streams,
        pytest.raises(RunError, match=r"^other: kernels/other\.cpp:7: 16 is outside"),
    ):
        exchange(streams, [[16, 0]])


def test_generated_kernels_are_all_shared_unless_a_prototype_differs(tmp_path):
    manifest = gradchain.generate("tiny", boards=2, max_dsp=64, out=tmp_path).manifest

    def unshared():
        sources = Sources(tmp_path, manifest, exact=False)
        planned = _DesignBuild(find_compiler(), build_cache.BuildCache(), sources, manifest, bundling=True)
        return {kernel.name for kernel in manifest.kernels} - planned._shared.keys()

    assert not unshared()
    header = tmp_path / "board0/prototypes.h"
    header.write_text(header.read_text().replace("void conv1_forward_0(", "void conv1_forward_0(int more,"))
    assert unshared() == {"conv1_forward_0"}


def test_files_that_a_windows_editor_saved_build_as_before(tmp_path):
    manifest = write_design(tmp_path)
    built = build(tmp_path, manifest)
    for source in (*tmp_path.rglob("*.cpp"), *tmp_path.rglob("*.h")):
        source.write_text(source.read_text(), "utf-8-sig", newline="\r\n")
    assert build(tmp_path, manifest) == built


def test_builds_of_one_design_can_overlap(tmp_path):
    manifest = write_design(tmp_path)
    build(tmp_path, manifest)
    write_design(tmp_path, constants=f"// {time.time_ns()}")

    def run(value):
        with open_emulator(tmp_path, manifest) as streams:
            return exchange(streams, [[value, 0]])[0, 0]

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(run, range(3))) == [0, 1, 2]


def test_the_cache_drops_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHAIN_CACHE", str(tmp_path))
    monkeypatch.setattr(build_cache, "MOST_BYTES", 350_000)
    cache = build_cache.BuildCache()

    def add(name):
        with cache.workspace() as folder:
            (folder / name).write_bytes(bytes(100_000))
            cache.add(folder / name)

    names = ["building-killed", "reused", "old", "recent"]
    for name in names[1:]:
        add(name)
    (cache.folder / "building-killed").mkdir()
    for day, name in enumerate(names):
        for path in cache.folder.glob(f"{name}*"):
            os.utime(path, (day * 86400, day * 86400))
    assert cache.has("reused")
    add("new")
    assert [name for name in (*names, "new") if (cache.folder / name).exists()] == ["reused", "recent", "new"]
    assert all(map(build_cache.BuildCache().has, ("reused", "recent", "new")))


def test_a_compile_error_shows_the_compilers_words(start):
    with pytest.raises(RunError, match=rf"(?s)could not build {UNIT}.*{UNIT}:7:\d+: error.*misspelt"):
        start("misspelt = 1;")


def test_exact_mode_refuses_a_choice_that_vitis_could_not_compile(start):
    with pytest.raises(RunError, match=rf"{UNIT}:7:\d+: error"):
        start("beat[0] = beat[1] ? 0 : sum;", state="INT(9) sum = 0;", exact=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"CXX": "", "PATH": ""},
            "needs a C++ compiler, and there is none on the path. Install g++ or clang",
        ),
        ({"CXX": "absent++ -O1"}, "CXX names 'absent++', which is not a program on this machine. Install"),
        ({"CXX": "false"}, "does not work as a C++17 compiler. Install"),
        ({"GRADCHAIN_CACHE": os.devnull}, "Set GRADCHAIN_CACHE to a folder that you can write"),
    ],
)
def test_a_machine_that_cannot_build_is_told_the_remedy(start, monkeypatch, settings, message):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=re.escape(message)):
        start()


def test_a_damaged_design_is_refused(tmp_path):
    manifest = write_design(tmp_path)
    with pytest.raises(InputError, match="does not describe a chain: from_next must be"):
        build(tmp_path, manifest.model_copy(update={"wires": manifest.wires[:1]}))
    (tmp_path / UNIT).unlink()
    with pytest.raises(InputError, match=f"Cannot read .*{UNIT}.*Generate the design again"):
        build(tmp_path, manifest)


def test_a_kernel_that_no_file_defines_is_named(tmp_path):
    manifest = write_design(tmp_path)
    (tmp_path / UNIT).write_text("")
    with pytest.raises(RunError, match=r"(?s)undefined.*unit"):
        open_emulator(tmp_path, manifest)

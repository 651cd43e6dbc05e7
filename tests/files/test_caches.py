"""A damaged entry of the cache is built or fetched again, and a sound one is not."""

import os
import shutil
import time

import pytest
from command_line import command
from emulator.designs import exchange, write_design
from files.disk import SMALL, room_for
from verify.test_tools import fake_verilator

import gradchain
from gradchain import InputError, RunError
from gradchain.sim import tools
from gradchain.sim.build_cache import BuildCache
from gradchain.sim.emulator import open_emulator
from gradchain.sim.emulator.build import build
from gradchain.sim.synthesis import Job, Yosys

DAMAGE = {
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "one bit": lambda path: path.write_bytes(bytes([path.read_bytes()[0] ^ 1]) + path.read_bytes()[1:]),
    "mode": lambda path: path.chmod(path.stat().st_mode ^ 0o100),
    "lost": os.unlink,
}
every_damage = pytest.mark.parametrize("damage", DAMAGE.values(), ids=list(DAMAGE))


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHAIN_CACHE", str(tmp_path / "cache"))


@every_damage
@pytest.mark.parametrize("victim", ["entry", "alias"])
def test_a_damaged_entry_counts_as_missing(own_cache, damage, victim):
    cache = BuildCache()
    for _ in range(2):
        with cache.workspace() as folder:
            (folder / "entry").write_text("content")
            cache.add(folder / "entry")
            cache.point("alias", "entry", folder)
        assert BuildCache().follow("alias") == "entry"
        damage(cache.folder / victim)
        assert not BuildCache().has(victim) and BuildCache().follow("alias") is None


def test_the_emulator_builds_a_damaged_library_and_its_objects_again(tmp_path, monkeypatch):
    manifest = write_design(tmp_path, "READ(in, beat); beat[0] += 2; WRITE(out, beat);")
    built = build(tmp_path, manifest)
    monkeypatch.setenv("GRADCHAIN_CACHE", str(tmp_path / "cache"))
    BuildCache().folder.mkdir(parents=True)
    for path in built.driver.parent.glob(f"{built.driver.name}*"):  # which is slow to build
        shutil.copy(path, BuildCache().folder)
    library = build(tmp_path, manifest).library
    for path in (library, *sorted(library.parent.glob("*.o"), key=os.path.getsize)[:2]):
        DAMAGE["cut short"](path)
    with open_emulator(tmp_path, manifest) as streams:
        assert exchange(streams, [[5, 0]]).tolist() == [[7, 0]]


def test_training_does_not_depend_on_pyopencls_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADCHAIN_CACHE", str(BuildCache().folder.parent))
    monkeypatch.delenv("PYOPENCL_NO_CACHE")
    design = gradchain.generate(SMALL, out=tmp_path / "design")
    (tmp_path / "home").mkdir()
    command(
        "train",
        design.path,
        "--data=digits",
        "--steps=1",
        "--out",
        tmp_path / "run",
        XDG_CACHE_HOME=tmp_path / "home",
    )
    assert not list((tmp_path / "home").rglob("*.sqlite"))


def test_a_count_that_is_damaged_or_was_cut_short_is_made_again(monkeypatch):
    verilog = f"module gate (input a, b, output c); assign c = a & b; endmodule  // {time.time_ns()}"
    job, attempt = Job("gate", {"gate.sv": verilog}, {}), tools.Tool.attempt

    def on_a_full_disk(tool, folder, *arguments):
        done = attempt(tool, folder, *arguments)
        DAMAGE["cut short"](folder / "cells.json")
        return done

    with monkeypatch.context() as patch, pytest.raises(RunError, match="cut short"):
        patch.setattr(tools.Tool, "attempt", on_a_full_disk)
        Yosys("DSP48E1").count(job)
    yosys = Yosys("DSP48E1")
    assert yosys.count(job).lut == 1
    DAMAGE["cut short"](BuildCache("synthesis").folder / f"{yosys.key(job)}.json")
    assert Yosys("DSP48E1").count(job).lut == 1


def test_a_full_cache_is_named(own_cache, tmp_path):
    manifest = write_design(tmp_path)
    with room_for(10), pytest.raises(InputError, match=r"Cannot write to the cache .* has room"):
        build(tmp_path, manifest)


@pytest.fixture
def fetches(own_cache, monkeypatch):
    def install(_, prefix):
        fake_verilator(prefix / "bin", "5.052")
        (prefix / "verilated.h").write_text("a header")
        os.utime(prefix / "verilated.h", (0, 0))
        made.append(prefix)

    made = []
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(tools, "_install", install)
    tools.ensure_tool(tools.VERILATOR)
    return made


@every_damage
def test_a_tool_with_a_damaged_file_is_fetched_again(fetches, damage):
    damage(fetches[0] / "verilated.h")
    tools.ensure_tool(tools.VERILATOR)
    assert len(fetches) == 2 and (fetches[0] / "verilated.h").read_text() == "a header"


@pytest.mark.parametrize(("file", "change"), [("verilated.h", os.utime), ("inventory.json", os.unlink)])
def test_a_tool_that_was_copied_or_has_no_inventory_is_kept_and_still_checked(fetches, file, change):
    change(fetches[0] / file)
    assert tools.find_tool(tools.VERILATOR)
    DAMAGE["cut short"](fetches[0] / "verilated.h")
    assert not tools.find_tool(tools.VERILATOR)

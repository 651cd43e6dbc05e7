"""Finding and fetching Verilator and Yosys, with scripts standing in for the tools and for conda-forge."""

import asyncio
import sys
from unittest.mock import Mock

import pytest

from gradchain.hwgen.support.errors import RunError
from gradchain.sim import tools
from gradchain.sim.tools import VERILATOR, ensure_tool, find_tool


def fake_verilator(folder, version):
    folder.mkdir(parents=True)
    (folder / "verilator").write_text(f"#!/bin/sh\necho Verilator {version} 2026-01-01\n")
    (folder / "verilator").chmod(0o755)
    return folder


@pytest.fixture(autouse=True)
def bare_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setenv("GRADCHAIN_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def fetches(monkeypatch):
    made = []
    monkeypatch.setattr(
        tools, "_install", lambda _, prefix: made.append(fake_verilator(prefix / "bin", "5.052"))
    )
    return made


def test_an_old_tool_on_path_is_passed_over(tmp_path, monkeypatch):
    old, new = fake_verilator(tmp_path / "old", "5.006"), fake_verilator(tmp_path / "new", "5.100")
    monkeypatch.setenv("PATH", str(old))
    assert find_tool(VERILATOR) is None
    monkeypatch.setenv("PATH", f"{old}:{new}")
    assert ensure_tool(VERILATOR) == tools.Tool(new / "verilator", "5.100")


def test_a_tool_is_fetched_once_into_the_cache(tmp_path, fetches):
    assert ensure_tool(VERILATOR) == ensure_tool(VERILATOR)
    assert len(fetches) == 1
    assert fetches[0].is_relative_to(tmp_path / "cache")
    assert ensure_tool(VERILATOR).environment["PATH"].startswith(str(fetches[0]))


def test_a_moved_cache_is_fetched_again(tmp_path, monkeypatch, fetches):
    ensure_tool(VERILATOR)
    monkeypatch.setenv("GRADCHAIN_CACHE", str((tmp_path / "cache").rename(tmp_path / "moved")))
    assert find_tool(VERILATOR) is None
    assert ensure_tool(VERILATOR).path.is_relative_to(tmp_path / "moved")


def test_an_interrupted_fetch_is_not_used(monkeypatch):
    def interrupted(_, prefix):
        fake_verilator(prefix / "bin", "5.052")
        raise KeyboardInterrupt

    monkeypatch.setattr(tools, "_install", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ensure_tool(VERILATOR)
    assert find_tool(VERILATOR) is None


def test_without_rattler_the_remedy_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(RunError, match=r"Install gradchain\[verify\].*5\.036 or later on PATH"):
        ensure_tool(VERILATOR)


def test_an_unwritable_cache_is_named(tmp_path):
    (tmp_path / "cache").write_text("a file")
    with pytest.raises(RunError, match="Set GRADCHAIN_CACHE to another folder"):
        ensure_tool(VERILATOR)


def test_a_tool_can_be_fetched_from_a_notebooks_event_loop(monkeypatch):
    async def solve(*_, **__):
        return []

    async def install(_, prefix, **__):
        fake_verilator(prefix / "bin", "5.052")

    async def cell():
        return ensure_tool(VERILATOR)

    monkeypatch.setitem(sys.modules, "rattler", Mock(solve=solve, install=install))
    assert asyncio.run(cell()).version == "5.052"

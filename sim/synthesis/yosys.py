"""Counts the cells that Yosys makes of one module, and remembers them."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import jinja2

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.sizes import ceil_div
from gradchain.sim.build_cache import BuildCache, content_key
from gradchain.sim.tools import YOSYS, ensure_tool

_HERE = Path(__file__).parent
_MOST_CHARACTERS = 2000  # of a failure's last words


class Usage(Record):
    dsp: int = 0
    bram: float = 0  # 36 Kb blocks
    uram: int = 0
    lut: int = 0  # with those that serve as RAM and as shift registers

    @staticmethod
    def total(parts: Iterable["Usage"]) -> "Usage":
        rows = [dict(part) for part in parts]
        return Usage(**{name: sum(row[name] for row in rows) for name in Usage.model_fields})

    def times(self, count: int) -> "Usage":
        return Usage(**{name: each * count for name, each in self})


class _Family(NamedTuple):
    factor_bits: int  # of a multiplier's longer input
    ram_options: str
    multipliers: int = 1  # in a DSP


_ULTRASCALE = _Family(27, "-lib +/xilinx/urams.txt")
_FAMILIES = {
    "DSP48E1": _Family(25, "-D HAS_CASCADE -D HAS_CONFLICT_BUG"),
    "DSP48E2": _ULTRASCALE,
    "DSP58": _ULTRASCALE,  # Yosys knows no Versal part
    # Xilinx's cells stand in: an 18 Kb half block for an M20K, and LUTs for ALMs.
    "Intel18x19": _Family(19, "", multipliers=2),
}
# The first pattern that matches a cell gives its cost. Flip-flops and carry chains come with the LUTs.
_CELLS: dict[str, Usage] = {
    "DSP48E1": Usage(dsp=1),
    "half_block": Usage(bram=0.5),
    "two_blocks": Usage(bram=2),
    "$__XILINX_BLOCKRAM_*": Usage(bram=1),
    "$__XILINX_URAM_*": Usage(uram=1),
    "$__XILINX_LUTRAM_*": Usage(lut=4),
    "$__XILINX_SHREG_": Usage(lut=1),
    "$lut_8": Usage(lut=4),
    "$lut_7": Usage(lut=2),
    "$lut_?": Usage(lut=1),
    "$_*DFF*": Usage(),
    "CARRY4": Usage(),
}


@dataclass(frozen=True)
class Job:
    top: str
    files: Mapping[str, str]
    parameters: Mapping[str, int]


class Yosys:
    """Runs Yosys for one family of parts. Threads may share it."""

    def __init__(self, dsp_type: str) -> None:
        self._family = _FAMILIES[dsp_type]
        self._tool, self._cache = ensure_tool(YOSYS), BuildCache("synthesis")
        self._dsp_map = (_HERE / "dsp.sv").read_text(encoding="utf-8")
        self._script = jinja2.Template(
            (_HERE / "count.ys.j2").read_text(encoding="utf-8"), undefined=jinja2.StrictUndefined
        )

    def key(self, job: Job) -> str:
        """This is the same for jobs that differ only in the name of their module."""
        return self._key(self._files(job))

    def count(self, job: Job) -> Usage:
        files = self._files(job)
        name = f"{self._key(files)}.json"
        if not self._cache.has(name):
            with self._cache.workspace() as folder:
                self._run(job.top, files, folder)
                self._cache.add((folder / "cells.json").rename(folder / name))
        cells = _cells(self._cache.folder / name)
        usage = Usage.total(_cost(job.top, cell).times(count) for cell, count in cells.items())
        return usage.model_copy(update={"dsp": ceil_div(usage.dsp, self._family.multipliers)})

    def _key(self, files: Mapping[str, str]) -> str:
        return content_key(self._tool.version, *files.values())

    def _files(self, job: Job) -> dict[str, str]:
        """Names steer Yosys's choices a little, so it never sees the module's own."""
        verilog = re.sub(rf"(?m)^(module|//) {re.escape(job.top)}\b", r"\1 top", "".join(job.files.values()))
        script = self._script.render(parameters=sorted(job.parameters.items()), family=self._family)
        return {"top.sv": verilog, "dsp.sv": self._dsp_map, "count.ys": script}

    def _run(self, name: str, files: Mapping[str, str], folder: Path) -> None:
        for file, text in files.items():
            (folder / file).write_text(text, encoding="utf-8")
        done = self._tool.attempt(folder, "-qq", "count.ys")
        if done.returncode < 0:
            raise RunError(
                f"Yosys was killed by signal {-done.returncode} while it synthesised {name}. "
                "If memory ran out, give --jobs a lower number."
            )
        if done.returncode:
            raise RunError(f"Yosys cannot synthesise {name}: {done.stderr.strip()[-_MOST_CHARACTERS:]}")
        try:
            _cells(folder / "cells.json")
        except ValueError:  # Yosys does not notice that a write failed
            raise RunError(
                f"Yosys's count of {name} is cut short. Make room in the cache at {self._cache.folder}."
            ) from None


def _cells(path: Path) -> dict[str, int]:
    return dict(json.loads(path.read_bytes())["design"]["num_cells_by_type"])


def _cost(module: str, cell: str) -> Usage:
    for pattern, cost in _CELLS.items():
        if fnmatchcase(cell, pattern):
            return cost
    raise RunError(f"Yosys left a cell of unknown cost, {cell}, in {module}. Use Yosys {YOSYS.fetched}.")

"""Plans and simulates chains for performance.py and fpdeep.py, and keeps each result for a resumed run."""

import hashlib
import json
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

from networks import awkward

import gradchain

# Per VC709, at 16 bits on 15 boards. Recalled from the paper's table, and not checked against its text.
FPDEEP_GOPS = {"alexnet": 1157, "vgg16": 1197, "vgg19": 1220}
DEFAULTS = {"board": "vc709", "boards": 15, "batch_size": 256, "link_gbps": 125}

NETWORKS = {
    network.name: network
    for network in (
        awkward(
            "primes", 211, [[61, 67], [127, 131], [251, 257, 263], [499, 509, 521], [523, 503]], [3989, 4001]
        ),
        awkward("odds", 190, [[45, 75], [111, 150], [210, 290, 333], [431, 470], [555, 390]], [3000, 2222]),
    )
}
# Their files, with this one and networks.py, decide every result.
_PACKAGES = ("gradchain", "gradchain.host", "gradchain.hwgen", "gradchain.sim", "gradchain.templates")


@dataclass(frozen=True)
class Case:
    model: str
    changes: dict = field(default_factory=dict)  # to DEFAULTS

    @property
    def options(self) -> dict:
        return DEFAULTS | self.changes

    @property
    def name(self) -> str:
        return "-".join([self.model, *(f"{key}={value}" for key, value in sorted(self.options.items()))])


@dataclass(frozen=True)
class Result:
    simulated: float  # GOPS per board, as are the next two
    predicted: float
    peak: float  # with two products in every DSP of the budget
    images_per_second: float  # simulated
    watts: float  # of one board, as stated
    limit: str  # as the plan names it


def limit_kind(limit: str) -> str:
    return limit.partition(":")[0]


def _source_hash() -> str:
    files = [Path(__file__), Path(__file__).with_name("networks.py")]
    for package in _PACKAGES:
        files += sorted(Path(import_module(package).__file__).parent.rglob("*"))
    sources = (file.read_bytes() for file in files if file.is_file() and "__pycache__" not in file.parts)
    return hashlib.sha256(b"\0".join(sources)).hexdigest()[:12]


def _simulate(case: Case) -> Result:
    with TemporaryDirectory() as design:
        summary = gradchain.generate(NETWORKS.get(case.model, case.model), out=design, **case.options).summary
        simulation = gradchain.simulate(design)
    print(f"{case.name}: {simulation.gops_per_board:,.0f} GOPS per board (simulated)", file=sys.stderr)
    return Result(
        simulated=simulation.gops_per_board,
        predicted=summary.gops_per_board,
        peak=4 * summary.budget.dsp * summary.clock_mhz / 1000,
        images_per_second=simulation.images_per_second,
        watts=summary.gops_per_board / summary.gops_per_watt,
        limit=limit_kind(summary.limit),
    )


def _result(folder: Path, case: Case) -> Result:
    """Each case has a new process, which hashes the source that it will itself run."""
    saved = folder / _source_hash() / f"{case.name}.json"
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(asdict(_simulate(case)), indent=1))
    return Result(**json.loads(saved.read_text()))


def results(cases: list[Case], folder: Path, jobs: int) -> dict[str, Result]:
    """By each case's name. A result in the folder is used again only if the source has not changed."""
    distinct = {case.name: case for case in cases}
    with ProcessPoolExecutor(jobs, max_tasks_per_child=1) as pool:
        return dict(zip(distinct, pool.map(partial(_result, folder), distinct.values()), strict=True))

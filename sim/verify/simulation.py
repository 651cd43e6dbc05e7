"""Runs one job in a simulator's process of its own."""

import os
import pickle
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from cocotb_tools import config
from find_libpython import find_libpython

from gradchain.hwgen.support.errors import RunError
from gradchain.hwgen.support.files import whole_file
from gradchain.sim.verify.job import JOB_FILE, RESULTS_FILE, Job
from gradchain.sim.verify.results import Result
from gradchain.sim.verify.simulator import TOP

_MOST_LINES = 30


def simulate(job: Job, *, trace: bool) -> list[Result]:
    # Every register and RAM word starts random. Verilator takes a seed of 0 to mean any.
    command = [str(job.harness.program), "+verilator+rand+reset+2", f"+verilator+seed+{job.seed + 1}"]
    with TemporaryDirectory(prefix="gradchain-") as scratch, ExitStack() as stack:
        if trace:
            waveform = stack.enter_context(whole_file(job.waveforms / f"{job.run.name}.vcd"))
            command += ["--trace", "--trace-file", str(waveform.name)]
        folder = Path(scratch)
        (folder / JOB_FILE).write_bytes(pickle.dumps(job))
        done = subprocess.run(
            command,
            cwd=folder,
            env=_environment(job.seed),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode or not (folder / RESULTS_FILE).exists():
            words = "\n".join(done.stdout.splitlines()[-_MOST_LINES:])
            raise RunError(
                f"The simulator ended with status {done.returncode} and no verdict, in the run "
                f"{job.run.name} with seed {job.seed}:\n{words}"
            )
        results: list[Result] = pickle.loads((folder / RESULTS_FILE).read_bytes())
    return results


def _environment(seed: int) -> dict[str, str]:
    if not (library := os.environ.get("LIBPYTHON_LOC") or find_libpython()):
        raise RunError(
            "cocotb needs Python's shared library, and there is none. "
            "Install it (`apt install libpython3-dev`), or name it in LIBPYTHON_LOC."
        )
    # Settings for the user's own benches, such as a filter, must not reach these.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("COCOTB_")}
    return inherited | {
        "GPI_USERS": f"{library};{config.pygpi_entry_point()}",
        "PYGPI_PYTHON_BIN": sys.executable,
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "COCOTB_TOPLEVEL": TOP,
        "COCOTB_TEST_MODULES": "gradchain.sim.verify.driver",
        "COCOTB_RANDOM_SEED": str(seed),
        "COCOTB_TRUST_INERTIAL_WRITES": "1",
        "COCOTB_REWRITE_ASSERTION_FILES": "",
    }

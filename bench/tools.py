"""Prints docs/speed.md's times and peak memory of every command and call, beside fp32 PyTorch and hls4ml.

python bench/tools.py [--quick] [--seed N] [WORD ...]

Each row is a process of its own, and all share a cache that starts empty. WORDs pick rows by their titles.
If they leave out a design's first batch, the next row that runs the design pays for compiling it.
"""

import argparse
import json
import os
import random
import shlex
import subprocess
import sys
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from common import Cells, mebibytes, print_table

CALLS = [sys.executable, str(Path(__file__).resolve().with_name("tool_calls.py"))]
CHAIN = "--batch-size 256 --link-gbps 125"
VGG = f"vgg16 {CHAIN} --boards"
FEW, MANY = 3_000, 30_000  # samples


def _command(words: str) -> list[str]:
    return [sys.executable, "-m", "gradchain", *shlex.split(words)]


# What rows read, and how it is made if no earlier row has made it.
INPUTS = {
    "tiny.design": _command("generate tiny --boards 2 --out tiny.design"),
    "lenet5.design": _command("generate lenet5 --boards 3 --out lenet5.design"),
    "vgg10.design": _command(f"generate {VGG} 10 --out vgg10.design"),
    "vgg100.design": _command(f"generate {VGG} 100 --out vgg100.design"),
    "drawn.design": [*CALLS, "generate_drawn"],
    "few/set.npz": [*CALLS, "write_samples", str(FEW), "few"],
    "many/set.npz": [*CALLS, "write_samples", str(MANY), "many"],
    "lenet5.run": _command(
        "train lenet5.design --data few/set.npz --device reference --steps 2 --out lenet5.run"
    ),
}


class Row(NamedTuple):
    title: str
    words: str  # a command line, or a function of tool_calls.py and its arguments. NEW is an empty folder
    quick: bool = True
    status: int = 0
    tenfold: bool = False  # its input is ten times the row before's


def _training(title: str, design: str, device: str, *, quick: bool = True) -> list[Row]:
    words = f"gradchain train {design} --device {device} --out NEW --epochs 1 --lr 0.001 --data"
    return [
        Row(f"`train` {title}, {device}, {FEW:,} samples", f"{words} few/set.npz", quick),
        Row(f"`train` {title}, {device}, {MANY:,} samples", f"{words} many/set.npz", quick, tenfold=True),
    ]


FIRST_BATCH = "gradchain train {} --data few/set.npz --steps 1 --out NEW"
PLANNING = [
    Row("`--help`", "gradchain --help"),
    Row("`doctor`", "gradchain doctor", quick=False),
    Row("`plan lenet5`", "gradchain plan lenet5"),
    Row("`plan lenet5 --sweep`", "gradchain plan lenet5 --boards 4 --sweep"),
    Row("`plan lenet5 --split`", "gradchain plan lenet5 --boards 4 --split"),
    Row("`plan vgg16`, 10 boards", f"gradchain plan {VGG} 10"),
    Row("`plan vgg16`, 100 boards", f"gradchain plan {VGG} 100", tenfold=True),
    Row("`plan vgg16`, 1,000 boards", f"gradchain plan {VGG} 1000", quick=False, tenfold=True),
    Row("`plan alexnet`, 15 boards", f"gradchain plan alexnet --boards 15 {CHAIN}"),
    Row(
        "`plan mobilenet_v2`, 4 U55C", "gradchain plan mobilenet_v2 --board u55c --boards 4 --batch-size 256"
    ),
    Row("`plan`, a drawn network like VGG, 8 to 24 boards", "plan_drawn"),
    Row("`plan`, 16 dense layers, 1 board", "plan_perceptron 16 1"),
    Row("`plan`, 160 dense layers, 10 boards", "plan_perceptron 160 10", tenfold=True),
    Row("`plan`, 1,600 dense layers, 100 boards", "plan_perceptron 1600 100", quick=False, tenfold=True),
    Row("Refusing 160 dense layers on 2 boards", "plan_perceptron 160 2", status=2),
    Row("Refusing 1,600 dense layers on 2 boards", "plan_perceptron 1600 2", status=2, tenfold=True),
    Row("`generate lenet5`, 3 boards", "gradchain generate lenet5 --boards 3 --out lenet5.design"),
    Row("`generate vgg16`, 10 boards", f"gradchain generate {VGG} 10 --out vgg10.design"),
    Row("`generate vgg16`, 100 boards", f"gradchain generate {VGG} 100 --out vgg100.design", tenfold=True),
]
TRAINING = [
    Row("`train` lenet5, first batch, cold", FIRST_BATCH.format("lenet5.design")),
    Row("`train` lenet5, first batch, warm", FIRST_BATCH.format("lenet5.design")),
    *_training("lenet5", "lenet5.design", "emulator"),
    *_training("lenet5", "lenet5.design", "reference"),
    Row("fp32 PyTorch trains lenet5", "train_pytorch lenet5"),
    Row("`train` a drawn CNN, first batch", FIRST_BATCH.format("drawn.design"), quick=False),
    *_training("a drawn CNN", "drawn.design", "emulator", quick=False),
    Row("fp32 PyTorch trains the drawn CNN", "train_pytorch drawn", quick=False),
    Row(
        "`predict` lenet5, compiling a forward-only design", f"predict_lenet5 lenet5.design lenet5.run {FEW}"
    ),
    Row(f"`predict` lenet5, {FEW:,} samples", f"predict_lenet5 lenet5.design lenet5.run {FEW}"),
    Row(
        f"`predict` lenet5, {MANY:,} samples", f"predict_lenet5 lenet5.design lenet5.run {MANY}", tenfold=True
    ),
    Row("hls4ml compiles lenet5, and the call predicts", "predict_hls4ml"),
    Row("`demo`", "gradchain demo", quick=False),
    Row("`approximate` a drawn function", "approximate_drawn", quick=False),
]
CHECKING = [
    Row("`compare` lenet5", "gradchain compare lenet5.design --data few/set.npz", quick=False),
    Row("`vectors` lenet5", "gradchain vectors lenet5.design"),
    Row("`builds` lenet5", "gradchain builds lenet5.design"),
    Row("`simulate` lenet5", "gradchain simulate lenet5.design", quick=False),
    Row("`simulate` vgg16, 10 boards", "gradchain simulate vgg10.design", quick=False),
    Row("`simulate` vgg16, 100 boards", "gradchain simulate vgg100.design", quick=False, tenfold=True),
    Row("`report` on a run", "gradchain report lenet5.run"),
    Row("`report` on lenet5", "gradchain report lenet5.design", quick=False),
    Row("`lower` tiny", "gradchain lower tiny.design", quick=False),
    Row("`verify` one kernel of tiny", "gradchain verify tiny.design --only conv1_forward_0", quick=False),
    Row("`verify` tiny", "gradchain verify tiny.design", quick=False),
    Row("`synth` tiny", "gradchain synth tiny.design", quick=False),
]
TABLES = {"Planning and generating": PLANNING, "Training and predicting": TRAINING, "Checking": CHECKING}
HEADINGS = ["", "Process", "Call", "Peak MiB", "Images a CPU second", "Call over the row before's"]


class Workplace:
    """The folder and the cache that the rows share."""

    def __init__(self, folder: Path, seed: int) -> None:
        own = {"GRADCHAIN_CACHE": f"{folder}/cache", "BENCH_SEED": str(seed)}
        environment = os.environ | own | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        self._folder = folder
        self._options = {"cwd": folder, "env": environment, "stdout": subprocess.DEVNULL}
        self.failures: list[str] = []
        self.seconds = 0.0

    def cells(self, rows: list[Row], chosen: list[Row]) -> Iterator[Cells]:
        """A row that fails does not stop the others."""
        now: dict[str, float] = {}
        for row in rows:
            before, now = now if row.tenfold else {}, {}
            if row not in chosen:
                continue
            try:
                now = self._measure(row)
            except subprocess.CalledProcessError as error:
                self.failures.append(f"{row.title}: {error}\n{error.stderr or ''}")
                yield row.title, "failed", "", "", "", ""
                continue
            self.seconds += now["process"]
            yield (
                row.title,
                f"{now['process']:.2f}",
                f"{now['call']:.2f}" if "call" in now else "",
                now["peak"],
                now["images"] / now["call"] if "images" in now else "",
                f"{now['call'] / before['call']:.1f}" if before else "",
            )

    def _measure(self, row: Row) -> dict[str, float]:
        words = [mkdtemp(dir=self._folder) if word == "NEW" else word for word in shlex.split(row.words)]
        self._make_inputs(words)
        if {"verify", "synth"} & {*words}:
            # Tools that are not on the path go in the cache, and fetching them must not be timed.
            subprocess.run(_command("doctor --fetch"), check=True, **self._options)
        result = self._folder / "result.json"
        result.write_text("{}")
        with subprocess.Popen([*CALLS, *words], stderr=subprocess.PIPE, text=True, **self._options) as child:
            errors = child.stderr.read()
            _, status, usage = os.wait4(child.pid, 0)
            child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != row.status:
            raise subprocess.CalledProcessError(child.returncode, row.words, stderr=errors)
        whole = {"process": usage.ru_utime + usage.ru_stime, "peak": mebibytes(usage)}
        return whole | json.loads(result.read_text())

    def _make_inputs(self, words: list[str]) -> None:
        for before, word in pairwise(words):
            if word in INPUTS and before != "--out" and not (self._folder / word).exists():
                self._make_inputs(INPUTS[word])
                subprocess.run(INPUTS[word], check=True, **self._options)


def is_chosen(row: Row, options: argparse.Namespace) -> bool:
    named = not options.words or any(word in row.title for word in options.words)
    return named and (row.quick or not options.quick)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--quick", action="store_true", help="leave out the slowest rows")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="of what is drawn")
    options = parser.parse_args()
    print(f"Measured in CPU seconds, with seed {options.seed}.")
    with TemporaryDirectory() as folder:
        workplace = Workplace(Path(folder), options.seed)
        for title, rows in TABLES.items():
            if chosen := [row for row in rows if is_chosen(row, options)]:
                print_table(title, HEADINGS, workplace.cells(rows, chosen))
    print(f"\nThe rows took {workplace.seconds:.0f} CPU seconds in all.")
    if workplace.failures:
        sys.exit("\n".join(workplace.failures))


if __name__ == "__main__":
    main()

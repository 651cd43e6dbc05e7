"""Prints docs/emulator.md's rates of the emulator beside fp32 PyTorch, and the time to a first batch.

python bench/emulator.py

It goes by the clock, so it needs an idle machine.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from common import Cells, print_table
from networks import mobilenet_like, vgg_like
from peer import LEARNING_RATE, pytorch_step

import gradchain
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import builtin
from gradchain.sim.cores import usable_cores

BATCH, WARM_UP = 32, 3
MOST_SECONDS = 5  # for PyTorch, whose threads crawl on a busy machine

# With the number of steps to run.
NETWORKS = (
    (builtin("lenet5"), 400),
    (vgg_like("VGG-like", (3, 32, 32), [[48, 48], [96, 96], [160, 160]], [96]), 12),
    (mobilenet_like("MobileNetV2-like", (3, 32, 32), 6, [(32, 2), (32, 1)], stem=(24, 2)), 30),
)

FIRST_BATCH = """
import os, sys, numpy as np, gradchain
design = gradchain.generate("lenet5", boards=3, out=sys.argv[1])
images = np.random.default_rng(0).integers(256, size=(64, 1, 28, 28), dtype=np.uint8)
labels = np.arange(64) % 10
gradchain.train(design, data=(images, labels, images, labels), progress=lambda _: os._exit(0))
"""


def rate(ends: dict[int, float], last: int) -> float:
    """Images in a second after the warm-up, from the time at which each step ended."""
    return (last - WARM_UP) * BATCH / (ends[last] - ends[WARM_UP])


def emulator_rate(network: Network, steps: int, out: Path) -> float:
    design = gradchain.generate(network, boards=3, batch_size=BATCH, out=out)
    # More batches follow the last that is timed, so that the chain is as full at the end as at the start.
    count, ends = (steps + WARM_UP) * BATCH, {}
    images = np.random.default_rng(0).integers(256, size=(count, *network.input_shape), dtype=np.uint8)
    labels = np.arange(count) % network.classes
    gradchain.train(
        design,
        data=(images, labels),
        holdout=0,
        lr=LEARNING_RATE,
        progress=lambda progress: ends.setdefault(progress.step, time.perf_counter()),
    )
    return rate(ends, steps)


def pytorch_rate(network: Network, steps: int, threads: int) -> float:
    torch.set_num_threads(threads)
    step, ends = pytorch_step(network, BATCH), {}
    for number in range(1, steps + 1):
        step()
        ends[number] = time.perf_counter()
        if number > WARM_UP and ends[number] > ends[1] + MOST_SECONDS:
            break
    return rate(ends, number)


def rates_row(network: Network, steps: int, folder: Path) -> Cells:
    ours = emulator_rate(network, steps, folder / network.name)
    theirs = [pytorch_rate(network, steps, threads) for threads in (1, usable_cores())]
    return network.name, ours, *theirs, f"{ours / max(theirs):.2f}"


def first_batch_row(cache: str, folder: Path) -> Cells:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_BATCH, folder / cache], check=True)
    return cache, f"{time.perf_counter() - start:.1f}"


def main() -> None:
    with TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["GRADCHAIN_CACHE"] = str(folder / "cache")
        rows = (first_batch_row(cache, folder) for cache in ("Empty", "Full"))
        print_table("From starting Python to LeNet-5's first batch, measured", ["Cache", "Seconds"], rows)
        headings = [
            "Images/s",
            "Emulator",
            "PyTorch, one thread",
            "PyTorch, all cores",
            "Share of the faster",
        ]
        rows = (rates_row(network, steps, folder) for network, steps in NETWORKS)
        print_table(f"Training on {usable_cores()} cores, measured", headings, rows)


if __name__ == "__main__":
    main()

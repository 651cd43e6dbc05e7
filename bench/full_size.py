"""Trains full-size networks on the emulator and on the reference: python bench/full_size.py [MODEL...]

Each is on 15 VC709 at batch 256, and runs two batches of two. It fails unless both give the same bits, and
prints the CPU time and peak memory of it all, the emulator's build included. VGG-16 needs about 16 GB.
"""

import argparse
import hashlib
import os
import resource
import sys
from concurrent.futures import ProcessPoolExecutor
from tempfile import TemporaryDirectory

import numpy as np
from cases import DEFAULTS
from common import cpu_seconds, mebibytes, print_table

import gradchain

MODELS = ("alexnet", "vgg16")
BATCH = 2


def fingerprint(design: gradchain.Design, device: str, data: dict) -> tuple:
    """Losses, and a hash of every master, velocity and bank. Two runs' states would not fit in memory."""
    run = gradchain.train(
        design, data=data, device=device, batch_size=BATCH, lag=1, lag_warmup=0, steps=2, lr=1e-4
    )
    hashes = {
        (name, part): hashlib.sha256(np.ascontiguousarray(values)).hexdigest()
        for name, state in run.states.items()
        for part, values in vars(state).items()
    }
    if not all(state.velocity.any() for state in run.states.values()):
        sys.exit(f"A parameter got no gradient on the {device}.")
    print(f"{device}: loss {run.loss:.4f}", file=sys.stderr)
    return run.epochs, hashes


def check(model: str) -> list:
    """Runs in a process of its own, so that its time and memory are its alone."""
    with TemporaryDirectory() as folder, TemporaryDirectory() as cache:
        os.environ["GRADCHAIN_CACHE"] = cache
        design = gradchain.generate(model, out=folder, **DEFAULTS)
        rng, network = np.random.default_rng(0), design.manifest.network
        samples = rng.standard_normal((2 * BATCH + 1, *network.input_shape))
        labels = rng.integers(network.classes, size=len(samples))
        data = {"x_train": samples[1:], "y_train": labels[1:], "x_test": samples[:1], "y_test": labels[:1]}
        if fingerprint(design, "reference", data) != fingerprint(design, "emulator", data):
            sys.exit(f"{model}: the emulator's bits differ from the reference's.")
    minutes, peak = cpu_seconds() / 60, mebibytes(resource.getrusage(resource.RUSAGE_SELF)) / 1024
    return [model, len(design.manifest.kernels), "The reference's", f"{minutes:.1f}", f"{peak:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    models = parser.parse_args().models
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        rows = (pool.submit(check, model).result() for model in models)
        print_table(
            "Full-size checks (measured)", ["Network", "Kernels", "Bits", "CPU minutes", "Peak GiB"], rows
        )


if __name__ == "__main__":
    main()

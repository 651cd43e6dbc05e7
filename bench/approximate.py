"""Prints docs/regression.md's table: each example's error, and its design's simulated rate beside NumPy's.

python bench/approximate.py
"""

import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from common import Cells, print_table

import gradchain

EXAMPLES = Path(__file__).parents[1] / "examples"
SAMPLES = 2**20
# Whether each takes an array for each input, rather than a row for each sample.
TAKES_COLUMNS = {"black_scholes": True, "inverse_kinematics": True, "sobel": False}


def numpy_rate(function: Callable[..., Any], inputs: Any, by_column: bool) -> float:
    """Samples in a CPU second, with whichever type and size of chunk is fastest."""
    best = 0.0
    for kind in (np.float32, np.float64):
        table = inputs.astype(kind, order="F" if by_column else "C")
        for size in (2**12, 2**14, 2**16) * 2:
            start = time.process_time()
            for first in range(0, SAMPLES, size):
                chunk = table[first : first + size]
                function(*chunk.T) if by_column else function(chunk)
            best = max(best, SAMPLES / (time.process_time() - start))
    return best


def row(name: str) -> Cells:
    example = runpy.run_path(str(EXAMPLES / f"{name}.py"))
    function, domain, by_column = example[name], example["DOMAIN"], TAKES_COLUMNS[name]
    network = gradchain.approximate(function, domain, error=0.04, device="reference")
    inputs = np.random.default_rng().uniform(*np.transpose(domain), (SAMPLES, len(domain)))
    exact = np.transpose(function(*inputs.T)) if by_column else function(inputs)
    error = np.abs(network(inputs) - exact).mean() / np.abs(exact).mean()
    widths = "-".join(map(str, (len(domain), *network.hidden, network.run.network.classes)))
    rates = gradchain.simulate(network.design).images_per_second, numpy_rate(function, inputs, by_column)
    dsps = network.design.summary.boards[0].dsp
    return f"`{name}`", widths, f"{error:.1%}", dsps, *(f"{rate / 1e6:.1f}" for rate in rates)


if __name__ == "__main__":
    headings = ["Example", "Network", "Error", "DSPs", "Simulated, million/s", "NumPy, million/s"]
    print_table("The examples", headings, map(row, TAKES_COLUMNS))

"""Fits the planner's LUT weights to Yosys: python bench/fit_costs.py WORK_FOLDER [MODEL...]

It rewrites those rows of lut_weights.toml, and prints each sample's synthesised and predicted size.
"""

import argparse
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cases import DEFAULTS
from kinds import ASSORTED, CURVES, REGRESSION, synthesised
from samples import Sample, planned_kernels
from scipy.optimize import nnls

from gradchain.hwgen.graph import Network
from gradchain.hwgen.kernels.base import WEIGHTS_FILE, Terms
from gradchain.hwgen.plan.cost.totals import kernel_cost, storage_cost
from gradchain.sim.synthesis import Usage

PLANS: dict[str, tuple[str | Network, dict[str, Any]]] = {
    "vgg16": ("vgg16", DEFAULTS),
    "alexnet": ("alexnet", DEFAULTS),
    "u55c": ("vgg16", {"board": "u55c", "boards": 4, "batch_size": 256}),
    "on_chip": ("alexnet", {"boards": 20, "on_chip": True}),
    "tiny": ("tiny", {"boards": 2, "max_dsp": 64}),
    "assorted": (ASSORTED, {"board": "u55c", "max_dsp": 4000}),
    "narrow": (ASSORTED, {"max_dsp": 800}),
    "curves": (CURVES, {"max_dsp": 2000, "precision": "int8"}),
    "curves16": (CURVES, {"max_dsp": 2000, "precision": "int16"}),
    "regression": (REGRESSION, {}),
}
# Kernels of each template. The rest get one more than their model has terms.
SAMPLES = {"regroup": 24, "round": 8, "update": 4, "queue": 4, "banks": 3, "fork": 4, "pack": 6, "unpack": 6}
SAMPLES |= dict.fromkeys(("convolve", "gradient", "streamed_gradient"), 5) | {"streamed_convolve": 7}
SAMPLES |= {"affine": 10, "moments": 8, "drift": 8, "pointwise": 8}


def model_of(sample: Sample) -> tuple[str, Terms]:
    return sample.kernel.spec.lut_row, {"fixed": 1, **sample.kernel.spec.lut_terms()}


def choose(samples: list[Sample], most_dsps: int) -> Iterator[Sample]:
    """For each template, kernels of different shapes from the narrowest to the widest."""
    by_kind: dict[tuple[str, str], dict[tuple[int, ...], Sample]] = defaultdict(dict)
    for sample in samples:
        kernel = sample.kernel
        widths = [stream.bits for stream in (*kernel.inputs.values(), *kernel.outputs.values())]
        shape = (kernel_cost(kernel).dsp, sum(widths), *widths)
        by_kind[sample.kind, model_of(sample)[0]].setdefault(shape, sample)
    for (kind, _), shapes in by_kind.items():
        ordered = sorted(shapes)
        count = SAMPLES.get(kind, len(model_of(shapes[ordered[0]])[1]) + 1)
        for index in sorted({int((place + 0.5) * len(ordered) / count) for place in range(count)}):
            if ordered[index][0] <= most_dsps:
                yield shapes[ordered[index]]


def fit(measured: list[tuple[Sample, Usage]]) -> tuple[Terms, list[float]]:
    """Weights, none negative, and the LUTs that they give each sample."""
    names = list(model_of(measured[0][0])[1])
    terms = np.array([list(model_of(sample)[1].values()) for sample, _ in measured], float)
    storage = np.array([storage_cost(sample.kernel).lut for sample, _ in measured])
    luts = np.array([usage.lut for _, usage in measured])
    # Between absolute error, which would ignore the small kernels, and relative, which would bias totals.
    trust = 1 / np.sqrt(luts)
    weights, _ = nnls(terms * trust[:, None], (luts - storage) * trust)
    return dict(zip(names, weights, strict=True)), list(terms @ weights + storage)


def row(model: str, weights: Terms) -> str:
    listed = ", ".join(f"{name} = {round(weight, 3):g}" for name, weight in weights.items())
    return f"{model} = {{ {listed} }}\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("models", nargs="*", help="rows of lut_weights.toml; all of them by default")
    parser.add_argument("--most-dsps", type=int, default=600, help="leave out larger tiles, to save time")
    parser.add_argument("--plan", action="append", choices=PLANS, help="sample only these plans")
    options = parser.parse_args()
    by_model: dict[str, list[Sample]] = defaultdict(list)
    candidates = [
        sample
        for name, (network, chosen) in PLANS.items()
        if name in (options.plan or PLANS)
        for sample in planned_kernels(options.work / name, network, **chosen)
    ]
    for sample in choose(candidates, options.most_dsps):
        by_model[model_of(sample)[0]].append(sample)
    weights = tomllib.loads(WEIGHTS_FILE.read_text())
    for model in options.models or sorted(by_model):
        measured = [
            (sample, synthesised(*sample.lowered(), sample.request.board.dsp_type))
            for sample in by_model[model]
        ]
        weights[model], fitted = fit(measured)
        print(f"{row(model, weights[model])}  synthesised / predicted:")
        for (sample, usage), luts in zip(measured, fitted, strict=True):
            cost = kernel_cost(sample.kernel)
            print(
                f"  {sample.folder.name:10}{sample.kernel.name:46} DSP {usage.dsp}/{cost.dsp}  "
                f"BRAM {usage.bram:g}/{cost.bram:g}  URAM {usage.uram}/{cost.uram}  "
                f"LUT {usage.lut}/{luts:.0f}",
                flush=True,
            )
    heading = "# LUTs for each of a kernel's `lut_terms`. Written by bench/fit_costs.py.\n"
    WEIGHTS_FILE.write_text(heading + "".join(row(*entry) for entry in sorted(weights.items())))


if __name__ == "__main__":
    main()

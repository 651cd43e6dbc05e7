"""Synthesises the fullest board of headline designs: python bench/fullest_board.py [MODEL...]

Each is on 15 VC709 at batch 256. It prints Yosys's totals beside the plan's, and fails if one is over
the budget.
"""

import argparse
import sys
from tempfile import TemporaryDirectory

from cases import DEFAULTS
from common import print_table

import gradchain

MODELS = ("alexnet", "vgg16", "resnet18")  # the planner's costs are fitted to the first two, and not the last
KEYS = ("dsp", "bram", "lut")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    rows, overfull = [], []
    for model in parser.parse_args().models:
        with TemporaryDirectory() as folder:
            design = gradchain.generate(model, out=folder, **DEFAULTS)
            budget, planned = design.summary.budget, design.summary.boards
            shares = [sum(getattr(board, key) / getattr(budget, key) for key in KEYS) for board in planned]
            (found,) = gradchain.synth(design, boards=[shares.index(max(shares))]).boards
        pairs = (f"{getattr(found, key):,g} / {getattr(found.planned, key):,g}" for key in KEYS)
        rows.append([model, found.board, *pairs])
        print(*rows[-1], sep="  ", file=sys.stderr)
        if any(getattr(found, key) > getattr(budget, key) for key in KEYS):
            overfull.append(model)
    rows.append(["The budget", "", *(getattr(budget, key) for key in KEYS)])
    print_table(
        "The fullest board (synthesised / predicted)", ["Network", "Board", "DSP", "BRAM", "LUT"], rows
    )
    if overfull:
        sys.exit(f"Over the budget: {', '.join(overfull)}.")


if __name__ == "__main__":
    main()

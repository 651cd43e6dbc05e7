"""Prints docs/performance.md's comparison with FPDeep on its own terms: 16 bits, 210 MHz, VC709.

python bench/fpdeep.py FOLDER [JOBS]

It lists every known difference, and writes fpdeep.csv and fpdeep.png in FOLDER.
"""

import csv
import sys
from pathlib import Path

from cases import FPDEEP_GOPS, Case, results
from common import print_table
from matplotlib.figure import Figure

CURVE = (15, 32, 64, 100)
DIFFERENCES = (
    "The paper's figures are recalled, not checked against its text. 210 MHz is the clock that they imply.",
    "Ours are simulated. No board has run them, and no vendor tool has confirmed the clock.",
    "We keep large stores in DRAM. FPDeep's convolutions use only the chips' own RAM.",
    "Our rates include the dense layers, dropout, the loss and the update with 32-bit masters and momentum.",
    "We cut layers so that slices own their outputs. FPDeep's partitions send partial sums across links.",
    "Our AlexNet is torchvision's, with 64 first filters and no groups, not the original with two groups.",
    "Our batch is 256, with the default lags, on links of 125 Gb/s each way.",
    "We use at most 80% of the DSPs and RAM, and count no backward pass for the first layer.",
)


def case(model: str, boards: int) -> Case:
    return Case(model, {"boards": boards, "precision": "int16", "clock_mhz": 210})


def main(folder: str, jobs: str = "1") -> None:
    out = Path(folder)
    cases = [*(case(model, CURVE[0]) for model in FPDEEP_GOPS), *(case("vgg16", n) for n in CURVE[1:])]
    found = results(cases, out, int(jobs))
    headings = ["Network", "Boards", "Simulated", "Predicted", "FPDeep, recalled"]
    rows = [
        [
            c.model,
            c.options["boards"],
            round(found[c.name].simulated),
            round(found[c.name].predicted),
            FPDEEP_GOPS[c.model] if c.options["boards"] == CURVE[0] else "",
        ]
        for c in cases
    ]
    print_table("GOPS per board at 16 bits and 210 MHz", headings, rows)
    print("", *(f"- {difference}" for difference in DIFFERENCES), sep="\n")
    with (out / "fpdeep.csv").open("w", newline="") as file:
        csv.writer(file).writerows([headings, *rows])

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    totals = [found[case("vgg16", boards).name].simulated * boards / 1000 for boards in CURVE]
    linear = [FPDEEP_GOPS["vgg16"] * boards / 1000 for boards in CURVE]
    axes.plot(CURVE, totals, "o-", label="gradchain (simulated)")
    axes.plot(CURVE, linear, "--", label="FPDeep's rate per board (recalled), scaled linearly")
    axes.set(title="VGG-16 at 16 bits and 210 MHz", xlabel="VC709 boards", ylabel="TOPS", xlim=0, ylim=0)
    axes.legend()
    figure.savefig(out / "fpdeep.png", dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])

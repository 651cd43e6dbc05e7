"""Prints the simulated and predicted rates of docs/performance.md, and the README's.

python bench/performance.py FOLDER [JOBS]

FOLDER keeps the results, so that a run can be resumed.
"""

import sys
from collections import defaultdict
from pathlib import Path

from cases import FPDEEP_GOPS, Case, Result, results
from common import print_table

MODELS = tuple(FPDEEP_GOPS)
# Images/s and GOP/J of one H100 80GB HBM3, recorded from a single run by the method of gpu.py.
H100 = {"alexnet": (35666, 282), "vgg16": (3337, 456), "vgg19": (2932, 504)}

VARIANTS = {
    "250 MHz, batch 256, 125 Gb/s": {},
    "210 MHz": {"clock_mhz": 210},
    "Batch 32": {"batch_size": 32},
    "The stock board's 20 Gb/s": {"link_gbps": 20},
}
LONGER = [
    *(Case(model, {"boards": boards}) for boards in (32, 64, 100) for model in ("vgg16", "vgg19")),
    *(Case("alexnet", {"boards": boards, "link_gbps": 250}) for boards in (32, 64)),
]
VGG16_ON_U55C = Case("vgg16", {"board": "u55c", "boards": 8, "link_gbps": 100})
OTHERS = {
    "VGG-16, 8 U55C at 300 MHz, 100 Gb/s": VGG16_ON_U55C,
    "AlexNet, 15 VC709, `--on-chip`": Case("alexnet", {"on_chip": True}),
    "VGG-16, 100 VC709, `--on-chip`": Case("vgg16", {"boards": 100, "on_chip": True}),
    "Prime channel counts, 17 VC709": Case("primes", {"boards": 17}),
    "Odd channel counts, 13 VC709": Case("odds", {"boards": 13}),
    "Odd channel counts, 37 VC709": Case("odds", {"boards": 37}),
}
DEEP = {
    "ResNet-18, 4 U55C": Case("resnet18", {"board": "u55c", "boards": 4, "link_gbps": None}),
    "MobileNetV2, 4 U55C": Case("mobilenet_v2", {"board": "u55c", "boards": 4, "link_gbps": None}),
    "MobileNetV2, 6 Arria 10": Case("mobilenet_v2", {"board": "arria10", "boards": 6, "link_gbps": None}),
}
README = {
    "AlexNet, VGG-16 and VGG-19 on 15 VC709 (250 MHz, 125 Gb/s)": [Case(model) for model in MODELS],
    "VGG-16 on 100 VC709": [Case("vgg16", {"boards": 100})],
    "VGG-16 on 8 U55C (300 MHz)": [VGG16_ON_U55C],
    "ResNet-18 and MobileNetV2 on 4 U55C": [DEEP["ResNet-18, 4 U55C"], DEEP["MobileNetV2, 4 U55C"]],
}

Found = dict[str, Result]


def both(result: Result) -> str:
    return f"{result.simulated:,.0f} ({result.predicted:,.0f})"


def print_15_boards(found: Found) -> None:
    rows = [
        [title, *(both(found[Case(model, changes).name]) for model in MODELS)]
        for title, changes in VARIANTS.items()
    ]
    gains = (f"{found[Case(model).name].simulated / theirs:.2f}" for model, theirs in FPDEEP_GOPS.items())
    rows += [["FPDeep, 16 bits, recalled", *FPDEEP_GOPS.values()], ["The first row over FPDeep's", *gains]]
    print_table("15 boards", ["GOPS per board", *MODELS], rows)


def print_longer_chains(found: Found) -> None:
    rows = []
    for case in LONGER:
        result, chain = found[case.name], (case.options["boards"], case.options["link_gbps"])
        share = result.simulated / found[Case(case.model).name].simulated
        rows.append([case.model, *chain, both(result), f"{share:.0%}", result.limit])
    headings = ["Network", "Boards", "Gb/s", "GOPS per board", "Of 15 boards'", "Limit"]
    print_table("Longer chains", headings, rows)


def print_other_chains(found: Found) -> None:
    rows = [[title, both(found[case.name]), found[case.name].limit] for title, case in OTHERS.items()]
    print_table("Other chains", ["Chain", "GOPS per board", "Limit"], rows)


def print_branching_networks(found: Found) -> None:
    rows = []
    for title, case in DEEP.items():
        result = found[case.name]
        share = f"{result.simulated / result.peak:.0%}"
        rows.append([title, both(result), result.images_per_second, share, result.limit])
    headings = ["Chain", "GOPS per board", "Images/s", "Of the DSPs' peak", "Limit"]
    print_table("Branching networks", headings, rows)


def print_plans_errors(found: Found) -> None:
    errors = defaultdict(list)
    for result in found.values():
        errors[result.limit].append(result.predicted / result.simulated - 1)
    rows = [[limit, len(each), f"{min(each):+.1%}", f"{max(each):+.1%}"] for limit, each in errors.items()]
    print_table("The plan beside the simulation", ["Limit", "Chains", "Lowest error", "Highest error"], rows)


def print_beside_a_gpu(found: Found) -> None:
    rows = []
    for model in MODELS:
        result = found[Case(model).name]
        rows.append([model, result.images_per_second, result.simulated / result.watts, *H100[model]])
    headings = [
        "Network",
        "15 VC709, images/s",
        f"GOP/J at {result.watts:.0f} W",
        "H100, images/s",
        "H100, GOP/J",
    ]
    print_table("Beside a GPU", headings, rows)


def print_readme(found: Found) -> None:
    rows = []
    for title, cases in README.items():
        *others, last = (f"{found[case.name].simulated:,.0f}" for case in cases)
        rows.append([title, f"{', '.join(others)} and {last}" if others else last])
    print_table("README", ["Work, at int8 and batch 256", "GOPS per board, simulated"], rows)


def main(folder: str, jobs: str = "1") -> None:
    headline = [Case(model, changes) for changes in VARIANTS.values() for model in MODELS]
    found = results([*headline, *LONGER, *OTHERS.values(), *DEEP.values()], Path(folder), int(jobs))
    print_15_boards(found)
    print_longer_chains(found)
    print_other_chains(found)
    print_branching_networks(found)
    print_plans_errors(found)
    print_beside_a_gpu(found)
    print_readme(found)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Runs `gradchain verify` on two designs: python bench/verified.py [--only MODEL...]

It prints their benches, how busy their tiles are, and a clean link's payload. It fails if a bench does.
"""

import argparse
import sys
from tempfile import TemporaryDirectory

from common import print_table

import gradchain

DESIGNS = {"tiny": {"boards": 2}, "lenet5": {"boards": 3, "max_dsp": 256}}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=DESIGNS, default=DESIGNS)
    designs, tiles = [], []
    for model in parser.parse_args().only:
        with TemporaryDirectory() as folder:
            result = gradchain.verify(gradchain.generate(model, out=folder, **DESIGNS[model]), seed=0)
        if result.failed:
            sys.exit(f"{model}: {result.failed} benches failed. The first: {result.failures[0].problems[0]}")
        waiting = {kernel: share for kernel, share in result.tile_use.items() if share < 1}
        tiles += [[f"`{model}`", f"`{kernel}`", f"{share:.1%}"] for kernel, share in sorted(waiting.items())]
        options = "".join(f" --{key.replace('_', '-')} {value}" for key, value in DESIGNS[model].items())
        busy = f"{len(result.tile_use) - len(waiting)} of {len(result.tile_use)}"
        designs.append(
            [f"`{model}{options}`", result.passed, busy, f"{min(result.link_payload.values()):.1%}"]
        )
    headings = ["Design", "Benches", "Tiles that fire on every cycle", "A clean link's payload"]
    print_table("Verification (simulated)", headings, designs)
    print_table("The other tiles (simulated)", ["Design", "Kernel", "Fires on"], tiles)


if __name__ == "__main__":
    main()

"""Trains `tiny` on two boards under Verilator, over several wires: python bench/wires.py [--only WIRES...]

It prints Verilator's own speed, and then the cycles for a batch beside the timed simulation's. It fails
unless every run gives the reference's weights.
"""

import argparse
import os
import sys
from collections.abc import Iterator
from tempfile import TemporaryDirectory

import numpy as np
from common import Cells, cpu_seconds, print_table

import gradchain
from gradchain.hwgen.rtl import open_rtl
from gradchain.sim import timed
from gradchain.sim.tools import VERILATOR, ensure_tool
from gradchain.sim.verilator.build import build

WIRES = ("gbps=20", "gbps=20,loss=0.01,damage=0.01", "gbps=10", "gbps=5")
BATCH, STEPS = 4, 20
TIMED = 15  # batches: a multiple of the three in flight, whose results may come in a bunch


def train(design: gradchain.Design, steps: int = STEPS, **options) -> gradchain.Run:
    rng, network = np.random.default_rng(0), design.manifest.network
    samples = rng.standard_normal((STEPS * BATCH + 1, *network.input_shape))
    labels = rng.integers(network.classes, size=len(samples))
    data = {"x_train": samples[1:], "y_train": labels[1:], "x_test": samples[:1], "y_test": labels[:1]}
    return gradchain.train(design, data=data, steps=steps, lag_warmup=0, **options)


def timed_cycles(design: gradchain.Design, gbps: float) -> float:
    """Of the same design on wires of that rate. One planned for them would need another build."""
    surroundings = design.manifest.surroundings.model_copy(update={"link_gbps": gbps})
    manifest = design.manifest.model_copy(update={"surroundings": surroundings})
    return timed.simulate(design.path, manifest).cycles_per_batch


def print_speed(design: gradchain.Design) -> None:
    """The rate is that of a longer run's extra batches, which leaves out the loading and the export."""
    marks = [cpu_seconds()]
    build(open_rtl(design.path, design.manifest))
    marks.append(cpu_seconds())
    cycles = []
    for steps in (1, STEPS):
        cycles.append(train(design, steps, device="verilator").arrivals[-1].cycle)
        marks.append(cpu_seconds())
    building, short, long = np.diff(marks)
    print(
        f"The {len(design.manifest.kernels)} kernels take {building:.0f} CPU seconds to build, and then run "
        f"{round((cycles[1] - cycles[0]) / (long - short), -3):,.0f} cycles a CPU second (measured)."
    )


def rows(design: gradchain.Design, settings: list[str]) -> Iterator[Cells]:
    expected = train(design, device="reference").states
    for setting in settings:
        wires = gradchain.Wires.parse(setting)
        run = train(design, device="verilator", wires=wires)
        if not all(np.array_equal(run.states[name].master, state.master) for name, state in expected.items()):
            sys.exit(f"With {setting}, the weights differ from the reference's.")
        arrivals = [arrival.cycle for arrival in run.arrivals if arrival.training]
        cycles = (arrivals[-1] - arrivals[-1 - TIMED]) / TIMED
        if wires.loss or wires.damage:  # which the timed simulation does not model
            yield f"`{setting}`", cycles, "", ""
        else:
            modelled = timed_cycles(design, wires.gbps)
            yield f"`{setting}`", cycles, modelled, f"{modelled / cycles - 1:+.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=WIRES, default=WIRES, metavar="WIRES")
    settings = parser.parse_args().only
    with TemporaryDirectory() as folder, TemporaryDirectory() as cache:
        # The build starts from an empty cache, but Verilator is not fetched again.
        os.environ.update(ensure_tool(VERILATOR).environment, GRADCHAIN_CACHE=cache)
        design = gradchain.generate("tiny", boards=2, max_dsp=60, batch_size=BATCH, out=folder)
        print_speed(design)
        title = f"Cycles a training batch, over the last {TIMED} (simulated)"
        print_table(title, ["`--wires`", "Verilator", "`simulate`", "Its error"], rows(design, settings))


if __name__ == "__main__":
    main()

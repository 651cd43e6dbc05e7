"""A skip connection's FIFO must hold what the long branch needs before it gives its first result."""

from dataclasses import replace

import pytest
from equality import growing_data, train_shadowed

import gradchain
from gradchain.hwgen.design.folder import write_design
from gradchain.hwgen.graph import SAMPLE, Add, Conv, Dense, Flatten, Network
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.targets.sources import design_files

NETWORK = Network(
    "skips",
    (1, 8, 8),
    (
        Conv("conv", 1, 1, bias=False),
        Add("short", inputs=(SAMPLE, "conv")),
        Conv("first", 1, 3, padding=1, bias=False, frozen=("weight",)),
        Conv("second", 1, 3, padding=1, bias=False, frozen=("weight",)),
        Add("long", inputs=("short", "second")),
        Flatten("flatten"),
        Dense("fc", 2, bias=False, frozen=("weight",)),
    ),
)


@pytest.fixture(scope="module")
def plan():
    return make_plan(make_request(NETWORK, max_dsp=24, batch_size=2))


def written(plan, folder):
    write_design(design_files(plan), folder)
    return gradchain.Design.open(folder)


def with_shallow_skip(plan):
    """Every FIFO from where the branches part to the addition gets a depth of 2. Also gives their names."""
    kernels = plan.netlist.kernels
    writers = {stream.name: kernel for kernel in kernels for stream in kernel.outputs.values()}
    skip = [next(kernel for kernel in kernels if kernel.name == "long_forward").inputs["branch_0"].name]
    while len(writers[skip[-1]].outputs) == 1:
        skip += [stream.name for stream in writers[skip[-1]].inputs.values()]

    def cut(ports):
        return {port: replace(it, depth=2) if it.name in skip else it for port, it in ports.items()}

    kernels = tuple(replace(it, inputs=cut(it.inputs), outputs=cut(it.outputs)) for it in kernels)
    return replace(plan, netlist=replace(plan.netlist, kernels=kernels)), skip


def test_the_planned_depth_suffices_and_a_depth_of_2_is_reported_as_a_deadlock(plan, tmp_path):
    """One test, so that the designs share their compiled kernels."""
    design, data = written(plan, tmp_path / "planned"), growing_data(NETWORK, 8)
    train_shadowed(design, data, exact=True, epochs=1)
    assert gradchain.simulate(design, batches=3).cycles_per_batch > 0

    shallow, skip = with_shallow_skip(plan)
    design = written(shallow, tmp_path / "shallow")
    with pytest.raises(gradchain.RunError, match=rf"deadlock: .*{skip[0]} full \(2/2\)"):
        train_shadowed(design, data, exact=True, epochs=1)
    with pytest.raises(gradchain.RunError, match=rf"Deadlock in batch 1: .*finds {skip[-1]} full"):
        gradchain.simulate(design, batches=3)

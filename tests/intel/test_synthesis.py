"""`synth` counts an Intel DSP block as the planner does."""

import pytest

import gradchain
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.rtl import DesignRtl
from gradchain.sim.synthesis import Yosys, synthesis_job

NETWORK = Network("small", (2, 4, 4), (Conv("conv", 4, 3, 1, 1), Flatten("flatten"), Dense("fc", 3)))


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_block_takes_two_of_a_tiles_products(tmp_path, precision):
    options = {"board": "520n", "precision": precision, "max_dsp": 40}
    design, request = gradchain.generate(NETWORK, out=tmp_path, **options), make_request(NETWORK, **options)
    planned = next(kernel for kernel in make_plan(request).netlist.kernels if kernel.name == "conv_forward_0")
    kernel = next(kernel for kernel in design.manifest.kernels if kernel.name == planned.name)
    job, (m, n, k) = synthesis_job(DesignRtl(design.path, design.manifest), kernel), planned.spec.tile
    assert Yosys("Intel18x19").count(job).dsp == kernel_cost(planned).dsp == m * n * k / 2

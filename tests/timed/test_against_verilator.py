"""The timed simulation counts the cycles that the RTL takes."""

from contextlib import closing

import pytest
from equality import growing_data
from placing import generate_with
from rtl.designs import SMALL

import gradchain
from gradchain.host.training import Settings, train
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.sim.verilator.device import VerilatorDevice


def test_a_chain_with_stores_in_dram_and_on_a_neighbour(tmp_path):
    stores = Storage(Store("dram", 2), Store("neighbour", 2), Store("dram", 2), "dram", "neighbour")
    design = generate_with(
        SMALL, {"conv": Storage(), "fc": stores}, tmp_path, boards=2, max_dsp=24, batch_size=8
    )
    manifest = design.manifest
    assert {"stores/mover", "stores/ram", "link/send"} <= {kernel.template for kernel in manifest.kernels}

    settings = Settings(batch_size=8, lag=manifest.lag, dense_lag=manifest.dense_lag, steps=12)
    wires = gradchain.Wires(gbps=manifest.surroundings.link_gbps)
    with closing(VerilatorDevice(design.path, manifest, wires)) as device:
        train(device, SMALL, manifest.precision, growing_data(SMALL, 14 * 8), settings)
        cycles = [arrival.cycle for arrival in device.arrivals if arrival.training]

    assert gradchain.simulate(design).cycles_per_batch == pytest.approx((cycles[8] - cycles[2]) / 6, rel=0.03)

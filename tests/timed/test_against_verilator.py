"""The timed simulation counts the cycles that the RTL takes."""

from contextlib import closing

import pytest
from assorted import RESIDUAL
from equality import Shadowed, growing_data
from placing import generate_with
from rtl.designs import SMALL

import gradchain
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.graph import Dense, Flatten, Network, ReLU
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.sim.verilator.device import VerilatorDevice


def cycles_in_verilator(design):
    manifest = design.manifest
    network, batch = manifest.network, manifest.batch_size
    settings = Settings(batch_size=batch, lag=manifest.lag, dense_lag=manifest.dense_lag, steps=12)
    wires = gradchain.Wires(gbps=manifest.surroundings.link_gbps)
    with closing(VerilatorDevice(design.path, manifest, wires)) as device:
        data = growing_data(network, 14 * batch)
        train(Shadowed(device, manifest), network, manifest.precision, data, settings)
        cycles = [arrival.cycle for arrival in device.arrivals if arrival.training]
    return (cycles[8] - cycles[2]) / 6


def test_a_chain_with_stores_in_dram_and_on_a_neighbour(tmp_path):
    stores = Storage(Store("dram", 2), Store("neighbour", 2), Store("dram", 2), "dram", "neighbour")
    design = generate_with(
        SMALL, {"conv": Storage(), "fc": stores}, tmp_path, boards=2, max_dsp=24, batch_size=8
    )
    templates = {kernel.template for kernel in design.manifest.kernels}
    assert {"stores/mover", "stores/ram", "link/send"} <= templates
    assert gradchain.simulate(design).cycles_per_batch == pytest.approx(cycles_in_verilator(design), rel=0.03)


def test_a_mover_that_writes_new_weights_a_word_at_a_time(tmp_path):
    network = Network("stored", (1, 1, 40), (Flatten("flatten"), Dense("fc", 9, bias=False), ReLU("relu")))
    store = Store("dram", 2)
    stores = Storage(store, store, store, "dram", "dram", "dram")
    # One slice each way: more would fill the DRAM's bandwidth, which Verilator's movers do not share.
    design = generate_with(network, {"fc": stores}, tmp_path, max_dsp=10, batch_size=4)
    result = gradchain.simulate(design)
    assert result.cycles_per_batch == pytest.approx(cycles_in_verilator(design), rel=0.03)
    assert sum(stretch.share for stretch in result.critical_path if stretch.kind == "mover") > 0.2


@pytest.mark.slow
def test_a_residual_network_with_normalisation(tmp_path):
    design = generate_with(RESIDUAL, None, tmp_path, max_dsp=80, batch_size=4)
    assert gradchain.simulate(design).cycles_per_batch == pytest.approx(cycles_in_verilator(design), rel=0.03)

"""The squared error and the outputs' port, in Verilog."""

from contextlib import closing

import numpy as np
import pytest
from regression.regressors import X, Y, fit

import gradchain
from gradchain.host.data import DataOptions
from gradchain.host.data.inputs import load_inputs
from gradchain.host.prediction import loop as predicting
from gradchain.host.prediction.trained import Trained
from gradchain.hwgen.graph import Dense, Network
from gradchain.sim.verilator.device import VerilatorDevice

pytestmark = pytest.mark.slow


def test_the_benches_pass_the_loss(tmp_path):
    design = gradchain.generate(
        Network("line", (2, 1, 1), (Dense("fc", 3),), "mse"), precision="int8", batch_size=4, out=tmp_path
    )
    only = ["loss_squared_error"]
    sound = gradchain.verify(design, only=only)
    assert sound.passed and not sound.failed


def test_a_forward_only_chain_takes_a_sample_a_cycle_as_the_timed_simulation_says(tmp_path):
    run = fit((X, Y), steps=5)
    design = gradchain.generate(run, batch_size=256, out=tmp_path)
    network, trained = design.manifest.network, Trained.of(run)
    inputs = load_inputs(np.tile(X, (4, 1)), network, DataOptions())
    with closing(VerilatorDevice(design.path, design.manifest, None)) as device:
        device.load(trained.states)
        found = predicting.predict(device, network, run.precision, trained, inputs, 256)
        cycles = device.arrivals[2].cycle - device.arrivals[1].cycle
    assert np.array_equal(found.values[: len(X)], gradchain.predict(run, X, device="reference").values)
    assert cycles == gradchain.simulate(design).cycles_per_batch < 256 + 8

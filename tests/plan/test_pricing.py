"""What stores in DRAM cost while an update is spread over several samples."""

import pytest

from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.plan.builders.assembly import add_slice
from gradchain.hwgen.plan.circuit import Circuit
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.search.pricing import Pricer, paced_cost
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Storage, Store

BATCH, GROUP, UPDATE_SAMPLES = 256, 8, 128
CONV, DENSE = 3, 6  # stages


@pytest.fixture(scope="module")
def pace():
    request = make_request(builtin("alexnet"), boards=32, batch_size=BATCH, link_gbps=250)
    storage = {stage[0].name: Storage() for stage in request.network.stages}
    groups = Store("dram", GROUP)
    storage["classifier.4"] = Storage(
        groups, groups, Store("dram", 64), "dram", "dram", update_samples=UPDATE_SAMPLES
    )
    storage["features.8"] = Storage(sums=Store("dram", 13), masters="dram", update_samples=4)
    return Pace(request, 14_000, storage, 1)


def mover_cost(pace, stage, kind, channels, store):
    add_slice(circuit := Circuit(), pace, pace.stages[stage], kind, 0, (0, channels))
    (mover,) = (kernel for kernel in circuit.kernels if kernel.dram and store in kernel.name)
    return paced_cost(pace, mover)


def test_new_weights_are_written_within_the_updates_samples(pace):
    cost, weights = mover_cost(pace, DENSE, "forward", 320, "weights"), 320 * 4096
    assert cost.dram * pace.period == pytest.approx(weights / GROUP)
    assert cost.update_dram * pace.period == pytest.approx(weights / GROUP + weights / UPDATE_SAMPLES)


def test_a_convolution_goes_on_summing_during_a_dense_layers_update(pace):
    cost = mover_cost(pace, CONV, "backward", 8, "sums")
    assert cost.update_dram == cost.dram > 0


def test_no_narrower_slice_is_too_slow_for_its_new_weights(pace):
    """The search for a slice's width would stop at such a gap, and cut many uneven slices."""
    pricer = Pricer(pace)
    assert [width for width in range(20, 1000, 20) if not pricer.price(DENSE, "forward", width)] == []

import numpy as np
import pytest
from rehearsal import Rehearsal, random_samples, random_weights

from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Dense, Dropout, Network
from gradchain.hwgen.support.errors import InputError


def real(rehearsal, header, tensor):
    return np.ldexp(rehearsal.device.traces[-1][tensor], header.exponents[tensor])


@pytest.mark.parametrize("p", [0, 0.3, 0.5, 0.9])
def test_one_mask_scales_both_ways_and_evaluation_drops_nothing(p):
    rng = np.random.default_rng(1)
    network = Network("n", (5, 1, 1), (Dense("fc1", 2000), Dropout("drop", p), Dense("fc2", 3)))
    batch = random_samples(rng, network, 16)
    rehearsal = Rehearsal(network, "int16", Settings(batch_size=16), random_weights(rng, network), batch)

    header, _ = rehearsal.train(batch)
    mask = rehearsal.device.traces[-1]["drop.mask"]
    assert mask.mean() == pytest.approx(1 - p, abs=0.01)
    for before, after in (("fc1.output", "drop.output"), ("fc2.error", "drop.error")):
        expected = real(rehearsal, header, before) * mask / (1 - p)
        tolerance = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(real(rehearsal, header, after), expected, atol=tolerance)

    # Every sample draws its own mask, independently of its neighbours and of the last batch.
    rehearsal.train(batch)
    for other in (
        np.roll(mask, 1, axis=0),
        np.roll(mask, 1, axis=-1),
        rehearsal.device.traces[-1]["drop.mask"],
    ):
        assert (mask & other).mean() == pytest.approx((1 - p) ** 2, abs=0.01)

    header, _ = rehearsal.evaluate(batch)
    expected = real(rehearsal, header, "fc1.output")
    np.testing.assert_allclose(
        real(rehearsal, header, "drop.output"), expected, atol=1e-3 * np.abs(expected).max()
    )


@pytest.mark.parametrize("p", [-0.1, 1, float("nan")])
def test_a_share_out_of_range_is_refused(p):
    with pytest.raises(InputError, match=r"drop: p is .*\. Give 0 to 0\.99"):
        Network("n", (5, 1, 1), (Dropout("drop", p), Dense("fc", 3)))

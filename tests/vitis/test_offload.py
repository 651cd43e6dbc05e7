import pytest
from equality import growing_data, train_shadowed

import gradchain
from gradchain.host.device import opencl
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network, ReLU

LAYERS = [layer for n in range(4) for layer in (Conv(f"conv{n}", 4, 3, padding=1), ReLU(f"relu{n}"))]
NETWORK = Network("deep", (4, 4, 4), (*LAYERS, Flatten("flatten"), Dense("fc", 3)))
OPTIONS = {"boards": 4, "max_dsp": 90, "batch_size": 4}


def identities(design):
    return [board.identity for board in gradchain.builds(design).boards]


@pytest.mark.slow
def test_a_board_sheds_work_while_others_keep_their_bitstreams(tmp_path, monkeypatch):
    design = gradchain.generate(NETWORK, out=tmp_path, **OPTIONS)
    before, period, most = identities(design), design.summary.period, design.summary.boards[3].dsp * 3 // 4
    design = gradchain.generate(NETWORK, out=tmp_path, board_dsp=[f"3={most}"], **OPTIONS)
    after = identities(design)
    assert design.summary.boards[3].dsp <= most and design.summary.period == period
    assert after[:2] == before[:2] and after[3] != before[3]
    monkeypatch.setattr(opencl, "_LARGEST_BUFFER", 256)  # so that transfers take turns, as a large one's do
    train_shadowed(design, growing_data(NETWORK, 9))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        (["0:5"], "BOARD=DSPS"),
        ({0: 0}, "from 1 to"),
        ({7: 5}, "no work on board 7"),
        ({0: 1}, "cannot come down"),
    ],
)
def test_limits_that_cannot_be_kept(limits, message):
    with pytest.raises(gradchain.InputError, match=message):
        gradchain.plan(Network("small", (2, 1, 1), (Dense("fc", 2),)), board_dsp=limits)

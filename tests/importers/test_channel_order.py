"""Images with channels last. ONNX's evaluator and PyTorch are the referees."""

import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator
from torch import nn

import gradchain
from gradchain import InputError
from gradchain.hwgen.graph import torch_model
from gradchain.hwgen.importers import import_model

pytestmark = pytest.mark.filterwarnings("ignore::gradchain.ImportNotice")
FLAT = "f = Flatten(x) y = MatMul(f, w)"
JOINED = "r = Relu(x) f = Flatten(x) g = Flatten(r) c = Concat <axis=1> (f, g) y = MatMul(c, w)"


def file_of(written, shape, producer="", body=FLAT, declared=None):
    size = int(np.prod(shape)) * (2 if body == JOINED else 1)
    return written(body, declared or ",".join(map(str, ("N", *shape))), producer=producer, w=(size, 3))


@pytest.mark.parametrize("body", [FLAT, JOINED])
@pytest.mark.parametrize(
    ("shape", "producer", "given", "expected"),
    [
        ((6, 5, 3), "", None, (3, 6, 5)),
        ((6, 5, 1), "pytorch", None, (1, 6, 5)),
        ((6, 5, 3), "", (6, 5, 3), (3, 6, 5)),
        ((3, 6, 5), "tf2onnx", None, (3, 6, 5)),
        ((6, 5, 7), "tf2onnx", None, (7, 6, 5)),
        ((6, 6, 7), "pytorch", None, (6, 6, 7)),
        ((6, 6, 7), "", None, (7, 6, 6)),
        ((7, 6, 6), "", None, (7, 6, 6)),
        ((6, 5, 7), "", (7, 6, 5), (7, 6, 5)),
        ((6, 5, 7), "", (6, 5, 7), (6, 5, 7)),
        ((3, 3, 3), "", (3, 3, 3), (3, 3, 3)),
    ],
)
def test_a_flattened_image_gets_its_channels_first(written, body, shape, producer, given, expected):
    path = file_of(written, shape, producer, body)
    imported = import_model(path, given)
    network, x = imported.network, torch.randn(2, *shape)
    assert network.input_shape == expected
    images = x if expected == shape else x.permute(0, 3, 1, 2)
    logits = torch_model.run(network, torch_model.tensors(network, imported.weights, torch.float32), images)
    (own,) = ReferenceEvaluator(str(path)).run(None, {"x": x.numpy()})
    np.testing.assert_allclose(logits.detach(), own, atol=1e-4)


def test_open_sizes_take_an_input_shape_with_channels_first(written):
    path = file_of(written, (6, 5, 3), declared="N,H,W,3")
    assert import_model(path, "3,6,5").network.input_shape == (3, 6, 5)


@pytest.mark.parametrize(
    ("shape", "producer", "message"),
    [((6, 5, 7), "", "6,5,7 if they come first, or 7,6,5"), ((3, 3, 3), "tf2onnx", "nor its data shows")],
)
def test_an_order_that_nothing_shows_is_refused(written, shape, producer, message):
    with pytest.raises(InputError, match=message):
        import_model(file_of(written, shape, producer))


def test_a_convolution_settles_the_order(written):
    path = written("a = Conv(x, k) y = GlobalAveragePool(a)", "N,6,5,3", producer="tf2onnx", k=(2, 6, 1, 1))
    assert import_model(path).network.input_shape == (6, 5, 3)
    with pytest.raises(InputError, match="takes 6x5x3, not 3x6x5"):
        import_model(path, "3,6,5")


def test_a_module_takes_grey_images_with_channels_last_but_not_coloured_ones():
    module = nn.Sequential(nn.Flatten(), nn.Linear(90, 3))
    grey = import_model(module, (9, 10, 1))
    assert grey.network.input_shape == (1, 9, 10)
    np.testing.assert_array_equal(grey.weights["1.weight"], module[1].weight.detach())
    with pytest.raises(InputError, match=r"channels last.*Give 3,6,5 for images"):
        import_model(module, (6, 5, 3))


def test_a_design_predicts_from_the_files_own_arrays(written, tmp_path):
    path, x = file_of(written, (6, 5, 3)), torch.randn(4, 6, 5, 3).numpy()
    design = gradchain.generate(
        path, loss="mse", forward_only=True, precision="int16", out=tmp_path / "design"
    )
    (own,) = ReferenceEvaluator(str(path)).run(None, {"x": x})
    np.testing.assert_allclose(gradchain.predict(design, x, device="reference").values, own, atol=0.02)

"""The referees are the modules that the files came from, and ONNX's own models and operator tests."""

import random
import warnings
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch_models import Mixed, ResNet, headed, stirred

from gradchain import ImportNotice, InputError
from gradchain.hwgen.graph import torch_model
from gradchain.hwgen.importers import import_model, onnx_comparison, onnx_file, onnx_nodes, operations

pytestmark = pytest.mark.filterwarnings(
    "error::gradchain.ImportNotice", "ignore:The export of:gradchain.ImportNotice"
)
LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"
TRAINING = {"dynamo": False, "training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}


def assert_computes(imported, module):
    x = torch.randn(3, *imported.network.input_shape)
    logits = torch_model.run(
        imported.network, torch_model.tensors(imported.network, imported.weights, torch.float32), x
    )
    torch.testing.assert_close(logits.log_softmax(1), module.eval()(x).log_softmax(1))


def structure(network):
    return [(type(node.layer), node.output, node.parameters) for node in network.nodes]


@pytest.mark.parametrize(
    "options",
    [
        TRAINING | {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}},
        TRAINING | {"opset_version": 12},
        pytest.param({"optimize": False}, marks=pytest.mark.slow),
    ],
)
def test_an_export_for_training_is_the_modules_own_network(export, options):
    module = stirred(Mixed())
    path = export(module, (3, 8, 8), **options)
    with warnings.catch_warnings(action="error", category=ImportNotice):
        imported = import_model(path)
    assert structure(imported.network) == structure(import_model(module, (3, 8, 8)).network)
    assert imported.network.by_name["drop"].layer.p == 0.3
    module.load_state_dict({name: torch.tensor(values) for name, values in imported.weights.items()})
    assert_computes(imported, module)


@pytest.mark.parametrize(
    "options",
    [
        *({"dynamo": False, "opset_version": opset} for opset in (7, 9, 11, 13, 20)),
        pytest.param({"external_data": True}, marks=pytest.mark.slow),
        pytest.param({"dynamic_shapes": ({0: "batch"},)}, marks=pytest.mark.slow),
    ],
)
def test_a_default_export_says_what_it_may_have_lost(export, options):
    module = stirred(Mixed()).eval()
    folded = "" if options.get("opset_version") == 7 else "folded BatchNorm .* and "
    with pytest.warns(ImportNotice, match=f"may have {folded}removed Dropout"):
        imported = import_model(export(module, (3, 8, 8), **options))
    assert "hidden.bias" not in imported.weights
    assert_computes(imported, module)


def test_layers_keep_their_names_when_equal_weights_are_stored_once(export):
    module = ResNet(4, 2, 5).eval()
    imported = import_model(export(module, (3, 16, 16), batch=1, dynamo=False, do_constant_folding=False))
    module.load_state_dict({name: torch.tensor(values) for name, values in imported.weights.items()})
    assert_computes(imported, module)
    assert "layer2.0.downsample.0.weight" in import_model(export(module, (3, 16, 16), dynamo=False)).weights


@pytest.mark.parametrize("seed", range(40))
def test_random_pools_keep_their_meaning(export, seed):
    rng, shape = random.Random(seed), (2, 7, 6)
    kernel, stride, padding = ((rng.randint(*span), rng.randint(*span)) for span in ((2, 4), (1, 3), (0, 1)))
    options = {"ceil_mode": rng.random() < 0.5} | (
        {"count_include_pad": rng.random() < 0.5} if seed % 2 else {}
    )
    module = headed(shape, (nn.AvgPool2d if seed % 2 else nn.MaxPool2d)(kernel, stride, padding, **options))
    assert_computes(import_model(export(module, shape, dynamo=False)), module)


@pytest.mark.parametrize(
    ("node", "size", "output", "padding"),
    [
        ('Conv <auto_pad="SAME_UPPER", strides=[2,2]> (x, k)', 6, 3, (0, 1, 0, 1)),
        ('Conv <auto_pad="SAME_LOWER", strides=[2,2]> (x, k)', 6, 3, (1, 0, 1, 0)),
        ('Conv <auto_pad="VALID"> (x, k)', 6, 4, (0, 0, 0, 0)),
        ("Conv <pads=[0,1,2,1]> (x, k)", 6, 6, (0, 2, 1, 1)),
        ('MaxPool <auto_pad="SAME_UPPER", kernel_shape=[2,2], strides=[2,2]> (x)', 5, 3, (0, 1, 0, 1)),
        ('MaxPool <auto_pad="SAME_LOWER", kernel_shape=[2,2], strides=[2,2]> (x)', 5, 3, (1, 0, 1, 0)),
        ("MaxPool <pads=[0,0,1,1], kernel_shape=[2,2]> (x)", 5, 5, (0, 1, 0, 1)),
        ('AveragePool <auto_pad="SAME_LOWER", kernel_shape=[2,2]> (x)', 5, 5, (1, 0, 1, 0)),
        ("AveragePool <pads=[0,0,1,1], kernel_shape=[2,2]> (x)", 5, 5, (0, 1, 0, 1)),
        ("LRN <size=3, alpha=0.5> (x)", 5, 5, None),
    ],
)
def test_padding_of_every_form(written, node, size, output, padding):
    body = f"a = {node} b = Flatten(a) y = Gemm(b, w)"
    first = import_model(
        written(body, f"N,3,{size},{size}", k=(3, 3, 3, 3), w=(3 * output**2, 2))
    ).network.nodes[0]
    assert (first.output, getattr(first.layer, "padding", None)) == ((3, output, output), padding)


def test_added_constants_become_biases_and_sum_takes_many_inputs(written):
    body = "a = Conv(x, k) b = Add(a, c) r = Relu(b) s = Sum(b, r, b)"
    body += " f = Flatten(s) m = MatMul(f, w) y = Add(d, m)"
    network = import_model(written(body, k=(2, 1, 3, 3), c=(2, 1, 1), w=(32, 3), d=(3,))).network
    assert list(network.parameters.values()) == [(2, 1, 3, 3), (2,), (3, 32), (3,)]
    assert len(network.by_name["sum"].sources) == 3


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Gemm <alpha=2.0, transA=1> (x, w)", "gemm: alpha is 2.0 and transA is 1. Use 1.0 and 0"),
        ("y = Gemm <colour=1> (x, w)", "colour=1 is not supported"),
        ("a = Gemm(x, w) y = Gemm(a, w)", "uses w a second time"),
        ("v = Mul(w, w) y = Gemm(x, v)", "its weights are computed"),
        ("a = MatMul(x, w) b = Add(a, c) y = Add(a, b)", "it adds the constant c"),
        ("a = MatMul(x, w) i = Identity(a) b = Add(i, c) y = Add(a, b)", "it adds the constant c"),
        ("a, mask = Dropout(x) y = Gemm(mask, w)", "only the first output of Dropout"),
        ("a = Gemm(x, w) y = Flatten <axis=0> (a)", "changes the batch size"),
        ("a = Gemm(x, w) y = my.Relu(a)", "my.Relu is not supported"),
        ("y = Gemm(x, v)", "v is not made before it is read"),
        ("y = Gemm(x, c)", "c is 4 float32. Give it floats with 2 axes"),
        ("y = Gemm(x, wide)", "it is 4x5, but its layer needs 4x4"),
        ("a = Sin(x) b = Gemm <beta=0.5> (a, w, c) y = Celu(b)", r"(?s)Sin is not.*beta is 0.5.*Celu is not"),
    ],
)
def test_refusals(written, body, message):
    with pytest.raises(InputError, match=message):
        import_model(written(body, "N,4", w=(4, 4), c=(4,), wide=(5, 4)))


@pytest.mark.parametrize("batch", ["N", 1, 256])
@pytest.mark.parametrize(
    ("node", "layer"), [("Conv <{}> (x, k)", "conv"), ("MaxPool <{}, kernel_shape=[3,3]> (x)", "maxpool")]
)
def test_a_mistranslation_is_caught_at_full_size_though_the_outputs_hide_it(
    written, monkeypatch, batch, node, layer
):
    first = node.format('auto_pad="SAME_UPPER", strides=[2,2]')
    rest = f"b = GlobalAveragePool(a) s = Constant <value_ints=[{batch if batch != 'N' else 0}, -1]> ()"
    body = f"a = {first} {rest} r = Reshape(b, s) y = Gemm(r, w)"
    path = written(body, f"{batch},3,224,224", k=(3, 3, 3, 3), w=(3, 2))
    import_model(path)
    monkeypatch.setattr(operations, "same_padding", lambda *_, **__: (1, 0, 1, 0))
    with pytest.raises(InputError, match=f"^{layer}: .* does not compute what was imported"):
        import_model(path)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float64])
def test_floats_of_other_widths_are_checked_too(export, monkeypatch, dtype):
    module = nn.Sequential(nn.Linear(4, 5), nn.LeakyReLU(0.2), nn.Linear(5, 3)).to(dtype)
    path = export(module, (4,), dtype=dtype, dynamo=False)
    import_model(path)
    monkeypatch.setitem(
        onnx_nodes.HANDLERS, "LeakyRelu", lambda call, x, alpha: operations.clip(call.name, x, 0, None)
    )
    with pytest.raises(InputError, match=r"^ReLU 1: .* does not compute"):
        import_model(path)


@pytest.mark.parametrize(
    ("module", "name", "value", "reason"),
    [
        (onnx_file, "find_spec", lambda _: None, "that needs PyTorch"),
        (onnx, "__version__", "1.23.2", "that needs onnx 1.24"),
        (onnx_comparison, "_MOST_UNFOLDED", 143, "conv is too large"),
        (
            onnx_comparison,
            "evaluate",
            Mock(side_effect=NotImplementedError),
            "ONNX's evaluator fails on Conv",
        ),
    ],
)
def test_an_import_that_cannot_be_checked_says_so(written, monkeypatch, module, name, value, reason):
    monkeypatch.setattr(module, name, value)
    with pytest.warns(ImportNotice, match=f"m.onnx is not checked against the file's own results: {reason}"):
        import_model(written("a = Conv(x, k) y = GlobalAveragePool(a)", k=(2, 1, 3, 3)), forward_only=True)


@pytest.mark.parametrize("opset", [11, 17])
def test_an_axisless_squeeze_and_an_unread_branch_leave_the_check_running(written, opset):
    body = "t = Sin(x) a = Conv(x, k) b = GlobalAveragePool(a) s = Squeeze(b) f = Flatten(s) y = Gemm(f, w)"
    assert import_model(written(body, opset=opset, k=(2, 1, 3, 3), w=(2, 3))).network.classes == 3


def test_open_sizes_need_an_input_shape_and_fixed_ones_must_match_it(written):
    path = written("a = Conv(x, k) y = GlobalAveragePool(a)", "N,1,H,W", k=(2, 1, 3, 3))
    assert import_model(path, "1,5,7").network.input_shape == (1, 5, 7)
    for shape, message in ((None, "Give --input-shape"), ("2,5,7", r"takes 1x\?x\?, not 2x5x7")):
        with pytest.raises(InputError, match=message):
            import_model(path, shape)


def test_external_data_and_damaged_files(written, tmp_path):
    path = written("y = Gemm(x, w)", "N,4", w=(4, 3))
    expected, whole = import_model(path).weights, path.read_bytes()
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="m.data", size_threshold=0)
    np.testing.assert_equal(import_model(path).weights, expected)
    for damage in (lambda data: data.write_bytes(b"short"), Path.unlink):
        damage(tmp_path / "m.data")
        with pytest.raises(InputError, match="external data"):
            import_model(path)
    short = onnx.load_from_string(whole)
    short.graph.initializer[0].raw_data = bytes(8)
    for content in (
        b"",
        whole[:-9],
        short.SerializeToString(),
        b"version https://git-lfs.github.com/spec/v1\n",
    ):
        path.write_bytes(content)
        with pytest.raises(InputError, match="Export or download it again"):
            import_model(path)


# Parameters in millions; the shapes are checked against ONNX's own inference.
@pytest.mark.parametrize(
    ("name", "millions", "kinds"),
    [
        ("bvlc_alexnet", 61.0, {"local_response_norm", "dropout"}),
        ("vgg19", 143.7, {"dropout"}),
        ("zfnet512", 87.3, {"local_response_norm"}),
        ("resnet50", 25.6, {"norm", "add"}),
        ("squeezenet", 1.2, {"concat", "adaptive_avg_pool"}),
        ("inception_v1", 7.0, {"concat", "local_response_norm", "avg_pool"}),
    ],
)
def test_the_models_that_ship_with_onnx(name, millions, kinds, monkeypatch):
    if millions > 10:
        monkeypatch.setattr(onnx_comparison, "compare", lambda *_: None)  # which takes seconds for these
    path = LIGHT / f"light_{name}.onnx"
    network = import_model(path).network
    assert round(sum(map(np.prod, network.parameters.values())) / 1e6, 1) == millions
    assert kinds <= {layer.kind for layer in network.layers}
    model = onnx.shape_inference.infer_shapes(onnx.load(path))
    shapes = {
        info.name: [axis.dim_value for axis in info.type.tensor_type.shape.dim]
        for info in model.graph.value_info
    }
    theirs = [tuple(shapes[node.output[0]][1:]) for node in model.graph.node if node.op_type == "Conv"]
    assert [network.shapes[layer.name] for layer in network.layers if layer.kind == "conv"] == theirs

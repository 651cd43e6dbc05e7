"""PyTorch's own forward pass and autograd are the referees."""

import copy
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch.nn.utils import parametrizations, prune
from torch_models import Custom, Mixed, ResNet, headed, mobilenet_v2, stirred

from gradchain import ImportNotice, InputError
from gradchain.hwgen import graph
from gradchain.hwgen.graph import torch_model
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.importers import import_model, operations

pytestmark = pytest.mark.filterwarnings("error::gradchain.ImportNotice", "ignore:Using padding='same'")
SHAPE = (2, 6, 6)


def faithful(module, shape):
    """Imports it, and checks the loss and every gradient outside training."""
    imported = import_model(module, shape)
    network, source = imported.network, copy.deepcopy(module).double().eval()
    assert imported.weights.keys() == (network.parameters | network.buffers).keys()
    x, labels = torch.randn(3, *shape, dtype=torch.float64), torch.tensor([0, 1, 1])
    weights = torch_model.tensors(network, imported.weights)
    losses = [
        f.cross_entropy(torch_model.run(network, weights, x.view(3, *network.input_shape)), labels),
        f.cross_entropy(source(x.clone()), labels),
    ]
    torch.testing.assert_close(*losses)
    sum(losses).backward()
    gradients = imported.layout.state({name: weights[name].grad for name in network.parameters})
    for name, parameter in source.named_parameters():
        torch.testing.assert_close(gradients[name], parameter.grad)
    return network


def around(function, features=72, **parts):
    """`function` between a convolution and a dense layer."""
    return Custom(
        lambda m, x: m.fc(function(m, m.conv(x)).flatten(1)),
        conv=nn.Conv2d(2, 2, 1),
        fc=nn.Linear(features, 3),
        **parts,
    )


def kinds(network):
    return " ".join(layer.kind for layer in network.layers)


def test_a_module_of_most_layers_trains_as_itself_and_is_left_unchanged():
    module = stirred(Mixed()).eval()
    before, state = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    imported = import_model(module, (3, 8, 8))
    assert torch.equal(state, torch.get_rng_state())
    assert graph.Dropout("drop", 0.3) in imported.network.layers
    assert not any(inner.training or inner._forward_hooks for inner in module.modules())
    torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
    saved = {key: torch.tensor(values) for key, values in imported.layout.state(imported.weights).items()}
    torch.testing.assert_close(saved, dict(before), rtol=0, atol=0)
    imported.weights["out.bias"] += 1
    assert torch.equal(module.out.bias, before["out.bias"])
    faithful(module, (3, 8, 8))


# The counts are those in torchvision's documentation.
@pytest.mark.parametrize(
    ("name", "make", "count"), [("resnet18", ResNet, 11_689_512), ("mobilenet_v2", mobilenet_v2, 3_504_872)]
)
def test_a_built_in_is_what_its_module_imports_as(name, make, count):
    imported, expected = import_model(make(), (3, 224, 224)).network, builtin(name)
    assert sum(map(np.prod, expected.parameters.values())) == count
    assert [(node.name, node.layer.__class__, node.sources, node.window) for node in imported.nodes] == [
        (node.name, node.layer.__class__, node.sources, node.window) for node in expected.nodes
    ]
    assert imported.parameters == expected.parameters


@pytest.mark.parametrize(
    "flatten",
    [
        nn.Flatten(),
        lambda x: x.view(-1, 8),
        lambda x: x.view(x.size(0), -1),
        lambda x: x.contiguous().reshape(len(x), x.numel() // x.shape[0]),
        lambda x: torch.flatten(x, 2).flatten(start_dim=1),
    ],
)
def test_every_way_to_flatten_gives_one_network(flatten):
    module = Custom(lambda m, x: m.fc(flatten(m.conv(x))), conv=nn.Conv2d(1, 2, 3), fc=nn.Linear(8, 2))
    assert kinds(faithful(module, (1, 4, 4))) == "conv flatten dense"


@pytest.mark.parametrize(
    ("shape", "layers", "output", "padding"),
    [
        ((1, 6, 6), [nn.Conv2d(1, 1, 4, padding="same")], (1, 6, 6), (1, 2, 1, 2)),
        ((2, 4, 4), [nn.Conv2d(2, 3, 3, padding="same")], (3, 4, 4), (1, 1, 1, 1)),
        ((1, 6, 6), [nn.Conv2d(1, 1, (2, 3), padding="same", dilation=3)], (1, 6, 6), (1, 2, 3, 3)),
        ((1, 6, 6), [nn.Conv2d(1, 1, 3, padding="valid")], (1, 4, 4), (0, 0, 0, 0)),
        ((1, 6, 6), [nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(1, 1, 3, 2)], (1, 3, 3), (0, 1, 0, 1)),
        ((1, 6, 6), [nn.MaxPool2d(3, 2, ceil_mode=True)], (1, 3, 3), (0, 0, 0, 0)),
        ((1, 5, 5), [nn.ConstantPad2d((0, 1, 0, 1), -torch.inf), nn.MaxPool2d(2)], (1, 3, 3), (0, 1, 0, 1)),
        ((1, 5, 5), [nn.ReLU(), nn.ZeroPad2d((0, 1, 0, 1)), nn.MaxPool2d(2)], (1, 3, 3), (0, 1, 0, 1)),
        ((1, 2, 2), [nn.MaxPool2d(3, 2, padding=1)], (1, 1, 1), (1, 1, 1, 1)),
        ((1, 2, 2), [nn.AvgPool2d(2, 2, padding=1)], (1, 2, 2), (1, 1, 1, 1)),
        ((1, 2, 2), [nn.AvgPool2d(2, 2, 1, count_include_pad=False)], (1, 2, 2), (1, 1, 1, 1)),
        ((1, 2, 2), [nn.ZeroPad2d(1), nn.AvgPool2d(2, count_include_pad=False)], (1, 2, 2), (1, 1, 1, 1)),
    ],
)
def test_padding_becomes_four_numbers(shape, layers, output, padding):
    node = faithful(headed(shape, *layers), shape).nodes[-2]
    assert (node.output, node.layer.padding) == (output, padding)


def random_layer(rng, channels):
    def pair(low, high):
        return rng.randint(low, high), rng.randint(low, high)

    pool = {
        "kernel_size": pair(2, 3),
        "stride": pair(1, 3),
        "padding": pair(0, 1),
        "ceil_mode": rng.random() < 0.5,
    }
    return rng.choice(
        [
            nn.Conv2d(
                channels, channels, pair(1, 3), pair(1, 2), pair(2, 3), pair(1, 2), rng.choice([1, 2, 4])
            ),
            nn.MaxPool2d(**pool),
            nn.AvgPool2d(**pool, count_include_pad=rng.random() < 0.5),
            nn.AdaptiveAvgPool2d(pair(3, 7)),
            nn.BatchNorm2d(channels, eps=0.1, affine=rng.random() < 0.5),
            nn.LocalResponseNorm(rng.randint(1, 5), 0.5, 0.6, 2),
            nn.LeakyReLU(0.2),
            nn.Hardtanh(0, 0.5),
        ]
    )


@pytest.mark.parametrize("seed", range(40))
def test_random_layers_keep_their_meaning(seed):
    rng, shape = random.Random(seed), (4, 23, 20)
    faithful(stirred(headed(shape, nn.Conv2d(4, 4, 1), *(random_layer(rng, 4) for _ in range(3)))), shape)


def overwrites_its_input(m, x):
    view = x.flatten(1)
    return x.relu_().flatten(1) + view


@pytest.mark.parametrize(
    ("function", "features", "expected"),
    [
        (lambda m, x: x + f.relu(x, inplace=True), 72, "relu add"),
        (overwrites_its_input, 72, "relu add"),
        (lambda m, x: x.clone() + x.clamp_(min=0, max=1), 72, "relu add"),
        (lambda m, x: sum([x, torch.relu(x), 1.0 * x]), 72, "relu add add"),
        (lambda m, x: torch.cat((x.flatten(1), f.relu6(x).flatten(1)), dim=-1), 144, "relu concat"),
        (lambda m, x: x.mean((2, 3)), 2, "adaptive_avg_pool"),
        (lambda m, x: x.flatten(2).mean(-1), 2, "adaptive_avg_pool"),
        (lambda m, x: x.mean(3).mean(2), 2, "adaptive_avg_pool adaptive_avg_pool"),
        (lambda m, x: f.avg_pool2d(x, x.size()[2:]).squeeze(), 2, "avg_pool"),
        (lambda m, x: f.adaptive_max_pool2d(x, (None, 2)), 24, "max_pool"),
        (lambda m, x: f.dropout(x, 0.2, m.training, inplace=True) + x, 72, "dropout add"),
        (lambda m, x: f.dropout(x, 0.2) if m.training else x, 72, "dropout"),
        (lambda m, x: torch.dropout(x, 0.2, m.training), 72, "dropout"),
        (lambda m, x: (x.detach().sigmoid(), x.relu() if x.shape[1] == 2 else x)[1], 72, "relu"),
    ],
)
def test_functions_and_operations_in_place(function, features, expected):
    assert kinds(faithful(around(function, features), SHAPE)) == f"conv {expected} flatten dense"


def test_a_forward_hook_is_part_of_the_network():
    module = headed(SHAPE, nn.Conv2d(2, 2, 1))
    module[0].register_forward_hook(lambda _, __, output: output.relu())
    assert kinds(faithful(module, SHAPE)) == "conv relu flatten dense"


def test_no_bias_is_made_up():
    network = faithful(nn.Sequential(nn.Linear(1, 1, bias=False), nn.BatchNorm1d(1), nn.Linear(1, 2)), (1,))
    assert "0.bias" not in network.parameters


@pytest.mark.parametrize("last", [nn.Softmax(1), nn.LogSoftmax(-1), Custom(lambda m, x: x.softmax(1).log())])
def test_a_final_softmax_joins_the_loss(last):
    assert kinds(import_model(nn.Sequential(nn.Linear(4, 3), last), 4).network) == "flatten dense"


def test_frozen_parameters_and_modes():
    norms = [nn.BatchNorm2d(2, affine=affine) for affine in (True, True, False, False)]
    module = headed(SHAPE, nn.Conv2d(2, 2, 1), *norms)
    module[0].weight.requires_grad_(False)
    module[1].requires_grad_(False)
    module[3].eval()
    layers = import_model(module, SHAPE).network.layers
    assert (layers[0].frozen, [layer.fixed for layer in layers[1:5]]) == (
        ("weight",),
        [True, False, True, False],
    )
    with torch.inference_mode():
        layers = import_model(module.eval(), SHAPE).network.layers
    assert [layer.fixed for layer in layers[1:5]] == [True, False, False, False]


def test_weights_go_back_under_every_key():
    inner = nn.Linear(4, 4)
    module = Custom(
        lambda m, x: f.linear(m.again(x), m.w, m.b),
        inner=inner,
        again=nn.Sequential(inner),
        w=nn.Parameter(torch.randn(3, 4)),
        b=nn.Parameter(torch.randn(3)),
        spare=nn.Linear(1, 1),
    )
    with pytest.warns(ImportNotice, match="spare.weight, spare.bias: no layer uses them"):
        cases = [(module, import_model(module, 4)), (inner, import_model(inner, 4))]
    for source, imported in cases:
        state = imported.layout.state(
            {name: np.ones_like(values) for name, values in imported.weights.items()}
        )
        source.load_state_dict({key: torch.tensor(values) for key, values in state.items()})
    assert module(torch.ones(1, 4)).tolist() == [[21] * 3]


def test_half_precision_and_lazy_modules():
    module = nn.Sequential(nn.Linear(4, 5).bfloat16(), nn.LazyLinear(3))
    assert import_model(module, 4).weights["1.weight"].shape == (3, 5)
    assert module[0].weight.dtype == torch.bfloat16 and module[1].has_uninitialized_params()


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.view_as(x))
    backward = staticmethod(lambda _, error: -error)


def zeroes_a_slice(m, x):
    x[:, :1].relu_()
    return x


def clips_its_weights(m, x):
    m.fc.weight.data.clamp_(-0.01, 0.01)
    return x


def hooked():
    module = headed(SHAPE, nn.Conv2d(2, 2, 1))
    module[0].weight.register_hook(lambda gradient: gradient * 2)
    return module


def tied():
    module = headed(SHAPE, nn.Conv2d(2, 2, 1), nn.Conv2d(2, 2, 1))
    module[1].weight.data = module[0].weight.data
    return module


def layered(layer):
    return headed(SHAPE, nn.Conv2d(2, 2, 1), layer)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (Custom(lambda m, x: m.fc(x.view(-1, 4)), fc=nn.Linear(4, 2)), "view: it changes the batch size"),
        (around(lambda m, x: m.conv(x)), r"conv: it uses conv.weight a second time"),
        (around(lambda m, x: x.transpose(2, 3)), "transpose is not supported. Keep tensors"),
        (around(lambda m, x: x + 1), "add: it takes the number 1"),
        (around(lambda m, x: torch.ones(2, 6, 6) + x), "add starts from a tensor that is no layer's"),
        (around(lambda m, x: torch.add(x, x, alpha=2)), "alpha is 2. Use 1"),
        (around(lambda m, x: x + x.mean((2, 3), keepdim=True)), "adds 2x6x6 and 2x1x1"),
        (around(lambda m, x: x.mean(1), 36), r"over axes \(1,\)"),
        (around(lambda m, x: x.mean((2, 3), dtype=torch.float32), 2), "dtype=torch.float32 is not supported"),
        (around(lambda m, x: torch.cat([x, x], 2), 144), "joins along axis 2"),
        (around(lambda m, x: f.max_pool2d(x.view(-1, 2, 4, 9), 1)), "reads 2x6x6 values as 2x4x9"),
        (around(lambda m, x: x.to(torch.half).float()), "dtype is 'torch.float16'"),
        (around(lambda m, x: x.flatten(1).softmax(1)), "fc: it follows softmax"),
        (around(lambda m, x: x.detach()), "changes its gradient"),
        (around(lambda m, x: Reversed.apply(x)), "changes its gradient"),
        (around(lambda m, x: x if x.sum() > 0 else x.relu()), "reads a tensor's values in Python"),
        (around(lambda m, x: x if random.random() < 2 else x.relu()), "draws random numbers"),
        (around(lambda m, x: x if m.training else x.relu()), "^fc: in eval mode, Custom does not compute"),
        (around(zeroes_a_slice), "changes part of a tensor in place"),
        (around(clips_its_weights), "changes a parameter"),
        (around(lambda m, x: x, 5), "fails on 2 samples of 2x6x6 .*mat1 and mat2"),
        (Custom(lambda m, x: (m.fc(x), x), fc=nn.Linear(6, 2)), "it is 2 tensors"),
        (nn.Sequential(nn.Linear(6, 2)), "0: its input is 2x6x6, and only a vector"),
        (nn.Conv2d(2, 2, 1), "its output: it is 2x6x6"),
        (nn.Sequential(nn.Flatten(), nn.Linear(72, 2), nn.Softmax(0)), "2: it runs along axis 0"),
        (nn.Linear(6, 2, device="meta"), "Cannot copy Linear to the CPU"),
        (tied(), "1.weight: it shares its memory with 0.weight"),
        (hooked(), "0.weight: it has a backward hook"),
        (layered(parametrizations.weight_norm(nn.Conv2d(2, 2, 1))), "its weights are computed"),
        (layered(prune.l1_unstructured(nn.Conv2d(2, 2, 1), "weight", 0.5)), "1: its weights are computed"),
        (layered(nn.BatchNorm2d(2, track_running_stats=False)), "1: track_running_stats is False. Use True"),
        (layered(nn.Sequential(nn.Flatten(), nn.BatchNorm1d(72))), "Move it before the reshape"),
        (layered(nn.Sequential(nn.ZeroPad2d(1), nn.MaxPool2d(2))), "padded with 0, which could win"),
        (layered(nn.Sequential(nn.ZeroPad2d(1), nn.ReLU())), r"1.1: its input is padded by \(1, 1, 1, 1\)"),
        (layered(nn.AvgPool2d(2, divisor_override=3)), "divisor_override is 3"),
        (layered(nn.Dropout2d(0.1)), "drops whole channels, with p=0.1"),
        (layered(nn.Hardtanh()), "lower bound is -1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(module, message):
    with pytest.raises(InputError, match=message):
        import_model(module, SHAPE)


def test_every_unsupported_layer_is_reported_at_once():
    reflected = nn.Conv2d(2, 2, 3, padding=1, padding_mode="reflect")
    module = headed(SHAPE, reflected, nn.CELU(), nn.MaxPool2d(2, dilation=2), nn.CELU(), nn.Dropout(1))
    with pytest.raises(InputError) as refusal:
        import_model(module, SHAPE)
    assert str(refusal.value).splitlines() == [
        "Sequential cannot be imported:",
        "  Conv2d 0: the padding mode is 'reflect'. Pad with zeros.",
        "  CELU 1, CELU 3: celu is not supported. Use ReLU, SiLU, GELU or ELU.",
        "  MaxPool2d 2: dilation is 2. Use 1.",
        "  Dropout 4: p is 1.0. Give 0 to 0.99.",
    ]


def test_a_refusal_does_not_spread_to_sound_layers():
    def shuffle(m, x):
        x = f.max_pool2d(x.view(-1, 2, 1, 6, 6).transpose(1, 2).reshape(x.shape), 1).flatten(1)
        return x + x.sin()

    with pytest.raises(InputError) as refusal:
        import_model(around(shuffle), SHAPE)
    assert [line.split()[0] for line in str(refusal.value).splitlines()[1:]] == ["transpose:", "sin:"]


def test_a_mistranslation_is_caught(monkeypatch):
    monkeypatch.setattr(operations, "same_padding", lambda *_: (2, 1, 2, 1))
    with pytest.raises(InputError, match=r"^Conv 0: in training mode, Sequential does not compute"):
        import_model(headed(SHAPE, nn.Conv2d(2, 1, 4, padding="same")), SHAPE)

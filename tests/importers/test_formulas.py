"""Each spelling of a pointwise function becomes one layer, which every import checks against its source."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional as f
from torch_models import Custom

from gradchain import InputError
from gradchain.hwgen.importers import formulas, import_model
from gradchain.hwgen.layers.pointwise import Pointwise

pytestmark = pytest.mark.filterwarnings(
    "error::gradchain.ImportNotice", "ignore:The export of:gradchain.ImportNotice"
)

MODULES = [
    ("sigmoid", nn.Sigmoid()),
    ("tanh", nn.Tanh()),
    ("silu", nn.SiLU()),
    ("mish", nn.Mish()),
    ("gelu", nn.GELU()),
    ("gelu_tanh", nn.GELU("tanh")),
    ("elu", nn.ELU(0.3)),
    ("selu", nn.SELU()),
    ("hardswish", nn.Hardswish()),
    ("hardsigmoid", nn.Hardsigmoid()),
]
FORMULAS = [
    ("silu", lambda x: x * torch.sigmoid(x)),
    ("silu", lambda x: x / (1 + torch.exp(-x))),
    ("mish", lambda x: x * f.softplus(x).tanh()),
    ("tanh", lambda x: 2 * torch.sigmoid(2 * x) - 1),
    ("gelu", lambda x: x * 0.5 * (1 + torch.erf(x / 1.41421))),
    ("gelu_tanh", lambda x: 0.5 * x * (1 + torch.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))),
    ("hardswish", lambda x: x * f.relu6(x + 3) / 6),
    ("hardswish", lambda x: x * f.hardsigmoid(x)),
    ("hardsigmoid_fifth", lambda x: (0.2 * x + 0.5).clamp(0, 1)),
]
CALLS = [
    ("sigmoid", torch.special.expit),
    ("sigmoid", f.sigmoid),
    ("sigmoid", torch.Tensor.sigmoid_),
    ("sigmoid", lambda x: 1 / (1 + (-x).exp())),
    ("sigmoid", lambda x: 1 - torch.sigmoid(-x)),
    ("tanh", f.tanh),
    ("tanh", torch.tanh_),
    ("silu", nn.SiLU(inplace=True)),
    ("silu", lambda x: x.mul_(x.sigmoid())),
    ("silu", lambda x: torch.mul(input=x.flatten(1).sigmoid(), other=x.flatten(1))),
    ("gelu_tanh", lambda x: f.gelu(x, approximate="tanh")),
    ("gelu_tanh", lambda x: x * torch.sigmoid(1.5957691 * torch.pow(x, exponent=3).mul(0.044715).add(x))),
    ("elu", f.elu_),
    ("selu", torch.selu_),
    ("hardswish", nn.Hardswish(inplace=True)),
    ("hardsigmoid", lambda x: x.add(3).clamp_(0, 6).div_(6)),
]


def chain(spellings):
    """Puts a convolution before each."""
    parts = [part if isinstance(part, nn.Module) else Custom(lambda _, x, g=part: g(x)) for part in spellings]
    layers = (layer for part in parts for layer in (nn.Conv2d(2, 2, 1), part))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(18, 3))


def functions(network):
    return [getattr(layer, "function", layer.kind) for layer in network.layers[1:-2:2]]


@pytest.mark.parametrize(("function", "spelling"), MODULES + FORMULAS + CALLS)
def test_pytorchs_spellings(function, spelling):
    layers = import_model(chain([spelling]), (2, 3, 3)).network.layers
    assert [layer.kind for layer in layers] == ["conv", "pointwise", "flatten", "dense"]
    assert layers[1].function == function


@pytest.mark.parametrize(
    "options",
    [
        *({"dynamo": False, "opset_version": opset} for opset in (9, 13, 17, 20)),
        {"dynamo": False, "do_constant_folding": False},
        *(
            pytest.param({"opset_version": opset, "optimize": optimize}, marks=pytest.mark.slow)
            for opset, optimize in ((18, False), (18, True), (21, False))
        ),
    ],
)
def test_both_exporters_spellings(export, options):
    expected, spellings = zip(*MODULES, *FORMULAS, strict=True)
    network = import_model(export(chain(spellings), (2, 3, 3), **options)).network
    assert functions(network) == list(expected)
    assert network.layers[2 * expected.index("elu") + 1].alpha == 0.3


def test_a_hard_sigmoid_keeps_its_alpha_and_beta(written):
    def imported(attributes):
        return import_model(written(f"a = Gemm(x, w) y = HardSigmoid {attributes} (a)", "N,4", w=(4, 3)))

    assert imported("").network.layers[-1].function == "hardsigmoid_fifth"
    assert imported("<alpha=0.166667>").network.layers[-1].function == "hardsigmoid"
    with pytest.raises(InputError, match=r"alpha is 0\.2 and beta is 0\.6\. Use an alpha of 1/6"):
        imported("<beta=0.6>")


def test_a_part_of_a_formula_that_is_also_read_stays_a_layer(export):
    module = chain([lambda x: x * (gate := x.sigmoid()) + gate])
    for source in (module, export(module, (2, 3, 3), dynamo=False)):
        layers = import_model(source, (2, 3, 3)).network.layers
        assert [layer.function for layer in layers if isinstance(layer, Pointwise)] == ["sigmoid", "silu"]


def test_layers_in_a_row_stay_apart_and_a_last_sigmoid_gives_the_logits():
    module = Custom(lambda m, x: (y := m.fc(x).tanh()).mul(y.sigmoid()).sigmoid(), fc=nn.Linear(4, 3))
    assert [node.name for node in import_model(module, 4).network.nodes] == ["fc", "tanh", "silu", "sigmoid"]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        (lambda x: x * torch.sigmoid(1.702 * x), "mul is not supported"),
        (lambda x: x * x.relu().sigmoid(), "mul is not supported"),
        (lambda x: x * x.mean((2, 3), keepdim=True).sigmoid(), "mul is not supported"),
        (lambda x: x * x.sigmoid().detach(), "changes its gradient"),
        (lambda x: x * f.relu6(x + 3) / 6.001, "div is not supported"),
        (lambda x: torch.div(x, 1 + (-x).exp(), rounding_mode="floor"), "rounding_mode='floor' is not"),
        (nn.Softplus(), "softplus is not supported"),
        (nn.ELU(20.0), "alpha is 20.0. Give 0 to 16"),
    ],
)
def test_other_formulas_are_refused(formula, message):
    with pytest.raises(InputError, match=message):
        import_model(chain([formula]), (2, 3, 3))


def test_a_formula_that_is_mistaken_for_another_is_caught(export, monkeypatch):
    module = chain([lambda x: x * x.sigmoid()])
    monkeypatch.setattr(formulas, "_recognised", lambda _: "gelu")
    for source in (module, export(module, (2, 3, 3), dynamo=False)):
        with pytest.raises(InputError, match="does not compute what was imported"):
            import_model(source, (2, 3, 3))

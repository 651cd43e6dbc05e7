"""Small PyTorch models of the families that users train."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def dense_unit(inputs: int, outputs: int) -> list[nn.Module]:
    return [nn.Linear(inputs, outputs), nn.BatchNorm1d(outputs), nn.ReLU()]


def head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*unit(inputs, outputs, 3, stride), nn.ReLU(), *unit(outputs, outputs, 3))
        self.shortcut = nn.Sequential(*unit(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*unit(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [*unit(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        self.body, self.skips = nn.Sequential(*expand, *depthwise, *unit(wide, outputs, 1)), stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.skips else self.body(x)


def resnet() -> nn.Module:
    """It has 13 convolutions."""
    blocks = [Residual(*each) for each in ((8, 8, 1), (8, 16, 2), (16, 16, 1), (16, 32, 2), (32, 32, 1))]
    return nn.Sequential(*unit(1, 8, 3, 2), nn.ReLU(), *blocks, *head(32))


def mobilenet() -> nn.Module:
    blocks = InvertedResidual(12, 12, 2, 1), InvertedResidual(12, 16, 2, 3), InvertedResidual(16, 16, 1, 3)
    return nn.Sequential(*unit(1, 12, 3, 2), nn.ReLU6(), *blocks, *unit(16, 64, 1), nn.ReLU6(), *head(64))


def vgg(*, batch_norm: bool) -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, pooled in (
        (1, 8, True),
        (8, 16, False),
        (16, 16, True),
        (16, 32, False),
        (32, 32, True),
    ):
        layers += unit(inputs, outputs, 3) if batch_norm else [nn.Conv2d(inputs, outputs, 3, padding=1)]
        nn.init.kaiming_normal_(layers[-1 - batch_norm].weight)
        layers += [nn.ReLU(), *[nn.MaxPool2d(2)] * pooled]
    return nn.Sequential(
        *layers, nn.Flatten(), nn.Linear(288, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 10)
    )


def perceptron(*sizes: int) -> nn.Module:
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def tabular(columns: int, classes: int) -> nn.Module:
    return nn.Sequential(
        nn.BatchNorm1d(columns), *dense_unit(columns, 64), *dense_unit(64, 32), nn.Linear(32, classes)
    )


def autoencoder() -> nn.Module:
    return nn.Sequential(
        nn.Flatten(), *dense_unit(784, 64), *dense_unit(64, 16), *dense_unit(16, 64), nn.Linear(64, 784)
    )

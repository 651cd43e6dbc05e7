"""PyTorch modules written as users write them."""

import torch
from torch import nn
from torch.nn import functional


class Custom(nn.Module):
    """Its forward pass is `function(self, x)`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def headed(shape, *layers):
    """The layers, and then a dense one."""
    body = nn.Sequential(*layers, nn.Flatten()).eval()
    return nn.Sequential(*body, nn.Linear(body(torch.zeros(2, *shape)).shape[1], 3)).train()


def stirred(module):
    """With normalisations that are not all alike."""
    for inner in module.modules():
        if isinstance(inner, nn.BatchNorm1d | nn.BatchNorm2d):
            for tensor in inner.state_dict().values():
                tensor.copy_(torch.rand(tensor.shape) + 0.5)
    return module


class Residual(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = (nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))
        self.downsample = nn.Sequential(*shortcut) if stride > 1 else nn.Identity()

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class ResNet(nn.Module):
    def __init__(self, width=64, levels=4, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.BatchNorm2d(width)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for level in range(levels):
            out = width << level
            first = Residual(out // 2, out, 2) if level else Residual(out, out, 1)
            self.add_module(f"layer{level + 1}", nn.Sequential(first, Residual(out, out, 1)))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(out, classes)

    def forward(self, x):
        for part in list(self.children())[:-1]:
            x = part(x)
        return self.fc(torch.flatten(x, 1))


class Mixed(nn.Module):
    """Most of what can be imported."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU6(inplace=True))
        self.depthwise = nn.Conv2d(4, 4, 3, padding=2, dilation=2, groups=4, bias=False)
        self.plain = nn.BatchNorm2d(4, affine=False)
        self.branches = nn.ModuleList([nn.Conv2d(4, 2, (1, 2), bias=False), nn.Conv2d(4, 3, (1, 2))])
        self.drop, self.hidden, self.out = nn.Dropout(0.3), nn.Linear(5, 6, bias=False), nn.Linear(6, 3)

    def forward(self, x):
        x = self.stem(x)
        x = functional.pad(x + self.plain(self.depthwise(x)), (0, 1, 1, 0))
        x = functional.leaky_relu(torch.cat([branch(x) for branch in self.branches], 1), 0.1)
        x = functional.avg_pool2d(functional.max_pool2d(x, 2, 1), 3, 2, 1)
        x = functional.adaptive_avg_pool2d(x, 1)
        return functional.log_softmax(self.out(self.hidden(self.drop(x.view(x.size(0), -1)))), 1)


class Inverted(nn.Module):
    def __init__(self, inputs, outputs, stride, growth):
        super().__init__()
        hidden = inputs * growth
        layers = [_unit(inputs, hidden)] * (growth > 1) + [_unit(hidden, hidden, 3, stride, hidden)]
        self.conv = nn.Sequential(*layers, *_unit(hidden, outputs)[:2])
        self.skips = (inputs, stride) == (outputs, 1)

    def forward(self, x):
        return x + self.conv(x) if self.skips else self.conv(x)


def _unit(inputs, outputs, kernel=1, stride=1, groups=1):
    conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True))


def mobilenet_v2():
    """Table 2 of Sandler et al. (2018), under torchvision's names."""
    table = [
        (1, 16, 1, 1),
        (6, 24, 2, 2),
        (6, 32, 3, 2),
        (6, 64, 4, 2),
        (6, 96, 3, 1),
        (6, 160, 3, 2),
        (6, 320, 1, 1),
    ]
    features, width = [_unit(3, 32, 3, 2)], 32
    for growth, outputs, repeats, first_stride in table:
        for stride in [first_stride] + [1] * (repeats - 1):
            features.append(Inverted(width, outputs, stride, growth))
            width = outputs
    return Custom(
        lambda m, x: m.classifier(m.avgpool(m.features(x)).flatten(1)),
        features=nn.Sequential(*features, _unit(width, 1280)),
        avgpool=nn.AdaptiveAvgPool2d(1),
        classifier=nn.Sequential(nn.Dropout(0.2), nn.Linear(1280, 1000)),
    )

"""A network in ordinary `torch.nn` layers, with BatchNorm: the fp32 peer that rates are compared with."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from gradchain.hwgen import graph

LEARNING_RATE = 0.001  # low enough that random data does not make either side diverge


def _module(layer: graph.Layer, shape: graph.Shape) -> nn.Module:
    """For the layers that the built-in networks and networks.py use. `shape` is its input's."""
    match layer:
        case graph.Conv():
            window = layer.kernel, layer.stride, layer.padding
            return nn.Conv2d(shape.channels, layer.channels, *window, groups=layer.groups, bias=layer.bias)
        case graph.Dense():
            return nn.Linear(shape.channels * shape.pixels, layer.channels)
        case graph.Norm():
            return nn.BatchNorm2d(shape.channels)
        case graph.ReLU():
            return nn.Hardtanh(0, layer.cap) if layer.cap else nn.ReLU()
        case graph.MaxPool():
            return nn.MaxPool2d(layer.kernel, layer.stride, layer.padding)
        case graph.AdaptiveAvgPool():
            return nn.AdaptiveAvgPool2d(layer.size)
        case graph.Dropout():
            return nn.Dropout(layer.p)
        case graph.Flatten():
            return nn.Flatten()
        case graph.Add():
            return nn.Identity()
    raise NotImplementedError(layer)


class Peer(nn.Module):
    def __init__(self, network: graph.Network) -> None:
        super().__init__()
        self.layers, self.wiring, before = nn.ModuleList(), [], graph.SAMPLE
        for layer in network.layers:
            sources, before = layer.inputs or (before,), layer.name
            self.layers.append(_module(layer, network.shapes[sources[0]]))
            self.wiring.append((layer.name, sources))

    def forward(self, x: Tensor) -> Tensor:
        outputs = {graph.SAMPLE: x}
        for layer, (name, sources) in zip(self.layers, self.wiring, strict=True):
            first, *others = (outputs[source] for source in sources)
            outputs[name] = x = layer(sum(others, first))  # only an Add has others
        return x


def pytorch_step(network: graph.Network, batch_size: int, device: str = "cpu") -> Callable[[], None]:
    """One step of SGD with momentum, always on the same random batch, which starts on the host."""
    net = Peer(network).to(device)
    optimiser = torch.optim.SGD(net.parameters(), LEARNING_RATE, momentum=0.9)
    images = torch.randn(batch_size, *network.input_shape)
    labels = torch.randint(network.classes, (batch_size,))

    def step() -> None:
        optimiser.zero_grad()
        loss = nn.functional.cross_entropy(net(images.to(device)), labels.to(device))
        loss.backward()
        optimiser.step()
        loss.item()  # waits for a GPU

    return step

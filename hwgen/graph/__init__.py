"""Describes the network to train, apart from any hardware.

Users also take each layer type from here, by its name. The types live in `gradchain.hwgen.layers`, and are
imported on demand because they are built on this package.
"""

from typing import TYPE_CHECKING

from gradchain.hwgen.graph.layer import LAYERS, SAMPLE, Layer, Parametric, Simple
from gradchain.hwgen.graph.network import Network
from gradchain.hwgen.graph.node import Node
from gradchain.hwgen.graph.window import Axis, Shape, Window

if TYPE_CHECKING:
    from gradchain.hwgen.layers.average_pool import AdaptiveAvgPool, Average, AvgPool
    from gradchain.hwgen.layers.branches import Add, Concat, Fork, Join
    from gradchain.hwgen.layers.dropout import Dropout
    from gradchain.hwgen.layers.flatten import Flatten
    from gradchain.hwgen.layers.leaky_relu import LeakyReLU
    from gradchain.hwgen.layers.local_response_norm import LocalResponseNorm
    from gradchain.hwgen.layers.max_pool import MaxPool
    from gradchain.hwgen.layers.norm import Norm
    from gradchain.hwgen.layers.pointwise import Pointwise
    from gradchain.hwgen.layers.pool import Pool
    from gradchain.hwgen.layers.relu import ReLU
    from gradchain.hwgen.layers.weighted import Conv, Dense

__all__ = [
    "LAYERS",
    "SAMPLE",
    "AdaptiveAvgPool",
    "Add",
    "Average",
    "AvgPool",
    "Axis",
    "Concat",
    "Conv",
    "Dense",
    "Dropout",
    "Flatten",
    "Fork",
    "Join",
    "Layer",
    "LeakyReLU",
    "LocalResponseNorm",
    "MaxPool",
    "Network",
    "Node",
    "Norm",
    "Parametric",
    "Pointwise",
    "Pool",
    "ReLU",
    "Shape",
    "Simple",
    "Window",
]


if not TYPE_CHECKING:

    def __getattr__(name: str) -> type:
        # Python also asks here for a submodule that it has yet to import.
        for kind in LAYERS.all() if name[0].isupper() else ():
            for family in kind.__mro__:
                if family.__name__ == name:
                    return family
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

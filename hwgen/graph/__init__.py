"""The network to train, independent of any hardware."""

from gradchain.hwgen.graph.layers import AvgPool, Conv, Dense, Dropout, Flatten, Layer, MaxPool, ReLU
from gradchain.hwgen.graph.network import Network, Node
from gradchain.hwgen.graph.window import Axis, Shape, Window

__all__ = [
    "AvgPool",
    "Axis",
    "Conv",
    "Dense",
    "Dropout",
    "Flatten",
    "Layer",
    "MaxPool",
    "Network",
    "Node",
    "ReLU",
    "Shape",
    "Window",
]

"""Packs running statistics as a device holds them: two floats for each channel, in a parameter's form."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from gradchain.hwgen.graph import Network
from gradchain.hwgen.protocol.batch import ParameterState
from gradchain.hwgen.reference.floats import Floats, flushed, from_bits, to_bits


def packed(first: Floats, second: Floats) -> ParameterState:
    """A device holds two running values as it holds a master and a velocity."""
    unused = np.zeros(first.shape, np.int64)
    return ParameterState(to_bits(first), to_bits(second), unused, unused)


def unpacked(state: ParameterState) -> tuple[Floats, Floats]:
    return from_bits(state.master), from_bits(state.velocity)


def first_statistics(network: Network, buffers: Mapping[str, ArrayLike]) -> dict[str, ParameterState]:
    """Makes them from PyTorch's buffers. Those that PyTorch does not have start at zero."""
    return {
        state: packed(*map(flushed, [buffers[name] for name in names] or np.zeros((2, node.output.channels))))
        for node in network.nodes
        for state, names in node.statistics.items()
    }


def running_buffers(network: Network, states: Mapping[str, ParameterState]) -> dict[str, Floats]:
    """Returns PyTorch's buffers."""
    held = ((state, names) for node in network.nodes for state, names in node.statistics.items() if names)
    return {
        name: values
        for state, names in held
        for name, values in zip(names, unpacked(states[state]), strict=True)
    }

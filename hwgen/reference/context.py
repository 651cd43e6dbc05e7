"""Holds what all the layers share during one batch."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

import numpy as np

from gradchain.hwgen.graph import Node
from gradchain.hwgen.numbers import Precision, largest, operand_bits
from gradchain.hwgen.protocol.batch import Header, Integers, ParameterState
from gradchain.hwgen.reference.arrays import Array, on_host
from gradchain.hwgen.shifts import Shifts

# Tensors by name. docs/arithmetic.md lists them.
Trace = dict[str, Integers]
# Each parameter's older and newer bank.
Banks = Mapping[str, tuple[Array, Array]]
# Given a tensor's name, its peak and its lowest exponent, before the header is asked for that exponent.
Calibrator = Callable[[str, float, int], None]


@dataclass
class Context:
    precision: Precision
    shifts: Shifts
    header: Header
    banks: Banks
    statistics: dict[str, ParameterState]  # on the host. Layers replace them as they go
    trace: Trace | None
    calibrate: Calibrator | None
    gradients: dict[str, Array] = field(default_factory=dict)
    peaks: dict[str, int] = field(default_factory=dict)
    measured: dict[str, ParameterState] = field(default_factory=dict)  # the moments that a calibration found

    @property
    def top(self) -> int:
        """Returns the largest operand."""
        return largest(operand_bits(self.precision))

    @property
    def tracing(self) -> bool:
        return self.trace is not None

    def input_exponent(self, node: Node) -> int:
        return self.shifts.input_exponent(self.header, node)

    def spans(self, node: Node) -> Iterator[tuple[int, range]]:
        """Returns the samples that use bank 0, the older, and bank 1, leaving out a bank that none uses."""
        cuts = (0, self.header.lagging(node) if node.weighted else 0, self.header.count)
        return ((bank, range(*cuts[bank : bank + 2])) for bank in (0, 1) if cuts[bank] < cuts[bank + 1])

    def record(self, name: str, values: Array) -> Array:
        if self.trace is not None:
            self.trace[name] = on_host(values).astype(np.int64, order="C")
        return values

    def record_more(self, name: str, values: Array, samples: slice) -> None:
        """Records a tensor that comes a few samples at a time."""
        if self.trace is not None:
            if name not in self.trace:
                self.trace[name] = np.empty((self.header.count, *values.shape[1:]), np.int64)
            self.trace[name][samples] = on_host(values)

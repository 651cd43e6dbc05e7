"""A layer from outside gradchain: `torch.nn.Softshrink`, which moves each value towards zero by `lambd`.

Importing this module registers it. docs/extending.md walks through the parts.
"""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gradchain.hwgen.graph import LAYERS, Simple
from gradchain.hwgen.graph.checks import check_ranges
from gradchain.hwgen.graph.layer import Rounding, Saved
from gradchain.hwgen.importers import onnx_nodes, operations, torch_calls
from gradchain.hwgen.kernels.base import KernelSpec
from gradchain.hwgen.kernels.command import Command
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.reference import Sums

FRACTION = 8  # The sums and the threshold have so many more bits than the input.


@LAYERS.register
@dataclass(frozen=True)
class Softshrink(Simple):
    lambd: float = 0.5
    kind: str = "softshrink"

    def check(self):
        check_ranges(self, lambd=(0, 1000))

    def threshold(self, exponent):
        """Returns `lambd` in the sums' units, for inputs of that exponent. No input reaches the limit."""
        return round(min(math.ldexp(self.lambd, FRACTION - exponent), 2**15 << FRACTION))

    def rounding(self, node):
        return Rounding(output=True, error=False)

    def sum_exponent(self, node, given):
        return given.operands[0] - FRACTION

    def saved(self, node):
        return Saved(inputs=True)

    def in_integers(self, node, batch, inputs):
        threshold = self.threshold(batch.input_exponent(node))

        def sums(samples, bank):
            fine = inputs[samples] * 2**FRACTION
            return fine - fine.clip(-threshold, threshold)

        def backward(errors):
            return [errors * (abs(inputs) * 2**FRACTION > threshold)]

        return Sums(sums, bound=batch.top << FRACTION), backward

    def in_numpy(self, node, weights, inputs):
        return inputs - np.clip(inputs, -self.lambd, self.lambd)

    def in_torch(self, node, weights, inputs):
        from torch.nn import functional

        return functional.softshrink(inputs, self.lambd)

    def forward_kernels(self, build, inputs):
        sums = build.sums(inputs, bits := build.bits + FRACTION)
        build.add(Shrink(inputs, None, sums))
        return build.round(sums, bits)

    def backward_kernels(self, build, errors, saved):
        results = build.results(errors)
        build.add(Shrink(saved, errors, results))
        return results

    @classmethod
    def random(cls, rng, shape):
        return cls("", rng.choice([0.1, 0.5]))


class ShrinkCommand(Command):
    count: int
    threshold_low: int
    threshold_high: int

    @classmethod
    def for_batch(cls, header, to):
        threshold = to.node.layer.threshold(to.shifts.input_exponent(header, to.node))
        return [cls(header.count, threshold & 0xFFFF, threshold >> 16)]


class Shrink(KernelSpec):
    """With `errors` it is the way back, and `pixels` are the saved inputs."""

    template, folder = "softshrink", Path(__file__).parent
    rams, dsps = (), 0
    pixels: Stream
    errors: Stream | None
    results: Stream

    def ports(self):
        return {"pixels": self.pixels, "errors": self.errors}, {"results": self.results}

    def cycles(self):
        return self.pixels.beats, 0

    @property
    def endpoint(self):
        return ShrinkCommand.endpoint(backward=self.errors is not None)

    def lut_terms(self):
        return {"result_bits": self.results.bits}

    def lut_weights(self):
        return {"fixed": 100, "result_bits": 3}  # These are a guess, which `gradchain synth` can check.

    def sizes(self):
        return {"fraction": FRACTION}


@torch_calls.HANDLERS.add("softshrink")
def from_torch(call, input, lambd=0.5):
    return operations.like(input, Softshrink(call.name, float(lambd)))


@onnx_nodes.HANDLERS.add("Shrink")
def from_onnx(call, x, *, lambd=0.5, bias=0.0):
    operations.require(bias=(bias, lambd))
    return operations.like(x, Softshrink(call.name, lambd))

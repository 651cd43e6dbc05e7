"""Defines the kernel that turns sums into operands."""

from collections.abc import Iterable, Sequence
from typing import Literal, Self

from gradchain.hwgen.graph import Node, Shape
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Recipient, Reported, Tally
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Endpoint, Tiling
from gradchain.hwgen.numbers import SALT_STEP, salt
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.support.sizes import ceil_div

# A kernel rounds its layer's output, its layer's error, or the loss's error that follows its layer.
Rounded = Literal["output", "error", "loss_error"]


def salt_step(replicas: int) -> int:
    """Returns what a kernel adds to its salt for each sample. A replica takes every so many of a batch."""
    return SALT_STEP * replicas % 2**32


class RoundOutputCommand(Reported):
    count: int
    report: int
    shift: int
    swap: int
    bias_shift: int

    @staticmethod
    def bank_changes(node: Node) -> bool:
        return node.bias in node.trained

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        node = to.node
        shifts = to.shifts.output(header, node)
        biases = to.shifts.bias(header, node) if node.bias and node.weighted else (0, 0)
        return [cls(n, bank, shifts[bank], swap, biases[bank]) for n, bank, swap in cls.runs(header, node)]

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        tally.peak(to.node.output_tensor, report[0])


class RoundErrorCommand(Reported):
    """Its one setting says whether the error is the loss's."""

    count: int
    report: int
    shift: int
    salt_low: int
    salt_high: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        tensor, first = cls._tensor(to), header.first_sample
        of_loss = tensor == LOSS_ERROR
        shifts = (to.shifts.loss_error(header),) * 2 if of_loss else to.shifts.error(header, to.node)
        for samples, bank, _ in cls.runs(header, to.node):
            drawn = salt(header.seed, tensor, first)
            yield cls(samples, bank, shifts[bank], drawn & 0xFFFF, drawn >> 16)
            first += samples * header.stride

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        tally.peak(cls._tensor(to), report[0])

    @staticmethod
    def _tensor(to: Recipient) -> str:
        return LOSS_ERROR if to.endpoint.settings[0] else to.node.error_tensor


class Round(KernelSpec):
    template = "kernels/round"
    dsps = 0
    sums: Stream
    biases: Stream | None
    results: Stream
    rounded: Rounded
    shape: Shape
    tiling: Tiling  # The sums come in this order.
    pass_rows: int
    sum_bits: int
    bits: int
    fixed_shift: int | None  # With one, the command gives no shift and the lanes need no shifter.
    bias_lift: int
    replicas: int
    rectified: bool

    def ports(self) -> Ports:
        return {"sums": self.sums, "biases": self.biases}, {"results": self.results}

    def cycles(self) -> Cycles:
        tiling = self.tiling
        parts = tiling.channels // self.sums.lanes
        return self.shape.height * self.groups * tiling.columns * tiling.strips * parts, 0

    @property
    def groups(self) -> int:
        return ceil_div(self.sums.channel_count, self.tiling.channels)

    @property
    def in_order(self) -> bool:
        by_pixel = self.groups == 1 or self.shape.width == self.pass_rows == 1
        return by_pixel and 1 in (self.tiling.strips, self.tiling.columns)

    @property
    def rams(self) -> Sequence[Ram]:
        words, lanes = self.results.words, self.results.lanes
        rams = [Ram("bias_banks", self.biases.type, (2 * words, lanes))] if self.biases else []
        if not self.in_order:
            depth = 2 * self.pass_rows * self.shape.width * words
            rams.append(Ram("row_buffers", self.results.type, (depth, lanes)))
        return rams

    @property
    def endpoint(self) -> Endpoint:
        without = ("shift",) if self.fixed_shift else ()
        if self.rounded == "output":
            return RoundOutputCommand.endpoint(without if self.biases else (*without, "swap", "bias_shift"))
        return RoundErrorCommand.endpoint(without, backward=True, settings=(self.rounded == "loss_error",))

    @property
    def lut_row(self) -> str:
        return "fixed_shift" if self.fixed_shift else "round"

    def lut_terms(self) -> Terms:
        lanes = self.results.lanes
        return {
            "sum_bits": lanes * self.sum_bits,
            "hashes": lanes * (self.rounded != "output"),
            "biases": lanes * bool(self.biases),
        }

    def sizes(self) -> Sizes:
        return {
            "parts": self.tiling.channels // self.sums.lanes,
            "ring": 2 * self.pass_rows,
            "multirow": self.pass_rows > 1,
            "stochastic": self.rounded != "output",
            "salt_step": salt_step(self.replicas),
        }

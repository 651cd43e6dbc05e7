"""Defines Online Normalization's kernels. `Affine` touches the pixels, and the others each channel."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, partial
from typing import ClassVar, NamedTuple, Self

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms
from gradchain.hwgen.kernels.command import Recipient, Reported, Tally
from gradchain.hwgen.kernels.memory import REGISTER_DISTANCE, Integer, Ram, accumulators
from gradchain.hwgen.kernels.stream import Stream, length
from gradchain.hwgen.manifest import Endpoint, Holding, Span, Traits
from gradchain.hwgen.numbers import DRIFT_SHIFT, AffineBits, moment_shift, short_float
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.protocol.commands import Operation
from gradchain.hwgen.shifts import ByBank
from gradchain.hwgen.support.sizes import LONG_FACTOR_BITS

_PIPELINE_CYCLES = 80  # of the pipelines that the totals and coefficients pass


class Register(str):
    """Names a float that a program holds for each channel."""


class Fresh(NamedTuple):
    """This operand has just come in, as an integer in units of 2^exponent or as a float's note."""

    source: str
    exponent: str


class Fixed(NamedTuple):
    """Sends a result on in units of 2^exponent, saturated."""

    to: str
    exponent: str | None
    largest: str | None


Operand = Register | Fresh | str  # A string is a constant of the template.


class Instruction(NamedTuple):
    """Makes a * b / 2^shift + c / 2^c_shift for each channel. Its strings are C in statistics.cpp.j2."""

    about: str
    result: Register | None
    a: Register | Fresh
    b: Operand | None = None  # Without it, b is 1.
    c: Operand | None = None  # Without it, c is 0.
    fixed: Fixed | None = None
    least: str | None = None  # It raises the result to this.
    only_training: bool = False  # In evaluation the result is dropped.
    # These set the template's variables of the same names.
    rooted: bool = False
    negative: bool = False
    c_negative: bool = False
    shift: str | None = None
    c_shift: str | None = None
    noting: bool = False
    noting_a: bool = False

    @property
    def operands(self) -> dict[str, Operand | None]:
        return {"a": self.a, "b": self.b, "c": self.c}

    def settings(self) -> dict[str, str]:
        """Returns what it assigns to the template's variables."""
        settings: dict[str, object] = {}
        for name, operand in self.operands.items():
            if isinstance(operand, Fresh):
                settings[f"{name}_from"] = "FRESH"
                settings["fresh_from"], settings["fresh_exponent"] = operand
            else:
                settings[f"{name}_from" if isinstance(operand, Register) else name] = operand
        result = f"order[TRAINING] != 0 ? {self.result} : REGISTERS" if self.only_training else self.result
        settings |= {"floored": bool(self.least), "least": self.least, "result_to": result}
        settings |= zip(("fixed_to", "fixed_exponent", "largest"), self.fixed or (), strict=False)
        settings |= {name: getattr(self, name) for name in self._fields[self._fields.index("rooted") :]}
        return {name: "true" if value is True else str(value) for name, value in settings.items() if value}


class Program:
    """Holds instructions, and what they need. The registers `kept` last from sample to sample."""

    def __init__(self, instructions: Sequence[Instruction], kept: Sequence[Register]) -> None:
        self.instructions = instructions
        self.registers = tuple(dict.fromkeys([*kept, *(it.result for it in instructions if it.result)]))
        operands = [pair for it in instructions for pair in it.operands.items()]
        # Each operand that ever reads a register has a copy of them all.
        self.copies = sorted({name for name, operand in operands if isinstance(operand, Register)})
        self.notes_read = sum(operand == _NOTE for _, operand in operands)

    def cycles(self, channels: int) -> int:
        return len(self.instructions) * max(channels, REGISTER_DISTANCE) + _PIPELINE_CYCLES


_NOTE = Fresh("NOTE", "0")
_OFFSET = Fixed("COEFFICIENT", "sum_exponent", "LARGEST_OFFSET")
_INPUT_GAIN = Fixed("COEFFICIENT", "sum_exponent - input_exponent", "LARGEST_GAIN")
_ERROR_GAIN = Fixed("COEFFICIENT", "sum_exponent - error_exponent", "LARGEST_GAIN")


@cache
def _moments(tracks: bool, totals_errors: bool, *, scaled: bool = False, noted: bool = False) -> Program:
    """Writes the way forward. If it is `noted`, it sends the notes that `_drift` reads, in that order."""
    mean, variance, first, second, third = map(Register, ("MEAN", "VARIANCE", "FIRST", "SECOND", "THIRD"))
    gamma, beta = (Fresh(name, f"(int16_t)order[{name}_EXPONENT]") for name in ("GAMMA", "BETA"))
    total, squares = Fresh("TOTAL", "input_exponent"), Fresh("TOTAL", "2 * input_exponent")
    do, more = Instruction, noted and totals_errors  # The errors' totals need more notes.
    move = partial(do, b="keep", c_shift="moment_shift", only_training=True)
    root = do("root = 1 / sqrt(variance + epsilon)", first, variance, c="EPSILON", rooted=True, noting=more)
    offset = partial(do, result=None, a=mean, b=first, fixed=_OFFSET, negative=True, noting_a=more)
    if scaled:
        gain = do("gain = gamma * root", first, gamma, first, fixed=_INPUT_GAIN, noting=noted)
        program = [root, gain, offset("offset = beta - mean * gain", c=beta)]
    else:
        gain = do("gain = root", None, first, fixed=_INPUT_GAIN, noting=noted)
        program = [root, gain, offset("offset = -mean * gain")]
    if tracks:
        program += [
            do("the sample's mean", first, total, "PER_PIXEL"),
            do("its mean square", second, squares, "PER_PIXEL"),
            do("its variance", second, first, first, second, least="0", negative=True),
            do("distance = its mean - the running one", third, first, c=mean, c_negative=True, noting=noted),
            do("spread = its variance + distance * distance", second, third, third, second, noting=noted),
            move("the running mean", mean, mean, c=first),
            move("the running variance", variance, variance, c=second),
        ]
    return Program(program, kept=(mean, variance))


@cache
def _drift(tracks: bool, totals_errors: bool) -> Program:
    """Writes the way back."""
    do = Instruction
    if not totals_errors:
        return Program([do("the sample's gain", None, _NOTE, fixed=_ERROR_GAIN)], kept=())
    u, v, root, gain, mean, slope, spare = map(Register, ("U", "V", "ROOT", "GAIN", "MEAN", "SLOPE", "SPARE"))
    total, products = Fresh("TOTAL", "error_exponent"), Fresh("TOTAL", "error_exponent + input_exponent")
    gamma_sum = Fixed("GAMMA", "error_exponent - GAMMA_FRACTION", "LARGEST_GAMMA")
    negated, window = partial(do, negative=True), "DRIFT_SHIFT"
    less_share = partial(negated, c_negative=True, c_shift=window)
    program = [
        do("the root that the sample met", root, _NOTE),
        do("its gain", gain if tracks else None, _NOTE, fixed=_ERROR_GAIN),
        do("the mean that it met", mean, _NOTE),
    ]
    if tracks:
        program += [
            do("v's share of root", slope, v, root, shift=window),
            negated("slope = -that * root", slope, slope, root, fixed=_INPUT_GAIN),
            less_share("offset = -slope * mean - u's share", None, slope, mean, u, fixed=_OFFSET),
        ]
    program += [
        do("the errors' total, which is beta's gradient", spare, total, fixed=Fixed("BETA", None, None)),
        negated("centred, the total of error * (input - mean)", mean, spare, mean, products),
    ]
    if tracks:
        program += [
            do("the gain of a total's mean", gain, gain, "PER_PIXEL"),
            do("slope * distance", slope, slope, _NOTE),
            do("the mean error that left, but for u", slope, spare, gain, slope),
            do("u", u, u, "KEEP", slope),
            do("spread * root", spare, _NOTE, root),
            negated("what v keeps", spare, spare, root, "FLOAT_ONE", least="FLOAT_HALF", shift=window),
            do("what v gains", slope, mean, gain),
            do("v", v, v, spare, slope),
        ]
    program.append(do("gamma's gradient = centred * root", None, mean, root, fixed=gamma_sum))
    return Program(program, kept=(u, v) if tracks else ())


def norm_notes(node: Node) -> int:
    """Counts the floats that the way back needs of each channel of a sample."""
    return _drift(node.tracks, node.totals_errors).notes_read


def norm_pause(node: Node, channels: int, *, backward: bool) -> int:
    """Counts the cycles between samples, in which a normalisation runs its program and takes no pixels."""
    return (_drift if backward else _moments)(node.tracks, node.totals_errors).cycles(channels)


class _StatisticsCommand(Reported):
    operation: int
    count: int
    report: int
    input_exponent: int
    sum_exponent: int

    @classmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None:
        """Takes nothing, as only an export's reports hold values."""


class MomentsCommand(_StatisticsCommand):
    training: int
    moment_shift: int
    swap: int
    gamma_exponent: int
    beta_exponent: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        node = to.node
        banks = [ByBank((given := header.parameters[name]).older, given.newer) for name in node.parameters]
        gammas, betas = banks or [ByBank(0, 0)] * 2
        exponent, sums = to.shifts.input_exponent(header, node), to.shifts.output_sum_exponents(header, node)
        for samples, bank, swap in cls.runs(header, node):
            yield cls(
                *(Operation.REST, samples, bank, exponent, sums[bank]),
                training=header.training,
                moment_shift=moment_shift(header.first_sample, steady=not node.needs_backward),
                swap=swap,
                gamma_exponent=gammas[bank],
                beta_exponent=betas[bank],
            )


class DriftCommand(_StatisticsCommand):
    error_exponent: int

    @classmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]:
        node, shifts = to.node, to.shifts
        sums = shifts.error_sum_exponents(header, node).newer if node.needs_backward else 0
        inputs, errors = shifts.input_exponent(header, node), shifts.error_exponent(header, node)
        return [cls(Operation.REST, header.count, 1, inputs, sums, errors)]


class Affine(KernelSpec):
    """Maps each value by its channel's coefficients, or totals each channel, or does both."""

    template = "kernels/affine"
    endpoint = None
    source: Stream
    stashed: Stream | None
    coefficients: Stream | None
    sums: Stream | None
    totals: Stream | None
    terms: tuple[str, ...]  # of the map, in the order that they come
    affine: AffineBits
    total_bits: tuple[int, int]  # of a channel's total of values, and of products
    pause: int  # It waits so many cycles for each sample's coefficients.

    def ports(self) -> Ports:
        inputs = {"pixels": self.source, "stashed": self.stashed, "coefficients": self.coefficients}
        return inputs, {"sums": self.sums, "totals": self.totals}

    def cycles(self) -> Cycles:
        return self.source.beats + self.pause, 0

    @property
    def rams(self) -> Sequence[Ram]:
        shape, bits = (self.source.words, self.source.lanes), self.affine
        rams = [
            Ram(t, Integer(bits.offset if t == "offsets" else bits.gain), shape, banked=2) for t in self.terms
        ]
        if self.totals:
            rams += map(accumulators, ("firsts", "seconds"), self.total_bits, (shape, shape))
        return rams

    @property
    def dsps(self) -> int:
        gains = sum(term != "offsets" for term in self.terms) * (1 + (self.affine.gain > LONG_FACTOR_BITS))
        return self.source.lanes * (gains + bool(self.totals))

    def lut_terms(self) -> Terms:
        return {
            "sum_bits": self.source.lanes * self.affine.sums * bool(self.sums),
            "total_bits": self.source.lanes * sum(self.total_bits) * bool(self.totals),
        }

    def sizes(self) -> Sizes:
        return {"has_slopes": "slopes" in self.terms, "has_offsets": "offsets" in self.terms}


class _Statistics(KernelSpec):
    """Works out each channel's coefficients, by a short program in floating point.

    A network has dozens of these, and few channels beside its pixels. So each has one multiplier and one
    adder, and an instruction is a pass over the channels.
    """

    template = "kernels/statistics"
    backward: ClassVar[bool]
    node: Node
    channels: Span
    bits: int
    affine: AffineBits
    holds: Holding | None  # It keeps these statistics from sample to sample.
    totals: Stream | None
    coefficients: Stream | None
    notes: Stream | None

    @property
    @abstractmethod
    def program(self) -> Program: ...

    def cycles(self) -> Cycles:
        return self.program.cycles(length(self.channels)), 0

    def _register_rams(self) -> list[Ram]:
        program = self.program
        shape = (len(program.registers) * length(self.channels),)
        return [Ram(f"for_{operand}", "uint32_t", shape, REGISTER_DISTANCE) for operand in program.copies]

    @property
    def dsps(self) -> int:
        return int(bool(self.program.registers))

    @property
    def traits(self) -> Traits:
        return Traits(holds=self.holds)

    def sizes(self) -> Sizes:
        node, pixels = self.node, self.node.input.pixels
        return {
            "count": length(self.channels),
            "tracks": node.tracks,
            "keeps": node.tracks or not self.backward,  # Its first two registers last from sample to sample.
            "writes_notes": bool(self.notes) and not self.backward,
            "whole_bits": max(2 * self.bits + pixels.bit_length() if self.totals else 0, 16),
            "fixed_bits": self.affine.offset,
            "per_pixel": short_float(1 / pixels),
        }


class Moments(_Statistics):
    lut_row, backward, sums = "moments", False, ()
    more_stages: ClassVar[Mapping[str, int]] = {"notes": 18}
    banks: Sequence[Stream]  # of gamma and beta, if it has them
    eps: float

    def ports(self) -> Ports:
        banks = dict(zip(("gammas", "betas"), self.banks, strict=False))
        return {"totals": self.totals, **banks}, {"coefficients": self.coefficients, "notes": self.notes}

    @property
    def program(self) -> Program:
        node = self.node
        return _moments(node.tracks, node.totals_errors, scaled=bool(self.banks), noted=bool(self.notes))

    @property
    def rams(self) -> Sequence[Ram]:
        scales = [Ram("scales", self.banks[0].type, (length(self.channels), 2))] if self.banks else []
        return self._register_rams() + scales

    @property
    def endpoint(self) -> Endpoint:
        without = () if self.banks else ("swap", "gamma_exponent", "beta_exponent")
        return MomentsCommand.endpoint(without if self.node.tracks else (*without, "moment_shift"))

    def lut_terms(self) -> Terms:
        return {"tracks": self.node.tracks, "scaled": bool(self.banks)}


class Drift(_Statistics):
    lut_row, backward, banks = "drift", True, ()
    endpoint = DriftCommand.endpoint(backward=True)
    sums: Sequence[Stream]  # the gradients of gamma and beta, if they are trained
    gamma_bits: int
    sum_bits: Sequence[int]

    def ports(self) -> Ports:
        sums = dict(zip(("gamma_sums", "beta_sums"), self.sums, strict=False))
        return {"notes": self.notes, "totals": self.totals}, {"coefficients": self.coefficients, **sums}

    @property
    def program(self) -> Program:
        return _drift(self.node.tracks, self.node.totals_errors)

    @property
    def rams(self) -> Sequence[Ram]:
        sums = Ram("gradients", Integer(max(self.sum_bits)), (2 * length(self.channels),), REGISTER_DISTANCE)
        return self._register_rams() + [sums] * bool(self.sums)

    def lut_terms(self) -> Terms:
        return {"tracks": self.node.tracks, "learns": bool(self.sums)}

    def sizes(self) -> Sizes:
        fixed_bits = max(self.affine.offset, self.gamma_bits if self.sums else 0)
        return {**super().sizes(), "fixed_bits": fixed_bits, "drift_kept": 1 - 2**-DRIFT_SHIFT}

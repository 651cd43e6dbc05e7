"""Says what every kind of kernel answers for, and puts a kernel in its place in a design."""

import tomllib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import ClassVar, Literal, dataclass_transform

from gradchain.hwgen import manifest
from gradchain.hwgen.design.sections import folder_of
from gradchain.hwgen.graph import Network
from gradchain.hwgen.kernels.memory import Ram
from gradchain.hwgen.kernels.stream import Stream, value
from gradchain.hwgen.manifest import Dram, Endpoint, Part, Traits
from gradchain.hwgen.support.errors import InputError

Ports = tuple[Mapping[str, Stream | None], Mapping[str, Stream | None]]
Cycles = tuple[int, int]  # for each sample, and on top of those for each batch
Terms = Mapping[str, float]
Sizes = Mapping[str, object]
Stored = Literal["weights", "sums", "masters", "backlog", "masks", "stash"]

WEIGHTS_FILE = Path(__file__).with_name("lut_weights.toml")
_NO_TRAITS = Traits()


@dataclass_transform(frozen_default=True, eq_default=False)
class KernelSpec(ABC):
    """This is a kind of kernel. Each subclass is a dataclass of the streams and sizes that make one.

    A kernel that has no RAM, DSP or command says so: `rams, dsps, endpoint = (), 0, None`.
    """

    template: ClassVar[str]  # "kernels/merge" is templates/kernels/merge.cpp.j2.
    folder: ClassVar[Path | None] = None  # A class from outside gradchain keeps its template here.
    more_stages: ClassVar[Mapping[str, int]] = {}  # The pipeline before these outputs is longer than usual.

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)

    @abstractmethod
    def ports(self) -> Ports:
        """Returns the inputs and the outputs by name, in order. A port whose stream is None is left out."""

    @abstractmethod
    def cycles(self) -> Cycles: ...

    @property
    @abstractmethod
    def rams(self) -> Sequence[Ram]: ...

    @property
    @abstractmethod
    def dsps(self) -> int: ...

    @property
    @abstractmethod
    def endpoint(self) -> Endpoint | None:
        """Says which command it takes. The planner adds the ports `command` and `report` to match."""

    @abstractmethod
    def lut_terms(self) -> Terms:
        """Returns the sizes that its logic grows with. Its RAMs and FIFOs are priced apart."""

    @property
    def lut_row(self) -> str:
        """Names its row of lut_weights.toml, which similar kernels may share."""
        return self.template.rpartition("/")[2]

    def lut_weights(self) -> Terms:
        """Returns the LUTs for each of its terms, and under "fixed" those that it takes at any size."""
        if weights := _fitted_weights().get(self.lut_row):
            return weights
        raise InputError(
            f"{type(self).__name__} has no fitted LUT weights. Give the class a method `lut_weights`."
        )

    @property
    def traits(self) -> Traits:
        return _NO_TRAITS

    def sizes(self) -> Sizes:
        """Returns more variables for its template, which also sees all its public attributes."""
        return {}


@value
class Kernel:
    """Places one kernel in a design. Wiring gives it the final streams, whose lanes are its `spec`'s."""

    name: str
    spec: KernelSpec
    board: int
    die: int
    layer: str | None  # Links and the control plane serve no one layer.
    part: Part
    inputs: Mapping[str, Stream]  # by port, in the order of the function's arguments
    outputs: Mapping[str, Stream]
    cycles: int  # for each sample
    batch_cycles: int  # on top of those, for each batch
    dram: Dram | None
    stores: Stored | None  # It is nothing but the memory of such a store.
    ultra: frozenset[str] = frozenset()  # its RAMs that are in UltraRAM

    @property
    def endpoint(self) -> Endpoint | None:
        return self.spec.endpoint

    @property
    def lent(self) -> bool:
        """Says whether it is RAM that any board may provide."""
        return self.stores is not None and not self.dram

    @property
    def phase(self) -> Literal["sums", "update"] | None:
        """Says whether it only adds up its layer's weight gradient, or only works towards the new weights."""
        forms = {stream.content.form for stream in self.outputs.values() if stream.content}
        if not forms or None in forms or "blocks" in forms:
            return None
        return "sums" if "partial" in forms else "update"

    def described(self, network: Network) -> manifest.Kernel:
        """Returns its record in the manifest."""
        return manifest.Kernel(
            name=self.name,
            template=self.spec.template,
            layer=self.layer,
            part=self.part,
            board=self.board,
            file=f"board{self.board}/{folder_of(network, self.layer, self.part)}/{self.name}.cpp",
            inputs={port: stream.name for port, stream in self.inputs.items()},
            outputs={port: stream.name for port, stream in self.outputs.items()},
            endpoint=self.endpoint,
            die=self.die,
            **vars(self.spec.traits),
        )


def place(
    name: str,
    spec: KernelSpec,
    board: int,
    die: int = 0,
    layer: str | None = None,
    part: Part = "control",
    stores: Stored | None = None,
) -> Kernel:
    inputs, outputs = spec.ports()
    inputs = {port: stream for port, stream in inputs.items() if stream}
    outputs = {port: stream for port, stream in outputs.items() if stream}
    dram = spec.traits.dram
    return Kernel(name, spec, board, die, layer, part, inputs, outputs, *spec.cycles(), dram, stores)


def paced_by(stream: Stream, steps: int) -> Cycles:
    """Counts the steps for each batch if that is how often the stream comes, and else for each sample."""
    return (0, steps) if stream.carries.per_batch else (steps, 0)


def input_bits(spec: KernelSpec) -> Terms:
    """Serves as `lut_terms` for a kernel whose logic follows the width of its inputs and its command."""
    command = 16 * len(endpoint.fields) if (endpoint := spec.endpoint) else 0
    return {"input_bits": command + sum(stream.bits for stream in spec.ports()[0].values() if stream)}


def no_terms(spec: KernelSpec) -> Terms:
    """Serves as `lut_terms` for a kernel whose logic hardly grows."""
    return {}


@cache
def _fitted_weights() -> dict[str, Terms]:
    return tomllib.loads(WEIGHTS_FILE.read_text(encoding="utf-8"))

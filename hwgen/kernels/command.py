"""Says how the host drives a kernel: the commands that it sends, and what it learns from a report."""

import inspect
import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import NamedTuple, Self, dataclass_transform

from gradchain.hwgen import kernels
from gradchain.hwgen.graph import Node
from gradchain.hwgen.manifest import Endpoint
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import Header
from gradchain.hwgen.shifts import Shifts
from gradchain.hwgen.support.errors import InputError

_BY_NAME: dict[str, type["Command"]] = {}


class Recipient(NamedTuple):
    """Stands for all the kernels that take the same commands, such as one layer's forward tiles."""

    endpoint: Endpoint
    node: Node
    state: str  # They hold parts of this parameter or statistic, if of any.
    shifts: Shifts
    precision: Precision


class Run(NamedTuple):
    """Holds some samples of a batch that all meet the same bank."""

    samples: int
    bank: int  # It is 0 for the older and 1 for the newer, which is also the batch's last run.
    swap: bool


@dataclass
class Tally:
    """Holds what the reports of one batch add up to."""

    loss: int = 0
    correct: int = 0
    peaks: dict[str, int] = field(default_factory=dict)

    def peak(self, tensor: str, peak: int) -> None:
        self.peaks[tensor] = max(peak, self.peaks.get(tensor, 0))


@dataclass_transform(frozen_default=True, eq_default=False)
class Command(ABC):
    """Each subclass is a dataclass whose fields are a command's 16-bit lanes, in order.

    The lanes `operation`, `swap`, `report` and `bank_shift` mean the same to every kernel. Between batches
    the host fills those alone, to load, swap and export banks.
    """

    def __init_subclass__(cls) -> None:
        if (known := _BY_NAME.get(cls.__name__)) and known.__module__ != cls.__module__:
            raise TypeError(f"{known.__module__} already has a command named {cls.__name__}.")
        _BY_NAME[cls.__name__] = dataclass(cls, eq=False, repr=False)

    @classmethod
    @abstractmethod
    def for_batch(cls, header: Header, to: Recipient) -> Iterable[Self]: ...

    @classmethod
    @cache
    def endpoint(
        cls,
        without: tuple[str, ...] = (),
        *,
        backward: bool = False,
        passes: tuple[int, int] | None = None,
        settings: tuple[float, ...] = (),
    ) -> Endpoint:
        """Describes a kernel that takes this command, but for the lanes `without`."""
        lanes = cls.lanes(settings)
        if inspect.isabstract(cls):
            raise TypeError(f"{cls.__name__} lacks {', '.join(sorted(cls.__abstractmethods__))}.")
        if unknown := [lane for lane in without if lane not in lanes]:
            raise TypeError(f"{cls.__name__} has no lane {unknown[0]}.")
        return Endpoint(
            command=cls.__name__,
            fields=tuple(lane for lane in lanes if lane not in without),
            reports=issubclass(cls, Reported),
            backward=backward,
            passes=passes,
            settings=settings,
        )

    @classmethod
    def lanes(cls, settings: Sequence[float]) -> Sequence[str]:
        return tuple(inspect.signature(cls).parameters)

    def values(self, lanes: Sequence[str]) -> list[int]:
        return [getattr(self, lane) for lane in lanes]

    @staticmethod
    def bank_changes(node: Node) -> bool:
        """Says whether training changes the bank that the lane `swap` is about."""
        return node.trains_weight

    @classmethod
    def runs(cls, header: Header, node: Node) -> list[Run]:
        """Returns the samples that use the older bank, and then the rest. Evaluation keeps its one bank."""
        lagging = header.lagging(node)
        rest = Run(header.count - lagging, 1, header.training and cls.bank_changes(node))
        return [Run(lagging, 0, False), rest] if lagging else [rest]


class Reported(Command):
    """This is a command whose kernel answers once for each batch."""

    @classmethod
    @abstractmethod
    def read(cls, report: Sequence[int], to: Recipient, tally: Tally) -> None: ...


def command_named(name: str) -> type[Command]:
    """Finds a manifest's command. Only gradchain's own modules are ever imported on a manifest's word."""
    if name not in _BY_NAME:
        for module in pkgutil.iter_modules(kernels.__path__, f"{kernels.__name__}."):
            import_module(module.name)
    if name not in _BY_NAME:
        raise InputError(f"The design's kernels take the command {name}. Import the module that defines it.")
    return _BY_NAME[name]

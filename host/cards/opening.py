"""Finds a design's cards, loads them and starts them. What one vendor does differently is in a `Vendor`."""

import math
import shlex
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, Self

import pyopencl as cl

from gradchain.host.cluster.file import Cluster
from gradchain.host.device.opencl import HostStreams
from gradchain.host.device.timeout import timeout_seconds
from gradchain.host.links import MAX_LINK_SETTING, Outside
from gradchain.hwgen.design.bitstreams import SELF_TEST, bitstream_state, identity
from gradchain.hwgen.manifest import Manifest, Target, TopLevel
from gradchain.hwgen.support.errors import InputError, RunError

_LEAST_TIMEOUT = 60  # seconds
_BATCH_MARGIN = 20  # times a batch's predicted time
_LEAST_PARAMETERS_PER_SECOND = 1e5  # that a chain loads or exports


@dataclass(frozen=True)
class Card:
    """Pairs one board of a design with the device that is to be it."""

    design: Path
    number: int
    board: TopLevel
    device: cl.Device
    bitstream: Path


@dataclass(frozen=True)
class LoadedCard:
    card: Card
    context: cl.Context
    program: cl.Program
    held: list[object] = field(default_factory=list)  # what its running kernels use: queues, buffers


class Vendor(Protocol):
    @property
    def target(self) -> Target:
        """Names the target of the designs that its cards run."""

    @property
    def simulated(self) -> bool:
        """Says whether its devices may be any number of times slower than the plan."""

    def devices(self) -> Sequence[cl.Device]:
        """Lists this machine's cards by their indices. Raises InputError if there is no runtime."""

    def address(self, device: cl.Device) -> str:
        """Returns its address on the PCI bus, or nothing if the runtime does not say."""

    def bitstream(self, design: Path, board: TopLevel) -> Path: ...

    def reset(self, card: Card) -> None:
        """Leave nothing of an earlier run, even if the card holds the same bitstream."""

    def connect(self, card: Card, cluster: Cluster) -> None:
        """Set up its link cores and wait for their carrier. Every card of the chain has been reset."""

    def identity(self, loaded: LoadedCard) -> str:
        """Says what the bitstream on the device says that it was built from."""

    def start(self, loaded: LoadedCard) -> None:
        """Launch the kernels that do not run by themselves."""

    def halt(self, loaded: LoadedCard) -> None:
        """End those, and every transfer under way."""


class Cards:
    """Holds some running boards of a chain. It implements `Boards`, and supervises the first's streams."""

    patience = MAX_LINK_SETTING

    def __init__(self, vendor: Vendor, manifest: Manifest) -> None:
        self._vendor, self._manifest = vendor, manifest
        self.timeout = timeout_seconds(math.inf if vendor.simulated else _timeout(manifest))
        self.running: list[LoadedCard] = []

    def streams(self) -> HostStreams:
        """Needs the chain's first board among these. Closing the streams halts them all."""
        first = self.running[0]
        assert first.card.number == 0
        with failing_as(first.card):
            return HostStreams(first.context, first.card.device, first.program, self._manifest, self)

    def look(self) -> Outside:
        return Outside()

    def halt(self) -> None:
        while self.running:
            # One card that has failed must not keep the others running.
            with suppress(cl.Error, RunError):
                self._vendor.halt(self.running.pop(0))

    def failure(self) -> str:
        return ""

    def may_be_stuck(self) -> bool:
        return True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.halt()


def open_cards(
    design: Path,
    manifest: Manifest,
    vendor: Vendor,
    cluster: Cluster,
    boards: Sequence[int] | None = None,
    *,
    together: Callable[[], None] = lambda: None,
) -> Cards:
    """Load and start `boards`, which are all by default, on this machine's cards.

    Where other processes have the other boards, `together` returns once each of them has called it.
    """
    if manifest.target != vendor.target:
        raise InputError(
            f"{design} was generated for the target {manifest.target}, and these cards take {vendor.target}. "
            f"Generate it with --target {vendor.target}, or choose another device."
        )
    numbers = sorted(range(len(manifest.boards)) if boards is None else boards)
    identities = _checked_identities(design, manifest, vendor, numbers)
    cards = find_cards(design, manifest, vendor, cluster, numbers)
    # Resets go from the host outward: a board in an old run could otherwise call a fresh one into it.
    for card in cards:
        vendor.reset(card)
    together()
    for card in cards:
        vendor.connect(card, cluster)
    together()
    opened = Cards(vendor, manifest)
    try:
        for card, wanted in zip(cards, identities, strict=True):
            with failing_as(card):
                loaded = _load(card)
                _check_identity(vendor, loaded, wanted)
                opened.running.append(loaded)
                vendor.start(loaded)
        together()
    except BaseException:
        opened.halt()
        raise
    return opened


def find_cards(
    design: Path, manifest: Manifest, vendor: Vendor, cluster: Cluster, numbers: Sequence[int]
) -> list[Card]:
    """A board takes the card that the cluster file names, or else a free one: first those of its kind."""
    devices = list(vendor.devices())
    addresses = [vendor.address(device).lower() for device in devices]
    listing = "; ".join(f"{n}: {device.name} {addresses[n]}".strip() for n, device in enumerate(devices))
    chosen: dict[int, int] = {}
    for number in numbers:
        if (named := cluster.places[number].card) is not None:
            index = _index(named, addresses)
            if index is None or index in chosen.values():
                fault = "not on this machine" if index is None else "taken"
                raise InputError(
                    f"The cluster file puts board {number} on card {named}, which is {fault} "
                    f"(its cards: {listing or 'none'}). Correct the file."
                )
            chosen[number] = index
    kind = manifest.summary.board.lower()
    free = [index for index in range(len(devices)) if index not in chosen.values()]
    free.sort(key=lambda index: kind not in devices[index].name.lower())
    chosen |= zip([number for number in numbers if number not in chosen], free, strict=False)
    if len(chosen) < len(numbers):
        raise InputError(
            f"The design needs {len(numbers)} x {manifest.summary.board} here, and this machine's cards are: "
            f"{listing or 'none'}. Spread it over more hosts with mpiexec, or train with --device emulator."
        )
    boards = manifest.boards
    return [
        Card(design, n, boards[n], devices[chosen[n]], vendor.bitstream(design, boards[n])) for n in numbers
    ]


def _load(card: Card) -> LoadedCard:
    context = cl.Context([card.device])
    program = cl.Program(context, [card.device], [card.bitstream.read_bytes()]).build()
    return LoadedCard(card, context, program)


def platform_devices(name: str, remedy: str) -> list[cl.Device]:
    """Returns the devices of the OpenCL platform that has this name."""
    try:
        for platform in cl.get_platforms():
            if platform.name == name:
                return platform.get_devices()
        cause = ""
    except (cl.Error, RuntimeError) as error:  # XRT lets its own exceptions through
        cause = f" ({error})"
    raise InputError(f"This machine has no OpenCL platform named {name!r}{cause}. {remedy}")


def _index(named: int | str, addresses: Sequence[str]) -> int | None:
    if isinstance(named, int):
        return named if named < len(addresses) else None
    # lspci leaves out a domain of 0.
    spellings = (named.lower(), f"0000:{named.lower()}")
    return next((index for index, address in enumerate(addresses) if address and address in spellings), None)


def _checked_identities(
    design: Path, manifest: Manifest, vendor: Vendor, numbers: Sequence[int]
) -> list[str]:
    """Refuses, before any card is touched, bitstreams that were not built from the sources on disk."""
    identities, problems = [], []
    for board in (manifest.boards[number] for number in numbers):
        identities.append(identity(design, manifest, board))
        bitstream = vendor.bitstream(design, board)
        if (state := bitstream_state(bitstream, identities[-1])) != "current":
            fault = "is missing" if state == "missing" else "was not built from these sources"
            problems.append(f"{bitstream.relative_to(design)} {fault}")
    if problems:
        command = _build_command(design, vendor, manifest.boards[0])
        raise InputError(f"In {design}, {'; '.join(dict.fromkeys(problems))}. Run {command}.")
    return identities


def _check_identity(vendor: Vendor, loaded: LoadedCard, wanted: str) -> None:
    card = loaded.card
    if (found := vendor.identity(loaded)) != wanted:
        raise InputError(
            f"{card.bitstream} is not this design's {card.board.name}: the card says that it was "
            f"built from sources {found[:12]!r}, and these are {wanted[:12]!r}. "
            f"Delete it, and run {_build_command(card.design, vendor, card.board)}."
        )


def make_command(design: Path, goal: str) -> str:
    """Quotes the command for a message."""
    return f"`{shlex.join(['make', '-C', str(design), goal])}`"


def _build_command(design: Path, vendor: Vendor, board: TopLevel) -> str:
    if board.name == SELF_TEST:
        return make_command(design, SELF_TEST)
    return make_command(design, "hw_emu" if vendor.simulated else "hw")


def _timeout(manifest: Manifest) -> float:
    batch = manifest.batch_size / manifest.summary.images_per_second
    parameters = sum(math.prod(shape) for shape in manifest.network.parameters.values())
    return _LEAST_TIMEOUT + _BATCH_MARGIN * batch + parameters / _LEAST_PARAMETERS_PER_SECOND


@contextmanager
def failing_as(card: Card) -> Iterator[None]:
    """Turns the runtime's errors into a RunError that names the card."""
    try:
        yield
    except (cl.Error, OSError, RuntimeError) as error:
        raise RunError(
            f"{card.board.name} did not start on {card.device.name} ({error}). "
            f"Check that {card.bitstream} was built for that card's shell, and that nobody else is using it."
        ) from None

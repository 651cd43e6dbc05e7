"""Builds the C++ in engine/, once for each compiler, and calls it."""

import ctypes
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple, TypeAlias

from gradchain.sim.build_cache import BuildCache, content_key
from gradchain.sim.compiler import find_compiler
from gradchain.sim.timed.program import Program

_SOURCES = Path(__file__).with_name("engine")
_FLAGS = ("-std=c++17", "-O2", "-shared", "-fPIC")
_UNITS = 1 << 30  # A rate or a cost of 1 is divided into this many, as in engine.cpp.

Message: TypeAlias = "int | Sequence[Message]"
Curve = int
IDENTITY: Curve = -1
OWN_PACE = -1  # This is a cause. Lower ones are resources, and the others are bounds.
Stairs = tuple[int, int, int]  # First x grows and then y grows, so many times.


class Bound(NamedTuple):
    """`target` has taken at most allows(gives(the steps of `source`, `latency` cycles ago) + slack).

    If the two share a queue, `target` instead waits for the work that `source` was given before its own.
    """

    source: int
    target: int
    gives: Curve
    allows: Curve = IDENTITY
    slack: int = 0
    latency: int = 1
    source_joins: int = -1  # Their work joins that queue by these bounds.
    target_joins: int = -1


class Resource(NamedTuple):
    rate: float  # It gives this much in a cycle.
    costs: dict[int, float]  # A step of each process takes this much.


def resource_number(cause: int) -> int:
    """Undoes `resource_cause` in replay.h."""
    return OWN_PACE - 1 - cause


@cache
def _library() -> ctypes.CDLL:
    compiler, builds = find_compiler(), BuildCache("timed")
    texts = (path.read_text(encoding="utf-8") for path in sorted(_SOURCES.iterdir()))
    name = f"{content_key(compiler.identity, *_FLAGS, *texts)}.so"
    if not builds.has(name):
        with builds.workspace() as folder:
            compiler.run([*_FLAGS, str(_SOURCES / "engine.cpp"), "-o", name], folder, "the timing engine")
            builds.add(folder / name)
    library = ctypes.CDLL(str(builds.folder / name))
    library.open_engine.restype = ctypes.c_void_p
    return library


def _flat(items: Iterable[Message]) -> Iterator[int]:
    for item in items:
        if isinstance(item, int):
            yield item
        else:
            yield len(item)
            yield from _flat(item)


def _triples(values: list[int]) -> list[tuple[int, ...]]:
    return list(zip(values[::3], values[1::3], values[2::3], strict=True))


class Engine:
    """Holds curves, and the traces of the last program."""

    def __init__(self) -> None:
        self._library = _library()
        self._handle = ctypes.c_void_p(self._library.open_engine())

    def close(self) -> None:
        self._library.close_engine(self._handle)

    def _ask(self, function: str, *request: Message) -> list[int]:
        call, values = self._library[function], array("q", _flat(request))
        call.restype = ctypes.POINTER(ctypes.c_int64)
        answer = call(self._handle, ctypes.c_void_p(values.buffer_info()[0]))
        return list(answer[1 : 1 + answer[0]])

    def trace(self, program: Program) -> list[int]:
        """Returns the activity in which each column counts, or nothing if the steps repeat too little."""
        nodes = [(code, *operands) for code, operands in program.nodes]
        following = [program.next[slot] for slot in range(len(program.start))]
        columns = list(program.columns.values())
        return self._ask("trace_kernel", nodes, program.start, following, columns, program.activities)

    def project(self, held: int, x: int, y: int, *, ramps: bool = False) -> Curve:
        """Returns column y against column x, when the activity `held` moves as late as it can."""
        return self._ask("project_curve", held, x, y, ramps)[0]

    def curve(self, stairs: Sequence[Stairs]) -> Curve:
        return self._ask("build_curve", stairs)[0]

    def start_replay(
        self, grain: int, owners: Sequence[int], bounds: Sequence[Bound], resources: Iterable[Resource]
    ) -> None:
        shared = [
            (round(rate * _UNITS), *(n for user, cost in costs.items() for n in (user, round(cost * _UNITS))))
            for rate, costs in resources
        ]
        self._ask("start_replay", grain, owners, bounds, shared)

    def advance(self, process: int, mark: int, most_ticks: int) -> tuple[int, bool, bool]:
        """Runs a process to `mark` steps. Returns the cycle, whether it got there, and whether it can."""
        cycle, arrived, alive = self._ask("advance_replay", process, mark, most_ticks)
        return cycle, bool(arrived), bool(alive)

    def open_accounts(self) -> None:
        self._ask("open_accounts")

    def steps(self) -> list[int]:
        return self._ask("read_steps")

    def causes(self) -> list[int]:
        """Returns what held each process back in the last tick."""
        return self._ask("read_causes")

    def waits(self) -> list[tuple[int, ...]]:
        """Returns the process, the bound and the cycles of each wait since the accounts were opened."""
        return _triples(self._ask("read_waits"))

    def critical_path(self, process: int) -> list[tuple[int, ...]]:
        """Returns the process, the cause and the cycles of each stretch that led to a process's last step."""
        return _triples(self._ask("read_path", process))

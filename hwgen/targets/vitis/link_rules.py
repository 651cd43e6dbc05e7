"""Checks the rules of `v++ --link` on the text of its configuration files."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gradchain.hwgen.boards import Board
from gradchain.hwgen.targets.vitis.description import QSFP
from gradchain.hwgen.targets.vitis.memory import MAX_PORTS, bank_bytes
from gradchain.hwgen.targets.vitis.units import BoardUnits

MAX_BUFFER_BYTES = 2**32  # This is XRT's CL_DEVICE_MAX_MEM_ALLOC_SIZE.
MAX_NAME = 63  # An xclbin keeps "kernel:instance" in 64 bytes.
LINK_DEPTHS = tuple(2**power for power in range(4, 16))  # Vivado's FIFO takes these.


class AxisPort(NamedTuple):
    bits: int
    reads: bool


Ports = dict[str, AxisPort]  # A kernel's ports are kept by name.

_IN, _OUT = AxisPort(512, reads=True), AxisPort(512, reads=False)
_CORES: dict[str, Ports] = {
    **{f"aurora_flow_{n}": {"tx_axis": _IN, "rx_axis": _OUT} for n in QSFP.values()},
    **{f"cmac_{n}": {"S_AXIS": _IN, "M_AXIS": _OUT} for n in QSFP.values()},
    "networklayer": {"S_AXIS_sk2nl": _IN, "S_AXIS_eth2nl": _IN, "M_AXIS_nl2sk": _OUT, "M_AXIS_nl2eth": _OUT},
}
# These settings are checked. Each has the form that it must take, and its numbers of fields.
_FORMS = {
    "nk": ("KERNEL:COUNT:NAMES", (3,)),
    "stream_connect": ("WRITER:READER[:DEPTH]", (2, 3)),
    "slr": ("UNIT:SLR", (2,)),
    "sp": ("ARGUMENT:BANK", (2,)),
}
_SETTING = re.compile(rf"^ *(sc|{'|'.join(_FORMS)}) *= *(.*?) *(?:#.*)?$", re.MULTILINE)


def broken_link_rules(card: Board, board: BoardUnits, units: Mapping[str, Ports], text: str) -> Iterator[str]:
    """Yields each breach of the rules. `units` has the ports that the board's sources declare."""
    settings = defaultdict(list)
    for key, value in re.findall(_SETTING, text):
        key = "stream_connect" if key == "sc" else key
        form, counts = _FORMS[key]
        fields = re.split(r":(?!\d+\])", value)  # The colon of HBM[1:3] separates nothing.
        if len(fields) in counts:
            settings[key].append(fields)
        else:
            yield f"{key}={value} does not have the form {key}={form}"
    kernels = {**_CORES, **units}
    instances: dict[str, Ports] = {}
    for kernel, _, names in settings["nk"]:
        if kernel not in kernels:
            yield f"nk={kernel} names no kernel"
        for name in names.split(","):
            instances[name] = kernels.get(kernel, {})
            if len(f"{kernel}:{name}") > MAX_NAME:
                yield f"{kernel}:{name} is longer than {MAX_NAME} characters"
    yield from (f"{unit.name} has no nk line" for unit in board.units if unit.name not in instances)
    yield from _connections(instances, settings["stream_connect"])
    for name, slr in settings["slr"]:
        if name not in instances or slr not in [f"SLR{die}" for die in range(card.dies)]:
            yield f"slr={name}:{slr} names a unit or a die that is not there"
    yield from _banks(card, board, settings["sp"])


def _connections(instances: Mapping[str, Ports], connections: list[list[str]]) -> Iterator[str]:
    ports = {f"{unit}.{name}": port for unit, own in instances.items() for name, port in own.items()}
    uses = Counter(end for connection in connections for end in connection[:2])
    yield from (f"stream_connect names {end}, which is not there" for end in uses if end not in ports)
    yield from (f"{end} is connected {uses[end]} times, not once" for end in ports if uses[end] != 1)
    for source, sink, *depth in connections:
        if source in ports and sink in ports:
            writer, reader = ports[source], ports[sink]
            if writer.reads or not reader.reads or writer.bits != reader.bits:
                yield f"{source} and {sink} are not a writer and a reader of one width"
            if source.partition(".")[0] == sink.partition(".")[0]:
                yield f"{source} leads back into its own unit"
        if depth and depth[0] not in map(str, LINK_DEPTHS):
            yield f"the FIFO after {source} has a depth of {depth[0]}, not a power of two from 16 to 32,768"


def _banks(card: Board, board: BoardUnits, assignments: list[list[str]]) -> Iterator[str]:
    users = {f"{unit.name}.memory": unit for unit in board.units if unit.bank}
    for unit in users.values():
        if unit.dram_bytes > MAX_BUFFER_BYTES:
            yield f"{unit.name} needs {unit.dram_bytes / 2**30:.2f} GiB, and XRT's largest buffer has 4"
    ports, held = Counter[str](), Counter[range]()
    for argument, bank in assignments:
        span = re.fullmatch(rf"{card.memory}\[(\d+)(?::(\d+))?\]", bank)
        banks = range(int(span[1]), int(span[2] or span[1]) + 1) if span else range(0)
        if argument not in users or not banks or banks.stop > card.banks:
            yield f"sp={argument}:{bank} names an argument or a bank that is not there"
            continue
        ports[bank if card.memory == "DDR" else "HBM"] += 1
        held[banks] += users.pop(argument).dram_bytes
    yield from (f"{argument} has no sp line" for argument in users)
    for memory, count in ports.items():
        if count > MAX_PORTS[card.memory]:
            yield f"{memory} has {count} ports; the limit is {MAX_PORTS[card.memory]}"
    for banks, size in held.items():
        if size > len(banks) * bank_bytes(card):
            yield f"{len(banks)} banks from {card.memory}[{banks[0]}] cannot hold {size / 2**30:.2f} GiB"

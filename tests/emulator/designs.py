"""Small designs written by hand: two boards, with the kernel under test on the second."""

import shutil
from pathlib import Path
from textwrap import dedent

import numpy as np

from gradchain.host.device.streams import Beats, Streams
from gradchain.hwgen.manifest import Kernel, Manifest, Stream, TopLevel, Wire
from gradchain.hwgen.render import TEMPLATES

LANES = 2
PORT = f"Stream<int32_t, {LANES}> &"
UNIT = "kernels/unit.cpp"

COPY = "READ(in, beat); WRITE(out, beat);"

_RELAY = f"""\
#include "kernel.h"
void relay({PORT}in, {PORT}out) {{
  EVERY_CYCLE {{
    int32_t beat[{LANES}];
    if (ROOM(out) && POLL(in, beat)) WRITE(out, beat);
    else IDLE();
  }}
}}
"""

_FIRST_BOARD = f"""\
#include "kernel.h"
void relay({PORT}in, {PORT}out);
static const auto outbound = relay, inbound = relay;
void board0({PORT}samples, {PORT}reports, {PORT}to_next, {PORT}from_next) {{
  TASK(outbound, samples, to_next);
  TASK(inbound, from_next, reports);
}}
"""

_SECOND_BOARD = f"""\
#include "kernel.h"
void relay({PORT}in, {PORT}out);
void unit({PORT}in, {PORT}out, {PORT}to_stash, {PORT}from_stash);
void board1({PORT}from_previous, {PORT}to_previous) {{
  FIFO(stash, int32_t, {LANES}, 5);
  FIFO(unstash, int32_t, {LANES}, 3);
  TASK(unit, from_previous, to_previous, stash, unstash);
  TASK(relay, stash, unstash);
}}
"""


def write_design(folder: Path, step: str = COPY, state: str = "", constants: str = "") -> Manifest:
    """The host's `samples` reach the unit as `in`, and its `out` comes back as `reports`.

    Eight beats fit between its `to_stash` and `from_stash`. Constants are on line 2 of its file, state on
    line 4, and the step starts on line 7, if each of the first two is one line.
    """
    unit = (
        f'#include "kernel.h"\n{constants}\n'
        f"void unit({PORT}in, {PORT}out, {PORT}to_stash, {PORT}from_stash) {{\n{state}\n"
        f"EVERY_CYCLE {{\nint32_t beat[{LANES}] = {{0}};\n{dedent(step).strip()}\n}}\n}}\n"
    )
    files = {UNIT: unit, "kernels/relay.cpp": _RELAY, "board0.cpp": _FIRST_BOARD, "board1.cpp": _SECOND_BOARD}
    for part in ("kernels", "include"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    for header in ("kernel.h", "hints.h"):
        shutil.copy(TEMPLATES / "include" / header, folder / "include")

    ports = [("samples", "reports", "to_next", "from_next"), ("from_previous", "to_previous")]
    # The emulator reads only the wiring, so the network's fields are left out.
    return Manifest.model_construct(
        boards=tuple(
            TopLevel(name=f"board{b}", file=f"board{b}.cpp", ports=own) for b, own in enumerate(ports)
        ),
        kernels=tuple(
            Kernel(name=name, template=name, board=1, file=f"kernels/{name}.cpp", inputs={}, outputs={})
            for name in ("unit", "relay")
        ),
        streams=tuple(
            Stream(name=name, board=board, type="int32_t", lanes=LANES, depth=4)
            for board, own in enumerate(ports)
            for name in own
        ),
        wires=(
            Wire(name="east", source="to_next", sink="from_previous"),
            Wire(name="west", source="to_previous", sink="from_next"),
        ),
        from_host=("samples",),
        to_host=("reports",),
    )


def counting(count: int) -> Beats:
    return np.arange(count * LANES, dtype=np.int32).reshape(count, LANES)


def exchange(streams: Streams, beats: Beats | list[list[int]], count: int | None = None) -> Beats:
    """Send the beats, and wait for as many back, or for `count`."""
    streams.write("samples", np.asarray(beats))
    return streams.read("reports", len(beats) if count is None else count).wait()

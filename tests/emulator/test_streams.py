"""Moving data, waiting, deadlock and tear-down, as the host sees them."""

import os
import re
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from emulator.designs import counting, exchange, write_design

from gradchain.hwgen.support.errors import RunError
from gradchain.sim.emulator import open_emulator
from gradchain.sim.emulator.build import build
from gradchain.sim.emulator.loading import Emulation

both_modes = pytest.mark.parametrize("exact", [False, True], ids=["fast", "exact"])
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

# Keeps `count` beats before it answers with any.
HOARD = """
    if (kept < {count}) {{ READ(in, beat); WRITE(to_stash, beat); kept++; }}
    else {{ READ(from_stash, beat); WRITE(out, beat); }}
"""
# Traffic for ever, and never an answer.
ENDLESS = "WRITE(to_stash, beat); READ(from_stash, beat);"


@both_modes
def test_beats_keep_their_order_whatever_the_sizes_of_the_transfers(start, exact):
    streams, beats = start(exact=exact), counting(20_000)
    early = streams.read("reports", 7)
    for part in np.split(beats.copy(), [1, 1, 5000, 5003]):
        streams.write("samples", part)
        part[:] = -1  # the streams hold a copy
    later = [streams.read("reports", count) for count in (0, 19_000, 993)]
    received = [pending.wait() for pending in reversed([early, *later])]
    assert np.array_equal(np.concatenate(received[::-1]), beats)


def test_no_wake_up_is_lost_between_threads(start):
    streams = start()
    for value in range(1500):
        assert exchange(streams, [[value, -value]]).tolist() == [[value, -value]]


def test_a_read_is_no_deadlock_until_the_host_waits_for_it(start):
    streams = start()
    pending = streams.read("reports", 1)
    time.sleep(0.05)
    streams.write("samples", counting(1))
    assert pending.wait().tolist() == [[0, 1]]


def test_designs_run_side_by_side_with_state_of_their_own(start):
    step = "READ(in, beat); total += beat[0] * {}; beat[0] = total; WRITE(out, beat);"
    chains = [start(step.format(factor), state="int total = 0;") for factor in (1, 1, 10)]
    totals = [int(exchange(chain, [[2, 0]])[0, 0]) for _ in range(2) for chain in chains]
    assert totals == [2, 2, 20, 4, 4, 40]


def test_exact_mode_keeps_the_planned_depths_and_fast_mode_exceeds_them(start):
    fits, too_many = ({"state": "int kept = 0;", "step": HOARD.format(count=count)} for count in (8, 9))
    assert np.array_equal(exchange(start(exact=True, **fits), counting(8)), counting(8))
    assert np.array_equal(exchange(start(**too_many), counting(9)), counting(9))

    streams = start(exact=True, **too_many)
    message = r"^deadlock: stash full \(5/5\), unstash full \(3/3\), samples empty, reports empty$"
    with pytest.raises(RunError, match=message):
        exchange(streams, counting(9))
    with pytest.raises(RunError, match=message):  # and it stays so
        exchange(streams, counting(1))


@both_modes
def test_a_starved_chain_names_the_hosts_port_first(start, exact):
    with pytest.raises(RunError, match=r"^deadlock: samples empty, from_previous empty, reports empty$"):
        exchange(start(exact=exact), counting(2), count=3)


def test_a_kernel_that_never_idles_hangs_neither_the_others_nor_the_host(start):
    streams = start(
        "if (POLL(in, beat)) WRITE(to_stash, beat); if (POLL(from_stash, beat)) WRITE(out, beat);"
    )
    assert np.array_equal(exchange(streams, counting(300)), counting(300))
    with pytest.raises(RunError, match="unit took 16777216 steps without moving a beat or calling IDLE"):
        streams.read("reports", 1).wait()


def test_an_idle_chain_uses_no_processor_time(start):
    exchange(start(), counting(100))
    before = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - before < 0.1


def test_a_signal_interrupts_a_wait_and_closing_stops_a_busy_chain(start, capfd):
    streams = start(ENDLESS)
    streams.write("samples", counting(50_000))
    pending = streams.read("reports", 1)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.1, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
            pending.wait()
    finally:
        signal.signal(signal.SIGINT, previous)
    streams.close()
    with pytest.raises(RunError, match="the emulator was closed"):
        pending.wait()
    with pytest.raises(ValueError, match="closed"):
        streams.read("reports", 1)
    del pending
    assert capfd.readouterr().err == ""


@linux_only
def test_closing_frees_the_threads_the_memory_and_the_library(tmp_path):
    step = "READ(in, beat); big[beat[0]][0] = beat[1]; beat[1] = big[beat[0] / 2][0]; WRITE(out, beat);"
    manifest = write_design(tmp_path, step, state="RAM(int64_t, big, [1 << 22][16], 1);")
    library = build(tmp_path, manifest).library

    def virtual_megabytes() -> int:
        return int(Path("/proc/self/statm").read_text().split()[0]) * os.sysconf("SC_PAGE_SIZE") >> 20

    with open_emulator(tmp_path, manifest) as streams:
        assert exchange(streams, [[2_000_000, 7], [4_000_000, 0]])[1, 1] == 7
        assert library.name in Path("/proc/self/maps").read_text()
        while_open, threads = virtual_megabytes(), len(os.listdir("/proc/self/task"))
    assert virtual_megabytes() <= while_open - 512
    assert library.name not in Path("/proc/self/maps").read_text()
    deadline = time.monotonic() + 5  # the system lists a joined thread for a moment longer
    while len(os.listdir("/proc/self/task")) >= threads:
        assert time.monotonic() < deadline


@pytest.mark.parametrize(("links", "is_work"), [("", True), ("|unit", False)])
def test_only_the_links_own_kernels_are_no_sign_of_work(tmp_path, links, is_work):
    """A chain that shows no work is timed out, however busy it is."""
    manifest = write_design(tmp_path)
    for source in tmp_path.rglob("*.cpp"):
        source.write_text(
            re.sub(rf"TASK\((outbound|inbound|relay{links})", r"LINK_\g<0>", source.read_text())
        )
    emulation = Emulation(build(tmp_path, manifest), threads=1)
    with emulation.streams(manifest) as streams:
        exchange(streams, counting(1))
        assert (emulation.counts()[0] > 0) == is_work


@pytest.mark.parametrize(
    ("port", "beats", "message"),
    [
        ("reports", counting(1), "reports is not one of the ports in this direction: samples"),
        ("samples", np.zeros((2, 3), np.int32), r"samples takes beats shaped \(count, 2\), not \(2, 3\)"),
        ("samples", np.array([[1 << 40, 0]]), "samples takes int32, which cannot hold these values"),
    ],
)
def test_a_wrong_write_is_refused(start, port, beats, message):
    with pytest.raises(ValueError, match=message):
        start().write(port, beats)


def test_the_opencl_loader_finds_the_driver_and_one_device_for_each_board(tmp_path):
    built = build(tmp_path, write_design(tmp_path))
    script = (
        "import pyopencl as c\nfor p in c.get_platforms(): print(p.name, [d.name for d in p.get_devices()])"
    )
    settings = {"OCL_ICD_VENDORS": str(built.driver), "GRADCHAIN_EMULATOR_LIBRARY": str(built.library)}
    listed = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | settings, capture_output=True, text=True
    )
    assert "gradchain emulator ['board0', 'board1']" in listed.stdout, listed.stderr

"""This is the cocotb test. It runs inside the simulator, in a folder that holds its job."""

import ctypes
import logging
import pickle
import resource
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import cocotb
import numpy as np
from cocotb.clock import Clock
from cocotb.triggers import FallingEdge, Timer
from cocotbext.axi import AxiStreamBus, AxiStreamSink, AxiStreamSource  # type: ignore[import-untyped]

from gradchain.hwgen.support.files import write_whole
from gradchain.sim.verify.benches import Bench, Run, Words
from gradchain.sim.verify.dram import attach_ram
from gradchain.sim.verify.job import JOB_FILE, RESULTS_FILE, Job
from gradchain.sim.verify.judge import Judge
from gradchain.sim.verify.logs import Log, read_log, to_bytes, write_feed
from gradchain.sim.verify.results import Result
from gradchain.sim.verify.topology import Topology
from gradchain.sim.verify.waveform import write_waveform

_PERIOD = 2  # simulator steps
_POLL_CYCLES = 128
_AFTERMATH_CYCLES = 500  # in which a word too many would show
_CYCLES_BEFORE_INTERRUPTION = 1000
_WORDS_INTO_FRAME = 4  # when it is interrupted
_FILES_OF_A_STREAM = 3  # its feed and its two logs
_CERTAIN = 0xFFFF  # as a probability
# Streams that are longer than this pause less often, so that pauses add a bounded time to a run.
_FULLY_PAUSED_BEATS = 1000
# Of stopping and of resuming, for each AXI4 channel: a pause lets a short burst on another overtake.
_DRAM_CHANCES = (_CERTAIN // 40, _CERTAIN // 12)


@cocotb.test()
async def benches(dut: Any) -> None:
    job: Job = pickle.loads(Path(JOB_FILE).read_bytes())
    cocotb.log.info("%s, with seed %d", job.run.name, job.seed)
    _allow_open_files(_FILES_OF_A_STREAM * len(job.harness.streams))
    dut.reset.value, dut.opening.value, dut.closing.value = 1, 0, 0
    Clock(dut.clk, _PERIOD, impl="gpi").start(start_high=False)

    if job.run.interrupts:
        await _Session(dut, job, job.run.interrupts).start()
        await _mid_frame(dut, job)
    session = _Session(dut, job, job.run)
    await session.start()
    await session.finish()
    results = [session.judge(bench) for bench in job.run.benches]
    write_whole(Path(RESULTS_FILE), pickle.dumps(results))
    assert not any(result.problems for result in results)


class _Session:
    """Drives one run, from its reset."""

    def __init__(self, dut: Any, job: Job, run: Run) -> None:
        self._dut, self._job, self._run = dut, job, run
        self._topology = Topology(job.manifest)
        self._numbers = {name: number for number, name in enumerate(job.harness.streams)}
        self._writing = {name: bench for bench in run.benches for name in bench.outputs}
        self._reading = {name: bench for bench in run.benches for name in bench.inputs}
        self._wire_ends = {end for wire in job.manifest.wires for end in (wire.source, wire.sink)}
        self._sinks: dict[str, AxiStreamSink] = {}
        self._tile_use: dict[str, float] = {}
        self._failed_movers: set[str] = set()
        self._cycles = 0

    async def start(self) -> None:
        dut = self._dut
        dut.reset.value = 1
        await _cycles(dut, 4)
        _flush_files()
        for stream in self._job.harness.streams:
            self._set_joint(stream)
        for name in self._job.harness.wires:
            wire, faults = dut[name], self._run.wires
            wire.latency.value, wire.dice.value = faults.latency, int(self._random(name).integers(2**63))
            for fault in ("loss", "duplication", "damage"):
                wire[fault].value = round(getattr(faults, fault) * _CERTAIN)
        for name in self._job.harness.movers:
            self._set_dram(name)
        dut.opening.value = 1
        await _cycles(dut, 1)
        dut.opening.value = 0
        await _cycles(dut, 4)
        dut.reset.value = 0

    async def finish(self) -> None:
        """Ends when all that is due has moved, or none of it has for too long. Nothing else can go on."""
        dut = self._dut
        await _cycles(dut, _POLL_CYCLES)
        while not dut.finished.value and int(dut.quiet.value) < self._job.patience:
            await Timer(_POLL_CYCLES * _PERIOD)
        await _cycles(dut, _AFTERMATH_CYCLES)
        self._cycles = int(dut.cycle.value)
        for name in self._job.harness.tiles if self._run.times_tiles else ():
            probe = dut[f"{name}_probe"]
            self._tile_use[name] = int(probe.firings.value) / max(int(probe.span.value), 1)
        self._failed_movers = {
            name for name in self._job.harness.movers if dut[f"{name}_dram"].axi_failed.value
        }
        dut.reset.value = dut.closing.value = 1
        await _cycles(dut, 2)
        _flush_files()

    def judge(self, bench: Bench) -> Result:
        logs = {name: self._log(name, bench) for name in bench.inputs | bench.outputs}
        judge = Judge(self._topology, bench, logs, self._failed_movers)
        problems = judge.problems()
        result = Result(bench.name, self._run.name, self._cycles, tuple(it.message for it in problems))
        if problems:
            waveform = self._job.waveforms / f"{bench.name}.{self._run.name}.vcd"
            write_waveform(waveform, problems, self._topology, logs)
            return replace(result, waveform=waveform)
        names = (kernel.name for kernel in bench.kernels)
        tile_use = {name: self._tile_use[name] for name in names if name in self._tile_use}
        return replace(result, tile_use=tile_use, link_payload=judge.payload())

    def _set_joint(self, name: str) -> None:
        joint, stream = self._dut[f"{name}_joint"], self._topology.streams[name]
        writing, reading = self._writing.get(name), self._reading.get(name)
        joined = name in self._wire_ends or (writing is not None and writing is reading)
        feed = reading.feeds.get(name) if reading else None
        expected = writing.expected.get(name) if writing else None
        source_by_cocotb = bool(feed and reading and reading.by_cocotb and not joined)
        sink_by_cocotb = bool(expected and writing and writing.by_cocotb and not joined)
        random = self._random(name)
        settings: dict[str, int] = {
            "joined": joined,
            "source_by_cocotb": source_by_cocotb,
            "sink_by_cocotb": sink_by_cocotb,
            "due_read": len(feed.beats) if feed else 0,
            "due_written": len(expected.beats) if expected else 0,
            "feed_from": feed.from_cycle if feed else 0,
            "dice": int(random.integers(2**63)),
        }
        settings["feed_stops"], settings["feed_resumes"] = self._pauses(
            random, feed or (expected if joined else None)
        )
        settings["drain_stops"], settings["drain_resumes"] = self._pauses(random, expected)
        for setting, value in settings.items():
            joint[setting].value = int(value)

        if feed and source_by_cocotb:
            source = self._attach(AxiStreamSource, joint, "source")
            source.send_nowait(
                [int.from_bytes(row.tobytes(), "little") for row in to_bytes(feed.beats, stream)]
            )
        elif feed:
            write_feed(Path(f"{self._numbers[name]}.feed"), feed.beats, stream)
        if sink_by_cocotb:
            self._sinks[name] = self._attach(AxiStreamSink, joint, "sink")

    def _set_dram(self, mover: str) -> None:
        joint, dram, random = self._dut[f"{mover}_dram"], self._topology.drams[mover], self._random(mover)
        joint.attached.value = attached = dram.word.name in self._reading
        joint.dice.value = int(random.integers(2**63))
        joint.stops.value, joint.resumes.value = _DRAM_CHANCES if self._run.pauses else (0, _CERTAIN)
        if attached:
            attach_ram(joint, self._dut.clk, dram.bytes, random)

    def _attach(self, kind: Any, joint: Any, prefix: str) -> Any:
        logging.getLogger(f"cocotb.{joint._name}").setLevel(logging.WARNING)  # it would log every frame
        return kind(AxiStreamBus.from_prefix(joint, prefix), self._dut.clk, byte_lanes=1)

    def _pauses(self, random: np.random.Generator, words: Words | None) -> tuple[int, int]:
        """Returns the probabilities of stopping and of resuming."""
        draw = random.random()
        if not words or not self._run.pauses:
            return 0, _CERTAIN
        pauses = self._run.pauses[int(draw * len(self._run.pauses))]
        rarity = max(len(words.beats) / _FULLY_PAUSED_BEATS, 1)
        return max(round(_CERTAIN / pauses.moving / rarity), 1), round(_CERTAIN / pauses.paused)

    def _random(self, name: str) -> np.random.Generator:
        """Seeds by name, so that a bench meets the same traffic whichever others run beside it."""
        return np.random.default_rng([self._job.seed, zlib.crc32(f"{self._run.name}.{name}".encode())])

    def _log(self, name: str, bench: Bench) -> Log:
        side = "read" if name in bench.feeds and name not in bench.expected else "written"
        log = read_log(Path(f"{self._numbers[name]}.{side}"), self._topology.streams[name])
        if side == "written" and name in self._sinks:
            # Of these, the words that count are those that cocotbext-axi received.
            for row, word in zip(log.data, self._sinks[name].read_nowait(), strict=False):
                row[:] = np.frombuffer(word.to_bytes(len(row), "little"), np.uint8)
        return log


async def _cycles(dut: Any, count: int) -> None:
    """Ends between two rising edges, where signals may be read and written."""
    await Timer(count * _PERIOD - 1)
    await FallingEdge(dut.clk)


async def _mid_frame(dut: Any, job: Job) -> None:
    await _cycles(dut, _CYCLES_BEFORE_INTERRUPTION + job.seed % _CYCLES_BEFORE_INTERRUPTION)
    wire = dut[job.harness.wires[0]]
    for _ in range(job.patience):  # a shim that sends no frames fails the run that follows
        if int(wire.frame_words.value) > _WORDS_INTO_FRAME:
            return
        await _cycles(dut, 1)


def _flush_files() -> None:
    """The harness writes its logs through the C library."""
    ctypes.CDLL(None).fflush(None)


def _allow_open_files(count: int) -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = soft + 2 * count  # an interrupted run's files stay open
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))

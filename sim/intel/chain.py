"""Starts a process for each board, with named pipes between io channels and a relay for the host's ports."""

import os
import signal
import subprocess
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from tempfile import TemporaryDirectory

from gradchain.host.device.streams import Beats
from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.support.progress import CountProgress
from gradchain.hwgen.targets.intel.layout import board_numbers, ends_on, wire_ends
from gradchain.sim.intel.runtime import environment

_LOG = "output.txt"
_LOG_TAIL = 3000  # An error shows this many characters of the log.


def open_intel_emulator(
    design: Path, manifest: Manifest, *, progress: CountProgress | None = None
) -> "RelayedStreams":
    """Builds the design's OpenCL C as it is on disk, and starts it. `progress(done, total)` counts boards."""
    _check_sources(design, manifest)
    with ExitStack() as stack:
        root = Path(stack.enter_context(TemporaryDirectory(prefix="gradchain-intel-")))
        folders = {board: root / f"board{board}" for board in board_numbers(manifest)}
        for folder in folders.values():
            folder.mkdir()
            # The emulator splits its options at spaces, which the design's own path may hold.
            (folder / "design").symlink_to(design.resolve())
        for near, far in wire_ends(manifest):
            for output, input_ in zip(near.channels, far.channels, strict=True):
                os.mkfifo(cable := folders[near.stream.board] / output)
                (folders[far.stream.board] / input_).symlink_to(cable)
                # The pipe is held open, so that neither board waits for the other to open it.
                stack.callback(os.close, os.open(cable, os.O_RDWR))
        boards = [_start(stack, folder, manifest, board) for board, folder in folders.items()]
        for done, board in enumerate(boards):
            if progress:
                progress(done, len(boards))
            board.receive()
        if progress:
            progress(len(boards), len(boards))
        return RelayedStreams(boards, manifest, stack.pop_all())


def _check_sources(design: Path, manifest: Manifest) -> None:
    if manifest.target != "intel":
        raise InputError(
            f"{design} was generated for the target {manifest.target}, so it has no OpenCL C. "
            "Generate it with --target intel, or use --device emulator."
        )
    for name, hashed in manifest.files.items():
        if not (path := design / name).is_file():
            raise InputError(f"{path} is missing. Generate the design again.")
        if path.suffix in (".cpp", ".h") and digest(path.read_bytes()) != hashed:
            raise InputError(
                f"{path} has been edited, and the design's OpenCL C does not follow. "
                "Make the edit in a template (--templates) and generate again, or use --device emulator."
            )


@dataclass(frozen=True)
class _Board:
    folder: Path
    process: "subprocess.Popen[bytes]"
    connection: Connection

    def send(self, message: object) -> None:
        try:
            self.connection.send(message)
        except ConnectionError:
            raise self._failure() from None

    def receive(self) -> tuple[str, Beats]:
        try:
            message: tuple[str, Beats] = self.connection.recv()
        except (EOFError, ConnectionError):
            raise self._failure() from None
        return message

    def _failure(self) -> RunError:
        status = self.process.wait()
        said = (self.folder / _LOG).read_text("utf-8", "replace").strip()[-_LOG_TAIL:]
        how = f"was ended by {signal.Signals(-status).name}" if status < 0 else "failed"
        return RunError(f"Intel's emulator {how} on {self.folder.name}. {said}".strip())


def _start(stack: ExitStack, folder: Path, manifest: Manifest, board: int) -> _Board:
    kernels = sum(kernel.board == board for kernel in manifest.kernels) + len(ends_on(manifest, board))
    ours, theirs = Pipe()
    stack.enter_context(ours)
    with theirs, (folder / _LOG).open("wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", f"{__package__}.board", str(theirs.fileno())],
            cwd=folder,
            env=environment(kernels),
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[theirs.fileno()],
            start_new_session=True,  # Ctrl-C is for the host, which may still want a checkpoint
        )
    stack.enter_context(process)
    stack.callback(process.kill)
    started = _Board(folder, process, ours)
    started.send((manifest, board))
    return started


@dataclass
class _Read:
    streams: "RelayedStreams"
    beats: Beats | None = None

    def has_come(self) -> bool:
        while self.beats is None and self.streams.take(0):
            pass
        return self.beats is not None

    def wait(self, watch: Callable[[], None] | None = None) -> Beats:
        """Named pipes lose nothing, so there is no link to watch."""
        while self.beats is None:
            self.streams.take(None)
        return self.beats


class RelayedStreams:
    """Implements `Streams`, by way of the `HostStreams` in the first board's process."""

    def __init__(self, boards: list[_Board], manifest: Manifest, stack: ExitStack) -> None:
        self._boards = boards
        self._due: dict[str, deque[_Read]] = {port: deque() for port in manifest.to_host}
        self._closer = weakref.finalize(self, stack.close)

    def write(self, port: str, beats: Beats) -> None:
        self._boards[0].send((port, beats))

    def read(self, port: str, count: int) -> _Read:
        self._due[port].append(pending := _Read(self))
        self._boards[0].send((port, count))
        return pending

    def take(self, seconds: float | None) -> bool:
        """Takes an answer, if one comes in that time. A later board speaks only by dying."""
        ready = wait([board.connection for board in self._boards], seconds)
        for board in self._boards:
            if board.connection in ready:
                port, beats = board.receive()
                self._due[port].popleft().beats = beats
        return bool(ready)

    def close(self) -> None:
        self._closer()

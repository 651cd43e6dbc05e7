"""Synthesises each distinct kernel once, and totals them for each board."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from gradchain.hwgen.lower import library
from gradchain.hwgen.manifest import Kernel, Record
from gradchain.hwgen.rtl import DesignRtl
from gradchain.hwgen.rtl.buses import Bus
from gradchain.sim.synthesis.yosys import Job, Usage, Yosys


class KernelSynthesis(Usage):
    """A kernel with the FIFOs of its outputs, or the FIFO of a stream that enters the board."""

    name: str


class BoardSynthesis(Usage):
    board: int
    planned: Usage
    kernels: tuple[KernelSynthesis, ...]


class Synthesis(Record):
    """`planned` figures are predicted, and the rest synthesised."""

    boards: tuple[BoardSynthesis, ...]


def synthesise(
    rtl: DesignRtl, boards: Sequence[int], jobs: int, progress: Callable[[int, int], None]
) -> Synthesis:
    """`progress` gets the kernels that are done, and their number."""
    planned = rtl.manifest.summary.boards
    yosys = Yosys(rtl.manifest.dsp_type)
    started: dict[str, Future[Usage]] = {}
    parts: dict[int, dict[str, Future[Usage]]] = {board: {} for board in boards}
    entries = [(board, name, source) for board in boards for name, source in _parts(rtl, board)]

    def report() -> None:
        futures = (future for own in parts.values() for future in own.values())
        progress(sum(future.done() for future in futures), len(entries))

    pool = ThreadPoolExecutor(jobs)
    try:
        # Yosys is at work on the first modules while the later ones are lowered.
        for board, name, source in entries:
            job = _job(rtl, source)
            if (key := yosys.key(job)) not in started:
                started[key] = pool.submit(yosys.count, job)
                report()
            parts[board][name] = started[key]
        for future in as_completed(started.values()):
            future.result()
            report()
    finally:
        pool.shutdown(cancel_futures=True)

    def total(board: int) -> BoardSynthesis:
        counted = {name: future.result() for name, future in parts[board].items()}
        return BoardSynthesis(
            **dict(Usage.total(counted.values())),
            board=board,
            planned=Usage(**planned[board].model_dump(include=set(Usage.model_fields))),
            kernels=tuple(KernelSynthesis(**dict(usage), name=name) for name, usage in counted.items()),
        )

    return Synthesis(boards=tuple(map(total, parts)))


def _parts(rtl: DesignRtl, board: int) -> Iterator[tuple[str, Kernel | Bus]]:
    yield from ((kernel.name, kernel) for kernel in rtl.manifest.kernels if kernel.board == board)
    for bus in rtl.buses.values():
        if bus.is_input and bus.stream.board == board:
            yield f"{bus.name}_fifo", bus


def _job(rtl: DesignRtl, part: Kernel | Bus) -> Job:
    if isinstance(part, Bus):
        return Job("stream_fifo", library(), {"WIDTH": part.bits, "DEPTH": part.stream.depth})
    return Job(rtl.module(part).name, rtl.kernel_files([part]), rtl.parameters(part))

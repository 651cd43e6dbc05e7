"""Synthesises each distinct kernel once, and totals them for each board."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed

from gradchain.hwgen.lower import library
from gradchain.hwgen.manifest import Kernel, Record
from gradchain.hwgen.rtl import DesignRtl
from gradchain.hwgen.rtl.buses import Bus
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.synthesis.yosys import Job, Usage, Yosys


class KernelSynthesis(Usage):
    """Describes a kernel with the FIFOs of its outputs, or the FIFO of a stream that enters the board."""

    name: str


class BoardSynthesis(Usage):
    board: int
    planned: Usage
    kernels: tuple[KernelSynthesis, ...]


class Synthesis(Record):
    """`planned` figures are predicted, and the rest synthesised."""

    boards: tuple[BoardSynthesis, ...]


def synthesise(rtl: DesignRtl, boards: Sequence[int], jobs: int, progress: CountProgress) -> Synthesis:
    """`progress` gets the kernels that are done, and their number."""
    parts = {(board, name): part for board in boards for name, part in _parts(rtl, board)}
    counted: dict[int, list[KernelSynthesis]] = {board: [] for board in boards}
    for (board, name), usage in zip(parts, _count(rtl, parts.values(), jobs, progress), strict=True):
        counted[board].append(KernelSynthesis(**dict(usage), name=name))
    return Synthesis(boards=tuple(_total(rtl, board, kernels) for board, kernels in counted.items()))


def synthesis_job(rtl: DesignRtl, part: Kernel | Bus) -> Job:
    if isinstance(part, Bus):
        return Job("stream_fifo", library(), {"WIDTH": part.bits, "DEPTH": part.stream.depth})
    return Job(rtl.module(part).name, rtl.kernel_files([part]), rtl.parameters(part))


def _parts(rtl: DesignRtl, board: int) -> Iterator[tuple[str, Kernel | Bus]]:
    yield from ((kernel.name, kernel) for kernel in rtl.manifest.kernels if kernel.board == board)
    for bus in rtl.buses.values():
        if bus.is_input and bus.stream.board == board:
            yield f"{bus.name}_fifo", bus


def _count(
    rtl: DesignRtl, parts: Collection[Kernel | Bus], jobs: int, progress: CountProgress
) -> list[Usage]:
    yosys, pool = Yosys(rtl.manifest.dsp_type), ThreadPoolExecutor(jobs)
    started: dict[str, Future[Usage]] = {}
    keys, uses = [], Counter[str]()

    def report() -> None:
        progress(sum(uses[key] for key, future in started.items() if future.done()), len(parts))

    try:
        # Yosys is at work on the first modules while the later ones are lowered.
        for part in parts:
            job = synthesis_job(rtl, part)
            keys.append(key := yosys.key(job))
            uses[key] += 1
            if key not in started:
                started[key] = pool.submit(yosys.count, job)
                report()
        for future in as_completed(started.values()):
            future.result()
            report()
    finally:
        pool.shutdown(cancel_futures=True)
    return [started[key].result() for key in keys]


def _total(rtl: DesignRtl, board: int, kernels: Sequence[KernelSynthesis]) -> BoardSynthesis:
    planned = Usage(**rtl.manifest.summary.boards[board].model_dump(include=set(Usage.model_fields)))
    return BoardSynthesis(**dict(Usage.total(kernels)), board=board, planned=planned, kernels=tuple(kernels))

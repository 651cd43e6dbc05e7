"""Builds the benches, runs them on every core, and writes what they found."""

import os
from collections.abc import Iterator, Sequence, Set
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from pathlib import Path

from gradchain.hwgen.design.folder import JUNIT_FILE, RESULTS_FOLDER, WAVEFORM_FOLDER, check_current
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.rtl import open_rtl
from gradchain.hwgen.support.claim import claim
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import remove_leftovers
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.cores import usable_cores
from gradchain.sim.verify.benches import CHAIN, Run
from gradchain.sim.verify.harness import build_harness
from gradchain.sim.verify.job import Job
from gradchain.sim.verify.results import Result, Verification
from gradchain.sim.verify.simulation import simulate
from gradchain.sim.verify.suite import make_runs

# With a stream this long, an optimised simulator wins back the time that it takes to compile.
_BEATS_WORTH_OPTIMISING = 10_000


def run_benches(
    design: Path,
    manifest: Manifest,
    *,
    out: Path,
    seed: int,
    only: Sequence[str],
    trace: bool,
    progress: CountProgress,
) -> Verification:
    every_run, rtl = make_runs(manifest, seed, only), open_rtl(design, manifest)
    runs = [run for run in every_run if run.benches]
    benches = [bench for run in runs for bench in run.benches]
    if any(bench.name == CHAIN for bench in benches):
        rtl.chain_files()  # refuses a board's top level that no longer follows the manifest
    with _claimed(out, design, manifest):
        waveforms = _cleared(out.absolute(), {run.name for run in every_run})
        progress(0, len(runs))
        names = {kernel.name for bench in benches for kernel in bench.kernels}
        kernels = [kernel for kernel in manifest.kernels if kernel.name in names]
        harness = build_harness(rtl, kernels, optimise=_is_long(runs), trace=trace)
        jobs = [Job(manifest, harness, run, seed, waveforms) for run in runs]
        verification = Verification(seed, _results(jobs, trace, progress), out / JUNIT_FILE)
        verification.write_junit()
    return verification


@contextmanager
def _claimed(out: Path, design: Path, manifest: Manifest) -> Iterator[None]:
    """The design's own results go with it when it is replaced, so they claim all of its folder."""
    own = os.path.realpath(out) == os.path.realpath(design / RESULTS_FOLDER)
    with ExitStack() as stack:
        try:
            stack.enter_context(claim(design if own else out, "verify"))
        except OSError as error:
            raise _unwritable(out, error) from None
        if own:
            check_current(design, manifest)
        yield


def _results(jobs: Sequence[Job], trace: bool, progress: CountProgress) -> tuple[Result, ...]:
    with ThreadPoolExecutor(usable_cores()) as pool:
        started = [pool.submit(simulate, job, trace=trace) for job in jobs]
        try:
            for done, future in enumerate(as_completed(started), start=1):
                future.result()
                progress(done, len(jobs))
        finally:
            pool.shutdown(cancel_futures=True)
    return tuple(result for future in started for result in future.result())


def _is_long(runs: Sequence[Run]) -> bool:
    feeds = (words for run in runs for bench in run.benches for words in bench.feeds.values())
    return any(len(words.beats) > _BEATS_WORTH_OPTIMISING for words in feeds)


def _cleared(out: Path, run_names: Set[str]) -> Path:
    """Returns the waveforms' folder. An earlier verdict goes first, so that it cannot pass for this one."""
    waveforms = out / WAVEFORM_FOLDER
    try:
        waveforms.mkdir(parents=True, exist_ok=True)
        remove_leftovers(waveforms)
        # Ours are RUN.vcd and BENCH.RUN.vcd. The folder may also hold the user's.
        earlier = [path for path in waveforms.glob("*.vcd") if path.stem.rpartition(".")[2] in run_names]
        for path in (out / JUNIT_FILE, *earlier):
            path.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(out, error) from None
    return waveforms


def _unwritable(out: Path, error: OSError) -> InputError:
    return InputError(f"Cannot write to {out}: {error.strerror}. Give --out another folder.")

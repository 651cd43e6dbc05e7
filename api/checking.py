"""Implements `verify` and `doctor`."""

import secrets
from collections.abc import Sequence
from typing import TYPE_CHECKING

from gradchain.designing import AnyPath, Design
from gradchain.hwgen.design.folder import RESULTS_FOLDER
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.sim.doctor import Finding, examine, examine_design, examine_extra

if TYPE_CHECKING:
    from gradchain.sim.verify.results import Verification

_SEEDS = 2**31 - 1  # as many as Verilator takes


def verify(
    design: Design | AnyPath,
    *,
    only: str | Sequence[str] = (),
    seed: int | None = None,
    out: AnyPath | None = None,
    trace: bool = False,
    progress: CountProgress | None = None,
) -> "Verification":
    """Run the cocotb benches under Verilator, on a design's sources as they are on disk.

    `only` names kernels, boards, "links" or "chain", and may hold wildcards. `out` gets the JUnit XML and
    the waveforms. `trace` adds one of every signal. `progress(done, total)` counts simulations.
    """
    design = Design.open(design)
    if seed is None:
        seed = secrets.randbelow(_SEEDS)
    if not isinstance(seed, int) or not 0 <= seed < _SEEDS:
        raise InputError(f"The seed is {seed!r}. Give a whole number from 0 to {_SEEDS - 1}.")
    if not (extra := examine_extra("verify")).found:
        raise InputError(f"This Python cannot run the benches. {extra.detail}")
    from gradchain.sim.verify.runner import run_benches

    return run_benches(
        design.path,
        design.manifest,
        out=design.path / RESULTS_FOLDER if out is None else user_path(out),
        seed=seed,
        only=[only] if isinstance(only, str) else only,
        trace=trace,
        progress=progress or no_progress,
    )


def doctor(design: Design | AnyPath | None = None, *, fetch: bool = False) -> list[Finding]:
    """List what this machine has, and how to get what it lacks. `fetch` installs Verilator and Yosys now."""
    opened = None if design is None else Design.open(design)
    return [*examine(fetch=fetch), *([examine_design(opened.path, opened.manifest)] if opened else [])]

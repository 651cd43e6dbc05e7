"""Defines the commands that check a design and the machine."""

from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import gradchain
from gradchain.cli import display
from gradchain.cli.commands import app
from gradchain.cli.options import DesignFolder, Json
from gradchain.cli.progress import progress_bars

if TYPE_CHECKING:
    from gradchain.sim.verify.results import Verification


@app.command()
def verify(
    design: DesignFolder,
    only: Annotated[
        list[str] | None,
        Option(help="A kernel, a board, a pattern such as 'conv1_*', links or chain. May be repeated."),
    ] = None,
    seed: Annotated[int | None, Option(help="Repeats an earlier verification. Random by default.")] = None,
    out: Annotated[
        Path | None, Option(help="For the JUnit XML and waveforms. DESIGN/verification by default.")
    ] = None,
    trace: Annotated[
        bool, Option("--trace", help="Also record every signal in every cycle. Large, so use --only.")
    ] = False,
    json: Json = False,
) -> None:
    """Check a design's RTL against the reference.

    Verilator simulates its kernels, its links and the whole chain.
    """
    with progress_bars() as bars:
        found = gradchain.verify(
            design, only=only or (), seed=seed, out=out, trace=trace, progress=bars.verifying
        )
    if json:
        print(dumps(found.summary()))
    else:
        _show_verification(found)
    if found.failed:
        raise Exit(1)


@app.command()
def doctor(
    design: Annotated[Path | None, Argument(help="A design to look over too.", show_default=False)] = None,
    fetch: Annotated[
        bool, Option("--fetch", help="Install Verilator and Yosys into the cache now, if they are missing.")
    ] = False,
    json: Json = False,
) -> None:
    """List the tools found here, and how to get the rest."""
    with progress_bars("Fetching" if fetch else "Looking"):
        findings = gradchain.doctor(design, fetch=fetch)
    if json:
        print(dumps({"findings": list(map(vars, findings))}))
        return
    for finding in findings:
        print(f"{'ok' if finding.found else 'missing':8} {finding.name}, for {finding.needed_for}")
        display.say(finding.detail, indent=9)


def _show_verification(found: "Verification") -> None:
    for result in found.failures:
        print(f"FAILED {result.bench} ({result.run})")
        for line in (*result.problems, f"Waveform: {result.waveform}"):
            print(f"  {line}")
    for title, shares in (
        ("Cycles in which a fed tile fires", found.tile_use),
        ("Cycles in which a clean link carries payload", found.link_payload),
    ):
        if shares:
            least = min(shares, key=shares.__getitem__)
            print(f"{title}: {shares[least]:.1%} ({least}) to {max(shares.values()):.1%}, simulated.")
    print(f"{found.passed} passed, {found.failed} failed, with --seed {found.seed}. Wrote {found.junit}.")

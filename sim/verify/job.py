"""Says what a simulator is asked to do. It crosses to the simulator's process as a file."""

from dataclasses import dataclass
from pathlib import Path

from gradchain.hwgen.manifest import Manifest
from gradchain.sim.verify.benches import Run, pass_samples

JOB_FILE = "job.pickle"
RESULTS_FILE = "results.pickle"
_QUIET_PASSES = 4
_QUIET_CYCLES = 12_000  # several time-outs of a link


@dataclass(frozen=True)
class Harness:
    """Describes a built simulator, and the names of what it holds."""

    program: Path
    streams: tuple[str, ...]  # in the order of their joints' numbers
    wires: tuple[str, ...]
    tiles: tuple[str, ...]
    movers: tuple[str, ...]


@dataclass(frozen=True)
class Job:
    manifest: Manifest
    harness: Harness
    run: Run
    seed: int
    waveforms: Path

    @property
    def patience(self) -> int:
        """Returns the cycles without progress that make a stall."""
        return _QUIET_PASSES * self.manifest.summary.period * pass_samples(self.manifest) + _QUIET_CYCLES

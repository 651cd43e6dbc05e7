"""Says what a bench is: some kernels, the words that they are fed, and the words that they owe."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gradchain.host.device.streams import Beats
from gradchain.hwgen.manifest import Kernel, Manifest
from gradchain.hwgen.support.sizes import ceil_div

CHAIN = "chain"
LINKS = "links"


def pass_samples(manifest: Manifest) -> int:
    """Returns the most samples that any kernel takes together."""
    passes = (kernel.endpoint.passes for kernel in manifest.kernels if kernel.endpoint)
    return max((ceil_div(pass_rows, rows) for rows, pass_rows in filter(None, passes)), default=1)


@dataclass(frozen=True)
class Words:
    beats: Beats
    care: NDArray[np.bool] | None = None  # which values are checked, if not all
    from_cycle: int = 0  # of a feed

    def first(self, count: int) -> "Words":
        return Words(self.beats[:count], None if self.care is None else self.care[:count], self.from_cycle)


@dataclass(frozen=True)
class Bench:
    """Streams between its kernels are joined, and the rest are cut."""

    name: str
    kernels: tuple[Kernel, ...]
    feeds: Mapping[str, Words]  # by stream; on one that is joined, they go ahead of its writer's
    expected: Mapping[str, Words]  # for any stream that its kernels write
    by_cocotb: bool = False  # cocotbext-axi, and not the harness, moves the words of its cut streams
    least_payload: float = 0  # the share of cycles in which each of its wires must deliver payload
    refused: bool = False  # its mover meets an error response, and must say so

    @property
    def inputs(self) -> set[str]:
        return {name for kernel in self.kernels for name in kernel.inputs.values()}

    @property
    def outputs(self) -> set[str]:
        return {name for kernel in self.kernels for name in kernel.outputs.values()}


@dataclass(frozen=True)
class Pauses:
    """Holds mean lengths in cycles. Each end of each stream draws one of its run's."""

    moving: float
    paused: float


@dataclass(frozen=True)
class WireFaults:
    """Chances are for each frame."""

    latency: int  # cycles
    loss: float = 0
    duplication: float = 0
    damage: float = 0


@dataclass(frozen=True)
class Run:
    """Benches that share no kernel, side by side in one simulation."""

    name: str
    benches: tuple[Bench, ...]
    wires: WireFaults
    pauses: tuple[Pauses, ...] = ()
    interrupts: "Run | None" = None  # which is reset in mid-frame to make way for this one
    times_tiles: bool = False

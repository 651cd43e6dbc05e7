"""Kernels joined by named signals, before fan-out and links turn those into streams."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from gradchain.hwgen.manifest import Content, Dram, Endpoint, LaneType
from gradchain.hwgen.plan.netlist import Kernel, Stream

# Enough to ride out a neighbour's pause, and shallow enough for LUT RAM.
DEPTH = 16
_UNPLACED = -1


class TooSlowError(Exception):
    """No kernel does this work within the period."""


def signal(name: str, lane_type: LaneType, lanes: int, content: Content | None, depth: int = DEPTH) -> Stream:
    """A stream that may have any number of readers. It lies wherever its writer is put."""
    return Stream(name, _UNPLACED, lane_type, lanes, depth, content)


def like(model: Stream, name: str, tensor: str | None = None, lane_type: LaneType | None = None) -> Stream:
    """A new signal with the same lanes and positions."""
    content = model.carries if tensor is None else model.carries.model_copy(update={"tensor": tensor})
    return signal(name, lane_type or model.type, model.lanes, content)


@dataclass
class Circuit:
    board: int = 0  # where the next kernel goes
    die: int = 0
    kernels: list[Kernel] = field(default_factory=list)
    aliases: dict[str, str] = field(default_factory=dict)
    writers: dict[str, int] = field(default_factory=dict)  # by signal: its kernel's place in `kernels`

    def add(
        self,
        name: str,
        template: str,
        inputs: Mapping[str, Stream],
        outputs: Mapping[str, Stream],
        *,
        steps: int,
        batch_steps: int = 0,
        endpoint: Endpoint | None = None,
        dram: Dram | None = None,
        lent: bool = False,
        each_sample: bool = False,
        **sizes: Any,
    ) -> None:
        """`steps` are for each batch if that is how often the first input comes, unless `each_sample`."""
        if inputs and not each_sample and next(iter(inputs.values())).carries.per_batch:
            steps, batch_steps = 0, steps + batch_steps
        template = template if "/" in template else f"kernels/{template}"
        for output in outputs.values():
            self.writers[output.name] = len(self.kernels)
        self.kernels.append(
            Kernel(
                name,
                template,
                self.board,
                inputs,
                outputs,
                sizes,
                steps,
                batch_steps,
                endpoint,
                self.die,
                dram,
                lent,
            )
        )

    def join(self, promised: Stream, actual: Stream) -> None:
        """Readers of a signal that was named ahead of time get this one."""
        assert (promised.type, promised.lanes, promised.beats) == (actual.type, actual.lanes, actual.beats)
        self.aliases[promised.name] = actual.name

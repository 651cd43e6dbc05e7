from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
from emulator.designs import write_design

from gradchain.host.device.opencl import HostStreams
from gradchain.sim.emulator import open_emulator


@pytest.fixture
def start(tmp_path: Path) -> Iterator[Callable[..., HostStreams]]:
    """Takes the arguments of `write_design`, and opens that design until the test ends."""
    numbers = count()
    with ExitStack() as stack:

        def open_design(*step: str, exact: bool = False, **parts: str) -> HostStreams:
            folder = tmp_path / f"design{next(numbers)}"
            manifest = write_design(folder, *step, **parts)
            return stack.enter_context(open_emulator(folder, manifest, exact=exact))

        yield open_design

"""Groups a board's kernels for their readers: into folders, and into the sections of a top level."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import groupby
from typing import NamedTuple, get_args

from gradchain.hwgen.design.naming import identifiers
from gradchain.hwgen.graph import Network
from gradchain.hwgen.manifest import Kernel, Part

_HEADINGS = {
    "loss": "the loss, where the way forward ends and the way back begins",
    "links": "the kernels that carry streams to and from other boards",
    "control": "the kernels that pass on what the host sends and reads",
}


class Section(NamedTuple):
    heading: str
    kernels: list[tuple[Kernel, list[str]]]  # Each has the streams that no earlier kernel uses, to declare.


def folder_of(network: Network, layer: str | None, part: Part) -> str:
    return part if part in _HEADINGS or layer is None else _folders(network)[layer]


@lru_cache(maxsize=4)
def _folders(network: Network) -> dict[str, str]:
    """The numbers sort the folders, and keep them from names such as `build`, or Windows's `aux`."""
    names = identifiers(network)
    digits = max(len(str(len(names))), 2)
    return {layer: f"{number:0{digits}}_{name}" for number, (layer, name) in enumerate(names.items(), 1)}


def sections(network: Network, kernels: Iterable[Kernel]) -> list[Section]:
    """Lists each layer's way forward and way back, in the network's order, and then the other parts."""

    def place(kernel: Kernel) -> tuple[bool, str, int]:
        shared = kernel.part in _HEADINGS
        folder = "" if shared else folder_of(network, kernel.layer, kernel.part)
        return shared, folder, get_args(Part).index(kernel.part)

    found, declared = [], set[str]()
    for _, group in groupby(sorted(kernels, key=place), key=place):
        own = []
        for kernel in group:
            used = dict.fromkeys(kernel.ports.values())
            own.append((kernel, [name for name in used if name not in declared]))
            declared.update(used)
        found.append(Section(_heading(network, own[0][0]), own))
    return found


def _heading(network: Network, kernel: Kernel) -> str:
    if kernel.part in _HEADINGS or kernel.layer is None:
        return f"{kernel.part}/: {_HEADINGS[kernel.part]}"
    node = network.by_name[kernel.layer]
    # A layer's name is a user's text, and must not end the comment that it stands in.
    title = re.sub(r"[^\w .-]", "_", f"{type(node.layer).__name__} {node.name[:40]}", flags=re.ASCII)
    window = f"{node.window.rows.kernel}x{node.window.columns.kernel} " if node.layer.slides else ""
    way = "forward through" if kernel.part == "forward" else "back through"
    return f"{_folders(network)[node.name]}/: {way} the {window}{title} ({node.input} to {node.output})"

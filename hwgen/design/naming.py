"""Spells the names in a design. docs/planning.md has an example of each.

A layer's kernel is LAYER_ROLE, then its slice's number, then any further step. Its signal has the same name,
and the streams, forks and link kernels that carry a signal are named after that. Hardware is numbered with no
underscore, as in board0 and link0to1, and all else with one.
"""

import re
from functools import lru_cache

from gradchain.hwgen.graph import Network


@lru_cache(maxsize=4)
def identifiers(network: Network) -> dict[str, str]:
    """Spells each layer's name for files and generated code, harmlessly and unlike any other's."""
    names: dict[str, str] = {}
    taken: set[str] = set()
    for position, node in enumerate(network.nodes):
        # With no underscore of its own, a name cannot be mistaken for another's with a role after it.
        name = re.sub("[^a-z0-9]+", "", node.name.lower())[:32]
        if not re.match("[a-z]", name) or re.fullmatch(r"loss|(board|link)\d.*", name):
            name = f"layer{name}"
        while name in taken:
            name += f"n{position}"
        names[node.name] = name
        taken.add(name)
    return names


def stream_of(signal: str) -> str:
    """Names the stream that a kernel writes, which the suffix tells from the kernel itself."""
    return f"{signal}_s"


def on_board(name: str, board: int) -> str:
    """Names what is on another board than its signal's writer."""
    return f"{name}_on_{board}"

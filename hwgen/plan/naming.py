"""Spells layers' names as they stand in kernels' names."""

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

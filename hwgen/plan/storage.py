"""Where a layer keeps what it must remember."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

# In the planner's order of preference.
Place = Literal["local", "neighbour", "dram"]


class Store(NamedTuple):
    """What a tile works on. Unless that is local, it is fetched once for each pass of `rows` rows."""

    place: Place = "local"
    rows: int = 1  # a dense layer has one in a sample, so this is its group of samples


class Storage(NamedTuple):
    forward: Store = Store()  # the forward tile's weights
    backward: Store = Store()
    sums: Store = Store()
    masters: Place = "local"
    stash: Place = "local"
    notes: Place = "local"  # the masks and winners of the layers that follow

    def changed(self, field: str, choice: Store | Place) -> "Storage":
        return self._replace(**{field: choice})  # type: ignore[arg-type]


StorageByLayer = Mapping[str, Storage]

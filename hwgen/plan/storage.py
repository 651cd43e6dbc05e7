"""Says where a layer keeps what it must remember."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from gradchain.hwgen.graph import Node

# These are in the planner's order of preference.
Place = Literal["local", "neighbour", "dram"]


class Store(NamedTuple):
    """Holds what a tile works on. Unless that is local, it is fetched once for each pass of `rows` rows."""

    place: Place = "local"
    rows: int = 1  # a dense layer has one in a sample, so this is its group of samples


class Storage(NamedTuple):
    forward: Store = Store()  # the forward tile's weights
    backward: Store = Store()
    sums: Store = Store()
    masters: Place = "local"
    stash: Place = "local"
    notes: Place = "local"  # each layer's notes, and the inputs that the tail saves
    # Samples over which an update is spread while the gradient falls behind. At 0 the chain waits for it.
    update_samples: int = 0
    # Of the round trip, how much the stashes cover. Below 1, samples wait for room and the rate falls.
    cover: float = 1

    @property
    def places(self) -> tuple[Place, ...]:
        tiles = (self.forward.place, self.backward.place, self.sums.place)
        return *tiles, self.masters, self.stash, self.notes

    def behind(self, rows: int) -> int:
        """Says how many samples, of `rows` rows each, the gradient falls behind during an update."""
        return max(self.update_samples - self.sums.rows // rows * (self.sums.place != "local"), 0)

    def within(self, choices: Collection[str]) -> "Storage":
        """Returns it with every other field as it is by default."""
        return Storage()._replace(cover=self.cover, **{field: getattr(self, field) for field in choices})

    def changed(self, field: str, choice: Store | Place | int) -> "Storage":
        return self._replace(**{field: choice})  # type: ignore[arg-type]


StorageByLayer = Mapping[str, Storage]


def choices_of(stage: Sequence[Node]) -> tuple[str, ...]:
    """Returns the fields of a stage's Storage that mean anything."""
    node = stage[0]
    tiled = node.weighted and not node.depthwise  # a depthwise layer has too few weights to send away
    applies = {
        "forward": tiled,
        "backward": tiled and node.needs_backward,
        "sums": tiled and node.trains_weight,
        "masters": tiled and node.trains_weight,
        "stash": node.saved.inputs and not node.saves_in_tail,
        "notes": any(n.needs_backward and (n.saved.notes or n.saves_in_tail) for n in stage),
        "update_samples": tiled and node.trains_weight,
    }
    return tuple(field for field, useful in applies.items() if useful)

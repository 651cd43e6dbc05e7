"""Which ranks drive which replicas."""

from dataclasses import dataclass

from gradchain.hwgen.sizes import ceil_div


@dataclass(frozen=True)
class Layout:
    """Ranks and replicas are dealt out evenly and in order.

    A *crew* is a rank with all the replicas that it drives alone, or all the ranks that share a replica.
    """

    replicas: int
    hosts: tuple[str, ...]  # by rank

    @property
    def crews(self) -> int:
        return min(self.replicas, len(self.hosts))

    def crew_of(self, rank: int) -> int:
        return rank * self.crews // len(self.hosts)

    def ranks(self, replica: int) -> range:
        """The first of them feeds it."""
        return self._part(replica * self.crews // self.replicas, len(self.hosts))

    def fed_by(self, rank: int) -> range:
        crew = self.crew_of(rank)
        return self._part(crew, self.replicas) if self._part(crew, len(self.hosts))[0] == rank else range(0)

    def _part(self, crew: int, count: int) -> range:
        """Its share of so many ranks or replicas."""
        return range(*(ceil_div(edge * count, self.crews) for edge in (crew, crew + 1)))

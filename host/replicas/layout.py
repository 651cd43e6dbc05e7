"""Decides which ranks drive which replicas."""

from dataclasses import dataclass

from gradchain.hwgen.support.sizes import ceil_div


@dataclass(frozen=True)
class RankLayout:
    """Ranks and replicas are dealt out evenly and in order.

    A *subteam* is a rank with all the replicas that it drives alone, or all the ranks that share a replica.
    """

    replicas: int
    hosts: tuple[str, ...]  # by rank

    @property
    def subteams(self) -> int:
        return min(self.replicas, len(self.hosts))

    def subteam_of(self, rank: int) -> int:
        return rank * self.subteams // len(self.hosts)

    def ranks(self, replica: int) -> range:
        """The first of them feeds it."""
        return self._part(replica * self.subteams // self.replicas, len(self.hosts))

    def fed_by(self, rank: int) -> range:
        subteam = self.subteam_of(rank)
        is_first = self._part(subteam, len(self.hosts))[0] == rank
        return self._part(subteam, self.replicas) if is_first else range(0)

    def _part(self, subteam: int, count: int) -> range:
        """Returns a subteam's share of so many ranks or replicas."""
        return range(*(ceil_div(edge * count, self.subteams) for edge in (subteam, subteam + 1)))

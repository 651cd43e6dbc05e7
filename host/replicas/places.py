"""Decides which boards of a cluster file are whose, among replicas."""

from collections import defaultdict
from pathlib import Path

from gradchain.host.cluster.file import Cluster, load_clusters
from gradchain.host.replicas.layout import RankLayout
from gradchain.hwgen.support.errors import InputError


def replica_clusters(path: Path | None, layout: RankLayout, boards: int, *, cards: bool) -> list[Cluster]:
    """The file lists the first replica's boards, then the second's, and so on."""
    clusters = load_clusters(path, boards, layout.replicas)
    users: dict[str, list[int]] = defaultdict(list)
    for replica in range(layout.replicas):
        for host in {layout.hosts[rank] for rank in layout.ranks(replica)}:
            users[host].append(replica)
    for host, replicas in users.items():
        unnamed = any(place.card is None for replica in replicas for place in clusters[replica].places)
        if cards and unnamed and len(replicas) > 1:
            raise InputError(
                f"Replicas {replicas[0]} and {replicas[1]} would both take the first cards of {host}. Start "
                "each on its own hosts with mpiexec, or name every card in a cluster file (--cluster)."
            )
    return clusters

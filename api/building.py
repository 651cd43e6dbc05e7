"""Implements `vectors`, `builds` and `selftest`, which come between `generate` and training on cards."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from gradchain.designing import AnyPath, Design
from gradchain.host.cluster.file import load_cluster
from gradchain.host.cluster.launcher import launched_team
from gradchain.host.cluster.shares import Share, divide
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.targets.builds import Builds, examine_builds

if TYPE_CHECKING:
    from gradchain.host.cards.self_test import Probe


def vectors(design: Design | AnyPath, *, seed: int = 0) -> Path:
    """Write the reference's vectors for the design's C test benches, and return their folder."""
    from gradchain.sim.vectors import write_vectors

    design = Design.open(design)
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"The seed is {seed!r}. Give a whole number from 0.")
    return write_vectors(design.path, design.manifest, seed)


def builds(design: Design | AnyPath) -> Builds:
    """Say which boards need building, and what the vendor's reports say against the plan."""
    design = Design.open(design)
    return examine_builds(design.path, design.manifest)


def selftest(design: Design | AnyPath, *, cluster: AnyPath | None = None) -> list["Probe"]:
    """Test the cables and memories of a chain of Alveo cards, with the bitstream of `make selftest`.

    Under mpiexec each rank tests its own cards, and only the first returns.
    """
    from gradchain.host.cards.self_test import run_self_test

    design = Design.open(design)
    places = load_cluster(None if cluster is None else user_path(cluster), len(design.manifest.boards))
    team = launched_team()
    division = divide(places, team.hosts if team else None)
    if not team:
        return run_self_test(design.path, design.manifest, places)
    share = Share(division, team.rank, team.share)

    def own() -> list["Probe"]:
        cards = division.with_cards()
        return run_self_test(design.path, design.manifest, cards, share.boards, together=share.meet)

    if team.rank:
        team.serve(lambda _: own())
        sys.exit(0)
    return [probe for probes in team.call(None, own) for probe in probes]

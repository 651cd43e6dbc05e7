"""Takes work off boards that failed to build, and leaves the rest of the plan as it was.

The period stays, so the slices that do not move keep their sources. A board's bitstream then stays good
unless it gains or loses a slice, or its links carry something else.
"""

from collections.abc import Iterator
from dataclasses import replace

from gradchain.hwgen.kernels.stream import length
from gradchain.hwgen.plan.builders.assembly import Piece
from gradchain.hwgen.plan.cost.ultra import in_blocks
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.building import build
from gradchain.hwgen.plan.search.period import Plan
from gradchain.hwgen.plan.search.pricing import Pricer
from gradchain.hwgen.plan.search.timing import bounds
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.support.errors import InputError

# Shares of a die that stay free of the work that it takes on, for the links and merges that come with it.
_MARGINS = (0.1, 0.25, 0.5, 1)


def offload_boards(plan: Plan) -> Plan:
    limits = plan.request.board_dsp
    if absent := [board for board, _ in limits if board >= len(plan.resources)]:
        raise InputError(
            f"The plan has no work on board {absent[0]}. Name one from 0 to {len(plan.resources) - 1}."
        )
    excess = [board for board, most in limits if plan.resources[board].dsp > most]
    if not excess:
        return plan
    offload = _Offload(plan)
    if offloaded := next(filter(None, map(offload.attempt, _MARGINS)), None):
        return offloaded
    raise InputError(
        f"Board {excess[0]} cannot come down to {dict(limits)[excess[0]]:,} DSPs while the others keep their "
        "work. Allow it more, build it with a lower CLOCK_MHZ, or plan all boards afresh with --max-dsp."
    )


class _Offload:
    def __init__(self, plan: Plan) -> None:
        self._dies, self._site_budget = plan.dies, in_blocks(plan.request.die_budget(plan.dies))
        self._plan, self._limits = plan, dict(plan.request.board_dsp)
        self._prices = Pricer(Pace(plan.request, plan.period, plan.storage, plan.dies))

    def attempt(self, margin: float) -> Plan | None:
        plan, pace, dies = self._plan, self._prices.pace, self._dies
        if not (pieces := self._moved(margin)):
            return None
        boards = max(len(plan.resources), *(piece.site // dies + 1 for piece in pieces))
        blocks = [self._site_budget.bram * (1 - _MARGINS[0])] * (boards * dies)
        built = build(pace, pieces, self._used(pieces, boards), blocks)
        resources = built.by_board(dies, boards)
        within = all(cost.dsp <= self._limits.get(board, cost.dsp) for board, cost in enumerate(resources))
        if not within or not built.fits(pace):
            return None
        return replace(
            plan,
            request=replace(plan.request, boards=max(plan.request.boards, boards)),
            pieces=tuple(pieces),
            netlist=built.netlist,
            resources=resources,
            bound=max(bounds(pace, built.netlist)),
        )

    def _cost(self, piece: Piece) -> Resources:
        return self._prices.price(piece.stage, piece.kind, length(piece.channels)) or Resources()

    def _used(self, pieces: list[Piece], boards: int) -> list[Resources]:
        used = [Resources()] * (boards * self._dies)
        for piece in pieces:
            used[piece.site] += self._cost(piece)
        return used

    def _moved(self, margin: float) -> list[Piece] | None:
        """What a board cannot keep goes to the nearest with room, or to new boards at the chain's end."""
        plan, dies, boards = self._plan, self._dies, len(self._plan.resources)
        used = self._used(list(plan.pieces), boards + len(self._limits))
        rooms = [self._site_budget * (1 - margin) - cost for cost in used]
        rooms[boards * dies :] = [self._site_budget * (1 - min(margin, 0.5))] * (len(self._limits) * dies)
        excess = {board: plan.resources[board].dsp - most for board, most in self._limits.items()}
        moved: list[Piece] = []
        # A board's last slices go first, since later boards hold the rest of their layers.
        for piece in reversed(plan.pieces):
            board, cost = piece.site // dies, self._cost(piece)
            if piece.kind == "hub" or excess.get(board, 0) <= 0 or not cost.dsp:
                moved.append(piece)
                continue
            # Cutting a slice makes its tile less efficient, and a sliver would hardly help.
            kept = replace(cost, dsp=int((cost.dsp - excess[board]) * (1 - margin / 4)))
            sites = [site for site in range(len(rooms)) if site // dies not in self._limits]
            sites.sort(key=lambda site: (site >= boards * dies, abs(site // dies - board), site))
            offers = [(piece.site, kept), *((site, rooms[site]) for site in sites)]
            parts = list(self._cut(piece, offers))
            if not parts or parts[-1].channels[1] != piece.channels[1]:
                return None
            excess[board] -= cost.dsp - sum(self._cost(part).dsp for part in parts if part.site == piece.site)
            for part in parts:
                rooms[part.site] -= self._cost(part)
            moved += reversed(parts)
        # The first board's own work carries the host's reports.
        return moved[::-1] if any(piece.site < dies for piece in moved) else None

    def _cut(self, piece: Piece, offers: list[tuple[int, Resources]]) -> Iterator[Piece]:
        first, end = piece.channels
        for site, room in offers:
            if first < end and room.dsp > 0:
                channels, _ = self._prices.most(piece.stage, piece.kind, end - first, room)
                if channels:
                    yield replace(piece, channels=(first, first + channels), site=site)
                    first += channels

"""Holds what the user asked for, checked and with its defaults filled in."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Integral, Real
from pathlib import Path
from typing import TypedDict, get_args

from gradchain.hwgen.boards import MAX_CLOCK_MHZ, Board, load_board
from gradchain.hwgen.graph import Network, Node
from gradchain.hwgen.kernels.stream import signed_type
from gradchain.hwgen.manifest import LaneType, Link, Replication, Target
from gradchain.hwgen.numbers import MAX_SUM_BITS, Precision, largest, operand_bits
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.precision.choice import PrecisionChoice, PrecisionOption, choose_precision
from gradchain.hwgen.protocol.batch import resolve_lags
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.sizes import ceil_div, signed_bits

MAX_BOARDS = 1024
_DEEP_STAGES = 40
_MAX_GRADIENT_BITS = 62
# Counts, labels and table entries travel as 16-bit fields.
MAX_FIELD = 2**16 - 1
# Fuller chips seldom meet timing. These are the caps that Xilinx's FINN uses.
DSP_SHARE, RAM_SHARE, LUT_SHARE = 0.8, 0.8, 0.7
DRAM_SHARE = 0.7  # of its peak rate, which refresh and row changes leave


@dataclass(frozen=True)
class Request:
    network: Network
    board: Board
    boards: int
    precision: Precision
    batch_size: int
    lag: int
    dense_lag: int
    budget: Resources  # of each board
    on_chip: bool  # convolutions may not use DRAM
    board_dsp: tuple[tuple[int, int], ...] = ()  # boards that must do with fewer DSPs, and how many
    # If this is one of several replicas. The batch and lags above are then its share.
    whole: Replication | None = None
    precision_reason: str = "it was asked for"
    automatic_precision: bool = False

    def too_large(self, message: str) -> InputError:
        """A user who did not choose int16 has to be told that int8 may fit."""
        if self.automatic_precision and self.precision == "int16":
            message += (
                f" The precision is int16 by default, because {self.precision_reason}. "
                "--precision int8 needs less room, at that risk."
            )
        return InputError(message)

    @property
    def replicas(self) -> int:
        return self.whole.replicas if self.whole else 1

    @cached_property
    def bits(self) -> int:
        return operand_bits(self.precision)

    @cached_property
    def operand(self) -> LaneType:
        return signed_type(self.bits)

    @property
    def products_per_dsp(self) -> int:
        return 2 if self.precision == "int8" or not self.board.packing else 1

    @property
    def is_deep(self) -> bool:
        """Says whether each board holds several stages, so that no one store matters much."""
        return len(self.network.stages) > _DEEP_STAGES

    @property
    def hertz(self) -> float:
        return self.board.clock_mhz * 1e6

    def die_budget(self, dies: int) -> Resources:
        """Returns each die's, if that many of a board's are in use. They share its DRAM and any DSP cap."""
        own = self.budget * (1 / self.board.dies)
        most = max(int(self.board.dsp * DSP_SHARE), self.budget.dsp) // self.board.dies
        dram = self.budget.dram / dies
        return replace(own, dsp=min(self.budget.dsp // dies, most), dram=dram, update_dram=dram)

    def sum_bits(self, terms: int) -> int:
        """Returns the width that holds any sum of that many products."""
        return signed_bits(terms * largest(self.bits) ** 2)

    def lag_of(self, node: Node) -> int:
        return self.dense_lag if node.dense else self.lag


class PlanOptions(TypedDict, total=False):
    """Lists the keywords of `make_request`, for the functions that pass them on."""

    board: str | Path
    boards: int
    precision: PrecisionOption
    batch_size: int | None
    lag: int | None
    dense_lag: int | None
    clock_mhz: float | None
    link_gbps: float | None
    max_dsp: int | None
    board_dsp: Mapping[int, int] | Sequence[str] | None
    on_chip: bool
    target: Target | None
    link: Link | None
    platform: str | None
    replicas: int
    network_gbps: float


def make_request(
    network: Network,
    *,
    board: str | Path | Board = defaults.BOARD,
    boards: int = 1,
    precision: PrecisionOption | PrecisionChoice = "int8",
    batch_size: int | None = None,
    lag: int | None = None,
    dense_lag: int | None = None,
    clock_mhz: float | None = None,
    link_gbps: float | None = None,
    max_dsp: int | None = None,
    board_dsp: Mapping[int, int] | Sequence[str] | None = None,
    on_chip: bool = False,
    target: Target | None = None,
    link: Link | None = None,
    platform: str | None = None,
    replicas: int = 1,
    network_gbps: float = defaults.NETWORK_GBPS,
) -> Request:
    card = board if isinstance(board, Board) else load_board(board)
    for key, choices, choice in (("target", get_args(Target), target), ("link", get_args(Link), link)):
        if choice is not None and choice not in choices:
            raise InputError(f"There is no {key} named {choice!r}. Choose one of: {', '.join(choices)}.")
    chosen = {"target": target, "link": link, "platform": platform}
    card = card.model_copy(update={key: choice for key, choice in chosen.items() if choice is not None})
    if not isinstance(precision, PrecisionChoice):
        precision = choose_precision(precision, network)
    boards = _count("The number of boards", boards, 1, MAX_BOARDS)
    if batch_size is None:
        batch_size = forward_batch_size(network) if network.forward_only else defaults.BATCH_SIZE
    batch_size = _count("The batch size", batch_size, 1, MAX_FIELD)
    lag, dense_lag = resolve_lags(batch_size, lag, dense_lag)
    lag = _count("The lag", lag, 0, batch_size)
    dense_lag = _count("The dense lag", dense_lag, 0, batch_size)
    if max_dsp is not None:
        max_dsp = _count(f"The number of DSPs to use on a {card.name}", max_dsp, 1, card.dsp)
    for key, what, value in (("clock_mhz", "clock", clock_mhz), ("link_gbps", "link rate", link_gbps)):
        if value is not None:
            if not isinstance(value, Real) or not 0 < float(value) < math.inf:
                raise InputError(f"The {what} is {value!r}. Give a number above 0.")
            card = card.model_copy(update={key: float(value)})
    if card.clock_mhz > MAX_CLOCK_MHZ:
        raise InputError(f"The clock is {card.clock_mhz:g} MHz. Give it in MHz, up to {MAX_CLOCK_MHZ:,}.")
    dram = card.dram_gbps * DRAM_SHARE * 1e3 / 8 / card.clock_mhz
    budget = Resources(
        max_dsp or int(card.dsp * DSP_SHARE),
        int(card.bram * RAM_SHARE),
        int(card.uram * RAM_SHARE),
        int(card.lut * LUT_SHARE),
        dram,
        dram,
    )
    limits = _board_limits(board_dsp or {}, card)
    request = Request(
        network,
        card,
        boards,
        precision.precision,
        batch_size,
        lag,
        dense_lag,
        budget,
        on_chip,
        limits,
        precision_reason=precision.reason,
        automatic_precision=precision.automatic,
    )
    for node in network.nodes:
        _check_node(request, node)
    return replicated(request, _count("The number of replicas", replicas, 1, MAX_BOARDS), network_gbps)


def replicated(request: Request, replicas: int, network_gbps: float) -> Request:
    """Returns the replica with the most samples and the shortest lag, which sets the pace of all."""
    if not isinstance(network_gbps, Real) or not 0 < network_gbps < math.inf:
        raise InputError(f"The network's rate is {network_gbps!r}. Give a number above 0.")
    if replicas == 1:
        return request
    batch, lag, dense_lag = request.batch_size, request.lag, request.dense_lag
    if replicas > batch:
        raise InputError(
            f"{replicas} replicas cannot share a batch of {batch}. Use fewer replicas or a larger batch."
        )
    if request.network.forward_only or not request.network.trained:
        raise InputError(
            f"{request.network.name} trains nothing, so it has no sums to share. Use one replica."
        )
    if tracking := [node.name for node in request.network.nodes if node.tracks]:
        others = f" (as do {len(tracking) - 1} more layers)" * (len(tracking) > 1)
        raise InputError(
            f"{tracking[0]}: it carries its statistics from each sample to the next{others}, so replicas "
            "cannot give the bits of one chain. Use one replica, or freeze the normalisation."
        )
    whole = Replication(
        replicas=replicas, batch_size=batch, lag=lag, dense_lag=dense_lag, network_gbps=network_gbps
    )
    share = ceil_div(batch, replicas)
    return replace(
        request, batch_size=share, lag=lag // replicas, dense_lag=dense_lag // replicas, whole=whole
    )


def forward_batch_size(network: Network) -> int:
    """With no update to wait for, small samples go in long batches, which hide the commands' round trip."""
    return min(max(2**20 // network.largest_tensor, 32), 4096)


def _count(what: str, value: object, least: int, most: int) -> int:
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        raise InputError(f"{what} is {value!r}. Give a whole number from {least} to {most:,}.")
    return int(value)


def _board_limits(given: Mapping[int, int] | Sequence[str], card: Board) -> tuple[tuple[int, int], ...]:
    if not isinstance(given, Mapping):
        pairs = [re.fullmatch(r"(\d+)=(\d+)", str(text)) for text in given]
        if not all(pairs):
            raise InputError(
                f"Cannot read the boards' DSPs {given!r}. Give each as BOARD=DSPS, such as 3=2000."
            )
        given = {int(pair[1]): int(pair[2]) for pair in pairs if pair}
    return tuple(
        (_count("A board's number", board, 0, MAX_BOARDS), _count(f"Board {board}'s DSPs", most, 1, card.dsp))
        for board, most in given.items()
    )


def _check_node(request: Request, node: Node) -> None:
    if max(*node.input, *node.output, node.window.taps) > MAX_FIELD:
        raise InputError(
            f"{node.layer.title}: it maps {node.input} to {node.output} with {node.window.taps:,} taps, "
            f"but none of these may pass {MAX_FIELD:,}. Use a smaller layer."
        )
    if not node.weighted:
        return
    terms = max(node.window.taps * node.group_inputs, node.window.overlap * node.group_outputs)
    if request.sum_bits(terms) > MAX_SUM_BITS:
        raise request.too_large(
            f"{node.layer.title}: a sum of {terms:,} products needs more than {MAX_SUM_BITS} bits. "
            "Use int8 or a smaller layer."
        )
    if request.sum_bits(node.output.pixels * request.batch_size) > _MAX_GRADIENT_BITS:
        raise request.too_large(
            f"{node.layer.title}: its gradient over {request.batch_size:,} samples needs more than "
            f"{_MAX_GRADIENT_BITS} bits. Use int8 or a smaller batch."
        )

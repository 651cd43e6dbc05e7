"""Prices one choice of stores, as a share of the chain's rate. One layer's change is priced alone."""

import heapq
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from gradchain.hwgen.kernels.parameters import state_bytes
from gradchain.hwgen.plan.cost.ultra import in_blocks
from gradchain.hwgen.plan.latency import last_pass, round_trips, stash_samples
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.search.demand import Demand, Estimator
from gradchain.hwgen.plan.storage import Storage, StorageByLayer

# A resource's price climbs steeply as it nears its target.
_STEEPNESS, _AT_TARGET = 8, 0.02
_STORE = 0.002  # its controller, mover and regrouping, which every slice repeats
_STAGE_LUTS, _STORE_LUTS = 20_000, 3_000  # that they take at any period
_REGION_STAGES = 12
_USE = 0.02  # any use of memory makes the packing harder
_DRAM_TARGET = 0.75
_BANK_BYTES = 32  # of a new bank that reach the forward slices in a cycle
# Of DRAM traffic in a cycle: about what the movers of a die's few slices, or two stages', carry.
_SITE_BYTES = 72
_UPDATE_BYTES = 2 * state_bytes(16)  # These move for each weight: its state at the widest, out and back.
# A change of passes alters every layer's round trip, so it is priced with all the stages. This many such
# stages are affordable for each round of changes.
_REPRICED_STAGES = 8192
_MARGIN = 3  # samples of the lag that are kept for what the estimate misses


class _Entry(NamedTuple):
    """Holds one layer's part of the price."""

    blocks: float
    dram: float
    update_dram: float
    overhead: float  # its stores, and the DSPs that its gradient needs in order to catch up


class Latency(NamedTuple):
    trips: Mapping[str, float]
    stashed: Mapping[str, int]


@dataclass(frozen=True)
class Supply:
    """Holds what the chain has to give, at about one period."""

    request: Request
    period: int
    sites: int

    @cached_property
    def layers(self) -> list[Estimator]:
        return [
            Estimator(self.request, stage, self.period, self.sites) for stage in self.request.network.stages
        ]

    @cached_property
    def heaviest(self) -> set[str]:
        """Names the layers whose passes may change: all that have any, short of hundreds of stages."""
        nodes = (layer.node for layer in self.layers if "forward" in layer.choices)
        count = max(_REPRICED_STAGES // len(self.layers), 1)
        return {node.name for node in heapq.nlargest(count, nodes, key=lambda node: node.weight_count)}

    @cached_property
    def blocks(self) -> float:
        return max(in_blocks(self.request.budget).bram, 1) * self.request.boards

    @cached_property
    def store_price(self) -> float:
        """Prices each store, whatever its size. In a deep network the stages alone nearly fill the LUTs."""
        luts = self.request.budget.lut * self.request.boards
        return _STORE / self.sites + 4 * self._crowding**3 * _STORE_LUTS / luts

    @cached_property
    def regions(self) -> dict[str, int]:
        """Numbers each layer's stretch. A deep network lies in order, so a stretch has only its own RAM."""
        nodes = [layer.node for layer in self.layers]
        count = min(self.request.boards, len(nodes) // _REGION_STAGES) if self.request.is_deep else 1
        values = sum(node.output.size for node in nodes)
        # Half of the LUTs come with each layer, and the rest with its values.
        rooms = [
            max(3 * layer.share, self._crowding * (1 / len(nodes) + layer.node.output.size / values) / 2)
            for layer in self.layers
        ]
        whole = sum(rooms)
        middles = (end - room / 2 for end, room in zip(accumulate(rooms), rooms, strict=True))
        return {node.name: int(count * middle / whole) for node, middle in zip(nodes, middles, strict=True)}

    @cached_property
    def _crowding(self) -> float:
        return min(_STAGE_LUTS * len(self.layers) / (self.request.budget.lut * self.request.boards), 1)

    @cached_property
    def _dram(self) -> float:
        movers = _SITE_BYTES * max(self.sites, len(self.layers) // 2)
        return min(self.request.budget.dram * self.request.boards, movers) * self.period

    @cached_property
    def _latencies(self) -> dict[tuple[int, ...], Latency]:
        return {}

    def latency(self, storage: StorageByLayer) -> Latency:
        """Only the tiles' passes change it."""
        key = tuple(store.rows for stores in storage.values() for store in (stores.forward, stores.backward))
        if key not in self._latencies:
            given = (self.request, self.period, storage)
            trips = round_trips(*given)
            self._latencies[key] = Latency(trips, stash_samples(*given, trips))
        return self._latencies[key]

    def demands(self, storage: StorageByLayer) -> list[tuple[Demand, Demand]]:
        """Returns those of each stage's forward and backward work."""
        stashed = self.latency(storage).stashed
        return [
            (layer.forward(storage[name], stashed[name]), layer.backward(storage[name], stashed[name]))
            for layer in self.layers
            for name in [layer.node.name]
        ]

    def shares(self, demand: Demand) -> tuple[float, float]:
        """Returns its shares of the whole chain's RAM, and of its DRAM's bandwidth."""
        dram = max(demand.dram, demand.update_dram) / self._dram if self._dram else 0
        return (demand.blocks + demand.lent) / self.blocks, dram

    def total_shares(self, storage: StorageByLayer) -> tuple[float, float]:
        parts = [part for pair in self.demands(storage) for part in pair]
        return self.shares(Demand(*map(sum, zip(*parts, strict=True))))

    @cached_property
    def alone(self) -> Callable[[Estimator, Storage, int], tuple[_Entry, float, float]]:
        return lru_cache(maxsize=16 * len(self.layers) + 4096)(self._alone)

    def _alone(self, layer: Estimator, own: Storage, stashed: int) -> tuple[_Entry, float, float]:
        """Returns a layer's entry, the samples that its masters stall for, and its update's cycles."""
        request, period, sites, node, stall = self.request, self.period, self.sites, layer.node, 0.0
        demand = layer.forward(own, stashed).plus(layer.backward(own, stashed))
        update = max(last_pass(node, period, own), node.weight_count * request.bits / 8 / _BANK_BYTES)
        if own.update_samples:
            update, stall = max(update, own.update_samples * period), 0 if own.masters == "dram" else math.inf
        elif own.masters == "dram":
            # The chain waits while the boards that hold these masters move them.
            boards = max(2 * layer.share, 1 / sites) * request.boards
            stall = _UPDATE_BYTES * node.weight_count / (boards * request.budget.dram / 2) / period
        stores = (sum(place != "local" for place in own.places) + bool(own.update_samples)) * (
            _STORE * layer.share + self.store_price
        )
        slower = layer.share * own.behind(node.output.height) / request.batch_size
        entry = _Entry(demand.blocks + demand.lent, demand.dram, demand.update_dram, slower + stores)
        return entry, stall, update


class Ledger:
    def __init__(self, supply: Supply, storage: StorageByLayer, ram_target: float) -> None:
        self._supply, self._ram_target = supply, ram_target
        self.storage, self._latency = dict(storage), supply.latency(storage)
        rows = {layer.node.name: self._row(layer, storage[layer.node.name]) for layer in supply.layers}
        self._entries = {name: entry for name, (entry, _) in rows.items()}
        self._stalls = {name: stall for name, (_, stall) in rows.items()}
        self._total = _Entry(*map(sum, zip(*self._entries.values(), strict=True)))
        self._blocks = [0.0] * (max(supply.regions.values()) + 1)
        for name, region in supply.regions.items():
            self._blocks[region] += self._entries[name].blocks
        self._worst = heapq.nlargest(2, self._stalls, key=self._stalls.__getitem__)
        self.price = self._price(self._total, self._blocks, self._stalls[self._worst[0]])

    def improved_by(self, layer: Estimator, changed: Storage) -> "Ledger | None":
        """Returns the ledger with that change, if it lowers the price. It may be this one, altered."""
        name, before = layer.node.name, self.storage[layer.node.name]
        longer = changed.forward.rows + changed.backward.rows - before.forward.rows - before.backward.rows
        if changed == before or (longer and name not in self._supply.heaviest):
            return None
        entry, stall = self._row(layer, changed)
        others = next((self._stalls[other] for other in self._worst if other != name), 0)
        parts = zip(self._total, self._entries[name], entry, strict=True)
        total = _Entry(*(whole - old + new for whole, old, new in parts))
        blocks = list(self._blocks)
        blocks[self._supply.regions[name]] += entry.blocks - self._entries[name].blocks
        price = self._price(total, blocks, max(others, stall))
        # Far over a target, rounding alone is worth more than the usual least gain.
        worthwhile = min(self.price - 1e-5, self.price * (1 - 1e-9))
        cheaper = price < worthwhile
        # Longer passes only add to the other layers' prices, but shorter ones may pay for themselves there.
        if longer < 0 or (longer > 0 and cheaper):
            whole = Ledger(self._supply, {**self.storage, name: changed}, self._ram_target)
            return whole if whole.price < worthwhile else None
        if not cheaper:
            return None
        self.storage[name], self._entries[name], self._stalls[name] = changed, entry, stall
        self._total, self._blocks, self.price = total, blocks, price
        if name in self._worst or stall > self._stalls[self._worst[-1]]:
            self._worst = heapq.nlargest(2, self._stalls, key=self._stalls.__getitem__)
        return self

    def _price(self, total: _Entry, blocks: list[float], stall: float) -> float:
        ram, dram = self._supply.shares(Demand(total.blocks, 0, total.dram, total.update_dram))
        room = self._ram_target * self._supply.blocks / len(blocks)
        pressure = fmean([(own / room) ** _STEEPNESS for own in blocks]) + (dram / _DRAM_TARGET) ** _STEEPNESS
        stalled = stall / self._supply.request.batch_size
        return stalled + _AT_TARGET * pressure + total.overhead + _USE * (ram + dram)

    def _row(self, layer: Estimator, own: Storage) -> tuple[_Entry, float]:
        """Returns its entry, and the samples of each batch for which it stalls the chain."""
        supply, node, name = self._supply, layer.node, layer.node.name
        entry, stall, update = supply.alone(layer, own, self._latency.stashed[name])
        if node.trained:
            late = (self._latency.trips[name] + update) / supply.period + _MARGIN
            stall = max(stall, late - supply.request.lag_of(node))
        return entry, stall

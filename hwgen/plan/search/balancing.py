"""Chooses where every store goes: RAM is traded against DRAM traffic, and both against the lag."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

from gradchain.hwgen.graph import Node
from gradchain.hwgen.plan.search.demand import Estimator
from gradchain.hwgen.plan.search.ledger import Ledger, Supply
from gradchain.hwgen.plan.storage import Place, Storage, StorageByLayer, Store

_LEAN_TARGET = 0.8
_SLOWER = 1.15
_RESTARTS, _GOOD_ENOUGH = 16, 0.12
_USUAL_PASS = 14  # rows: where the descent starts
_QUEUES = ("masters", "stash", "notes")


@cache
def _divisors(number: int) -> list[int]:
    return [divisor for divisor in range(1, number + 1) if number % divisor == 0]


@dataclass(frozen=True)
class Balancer(Supply):
    def all_local(self) -> StorageByLayer:
        return {layer.node.name: Storage() for layer in self.layers}

    def lean(self) -> StorageByLayer:
        """Returns as little RAM as DRAM's bandwidth allows at this period."""
        return self._settle(self.rough(), _LEAN_TARGET, self.layers)[0]

    def rough(self) -> StorageByLayer:
        """Returns a first guess at `lean`."""
        return self._start(_LEAN_TARGET)

    def _start(self, ram_target: float) -> StorageByLayer:
        if self.total_shares(self.all_local())[0] <= ram_target:
            return self.all_local()
        # Starting with much in DRAM lets the descent find the many small returns to RAM.
        start = {}
        for layer in self.layers:
            start[name := layer.node.name] = self._all_in(layer.node, "dram").within(layer.choices)
            if self.shares(layer.backward(Storage(), 0))[0] < 4 * layer.share + 0.5 / len(self.layers):
                start[name] = start[name]._replace(forward=Store(), backward=Store(), sums=Store())
        return start

    def balanced(self, ram_target: float) -> "tuple[Balancer, StorageByLayer]":
        """Takes a longer period, if memory cannot keep up with this one."""
        best = (self, *self._descend(self._start(ram_target), ram_target))
        while best[2] > _SLOWER - 1:
            slower = replace(self, period=math.ceil(best[0].period * _SLOWER))
            storage, price = slower._descend(best[1], ram_target)
            if _SLOWER * (1 + price) > 1 + best[2]:
                break
            best = (slower, storage, price)
        return best[:2]

    def _descend(self, storage: StorageByLayer, ram_target: float) -> tuple[StorageByLayer, float]:
        """Where memory is tight, one dense layer gains only if another gives way. Restarts find that."""
        storage, price = self._settle(storage, ram_target, self.layers)
        dense = [
            layer
            for layer in self.layers
            if layer.node.dense and layer.node.trains_weight and layer.node.name in self.heaviest
        ]
        generator = random.Random(0)
        for _ in range(_RESTARTS if dense and self.request.budget.dram else 0):
            if price < _GOOD_ENOUGH:
                break
            perturbed = dict(storage)
            for _ in range(3):
                node = generator.choice(dense).node
                field = generator.choice(("forward", "backward", "sums", "update_samples"))
                perturbed[node.name] = generator.choice(
                    [*self._changes(node, perturbed[node.name], field), perturbed[node.name]]
                )
            new_storage, new_price = self._settle(perturbed, ram_target, dense)
            if new_price < price:
                storage, price = new_storage, new_price
        return storage, price

    def _settle(
        self, storage: StorageByLayer, ram_target: float, layers: list[Estimator]
    ) -> tuple[StorageByLayer, float]:
        """Changes one store at a time, for as long as that lowers the price."""
        ledger, improved = Ledger(self, storage, ram_target), True
        while improved:
            improved = False
            for layer in layers:
                for field in layer.choices:
                    for changed in self._changes(layer.node, ledger.storage[layer.node.name], field):
                        if better := ledger.improved_by(layer, changed):
                            ledger, improved = better, True
        return ledger.storage, ledger.price

    def _changes(self, node: Node, storage: Storage, field: str) -> Iterator[Storage]:
        for choice in self._neighbouring(node, field, getattr(storage, field)):
            changed = storage.changed(field, choice)
            # An update cannot be quicker than the gradient's last pass.
            last_pass = math.ceil(changed.sums.rows / node.output.height)
            samples = changed.update_samples
            yield changed._replace(update_samples=last_pass) if 0 < samples < last_pass else changed

    def lending(self, storage: StorageByLayer, *, tiles_too: bool = False) -> StorageByLayer:
        """A layer with more in RAM than its own boards hold borrows from others', its queues first."""
        stashed, result = self.latency(storage).stashed, dict(storage)
        for layer in self.layers:
            node, room = layer.node, 0.5 * self.blocks * layer.share
            name, away = node.name, self._all_in(node, "neighbour").within(layer.choices)
            for field in (*_QUEUES, "sums", "forward", "backward") if tiles_too else _QUEUES:
                forward = field in ("forward", "notes") or not node.weighted
                demand = layer.forward if forward else layer.backward
                own = demand(result[name], stashed[name]).blocks
                crowded = own > max(room * (1 if forward else 2), self.blocks / self.sites / 8)
                if crowded and getattr(result[name], field) in ("local", Store()):
                    result[name] = result[name].changed(field, getattr(away, field))
        return result

    def _may_use_dram(self, node: Node) -> bool:
        return self.request.budget.dram > 0 and (node.dense or not self.request.on_chip)

    def _pass_rows(self, height: int, lag: int) -> list[int]:
        """Lists passes that end with a sample, and groups that end where the weights change."""
        groups = [g for g in _divisors(math.gcd(self.request.batch_size, lag))[1:] if g <= 4 or height == 1]
        return _divisors(height) + [height * g for g in groups]

    def _stores(self, node: Node, field: str, place: Place) -> list[Store]:
        height = (node.input if field == "backward" else node.output).height
        if field == "backward" and node.output.height == 1:
            # The rows of a dense layer's input each meet weights of their own, so only groups reuse any.
            return [Store(place, height * rows) for rows in self._pass_rows(1, self.request.lag_of(node))]
        lag = 0 if field == "sums" else self.request.lag_of(node)
        return [Store(place, rows) for rows in self._pass_rows(height, lag)]

    def _all_in(self, node: Node, place: Place) -> Storage:
        if place == "dram" and not self._may_use_dram(node):
            return Storage()
        heights = {"forward": node.output.height, "backward": node.input.height, "sums": _USUAL_PASS}
        stores = [
            min(self._stores(node, field, place), key=lambda store: abs(store.rows - min(rows, _USUAL_PASS)))
            for field, rows in heights.items()
        ]
        samples = self.request.batch_size // 4 if place == "dram" and node.dense else 0
        backward = stores[1] if node.needs_backward else Store()
        return Storage(
            stores[0], backward, stores[2], place, place, place, samples * (samples >= stores[2].rows)
        )

    def _neighbouring(
        self, node: Node, field: str, current: Store | Place | int
    ) -> Iterator[Store | Place | int]:
        if not self._may_use_dram(node) or (field == "backward" and not node.needs_backward):
            return
        if isinstance(current, int):
            step, batch = max(self.request.batch_size // 32, 1), self.request.batch_size
            lengths = {0, current - step, current + step, 2 * step, batch // 4}
            yield from (w for w in sorted(lengths) if 0 <= w <= batch // 2 and w != current)
            return
        if isinstance(current, str):
            yield "dram" if current == "local" else "local"
            return
        stores = self._stores(node, field, "dram")
        if current in stores:
            at = stores.index(current)
            stores = [Store(), *stores[max(at - 1, 0) : at], *stores[at + 1 : at + 2]]
        yield from stores

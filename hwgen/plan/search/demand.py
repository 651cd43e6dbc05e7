"""Estimates the RAM and DRAM traffic that a layer needs, quickly and before any tile is chosen."""

from typing import NamedTuple

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.parameters import state_bytes
from gradchain.hwgen.kernels.stream import lane_bits
from gradchain.hwgen.plan.request import Request
from gradchain.hwgen.plan.storage import Place, Storage, Store, choices_of
from gradchain.hwgen.support.sizes import ceil_div

_BLOCK_BYTES = 3600  # that a RAM block holds on average, given odd widths and depths
_MOVER_BYTES = 16  # that one slice's store moves in a cycle, once the work is dealt out
_HALO = 1.3  # strips hold their edges twice
_TYPICAL_TM = 8


class Demand(NamedTuple):
    blocks: float = 0  # of RAM beside the tiles
    lent: float = 0  # of RAM anywhere
    dram: float = 0  # bytes for each sample
    update_dram: float = 0  # the same, while updates that are spread over samples run

    def plus(self, other: "Demand") -> "Demand":
        return Demand(
            self.blocks + other.blocks,
            self.lent + other.lent,
            self.dram + other.dram,
            self.update_dram + other.update_dram,
        )


def _kept(place: Place, size: float, traffic: float, update_dram: float | None = None) -> Demand:
    if place == "dram":
        return Demand(dram=traffic, update_dram=traffic if update_dram is None else update_dram)
    return Demand(blocks=size / _BLOCK_BYTES) if place == "local" else Demand(lent=size / _BLOCK_BYTES)


class Estimator:
    """Estimates one stage, at about one period."""

    def __init__(self, request: Request, stage: tuple[Node, ...], period: float, sites: int) -> None:
        self.node, self._request, self._period = (node := stage[0]), request, period
        self.choices = choices_of(stage)
        self.share = 2 * node.forward_macs / max(request.network.operations, 1)  # of the DSPs, for each tile
        self._slices = 1 + self.share * sites
        self._bytes = request.bits // 8
        notes = (layer.saved.notes for layer in stage if layer.saved.notes)
        self._note_bytes = sum(each.values * lane_bits(each.type) / 8 for each in notes)
        self._note_bytes += sum(layer.input.size * self._bytes for layer in stage if layer.saves_in_tail)

    def forward(self, storage: Storage, stashed: int) -> Demand:
        node = self.node
        notes = _kept(storage.notes, stashed * self._note_bytes, 2 * self._note_bytes)
        if not node.weighted:
            inputs = node.input.size * self._bytes * ("stash" in self.choices)
            return notes.plus(_kept(storage.stash, stashed * inputs, 2 * inputs))
        window = node.window.rows
        return notes.plus(self._tile(storage.forward, window.stride, window.kernel, backward=False))

    def backward(self, storage: Storage, stashed: int) -> Demand:
        node, window = self.node, self.node.window.rows
        total = self._learning(storage, stashed) if node.weighted and node.trains_weight else Demand()
        if not (node.weighted and node.needs_backward):
            return total
        return total.plus(
            self._tile(storage.backward, 1 / window.stride, window.kernel / window.stride, backward=True)
        )

    def _learning(self, storage: Storage, stashed: int) -> Demand:
        node, batch, window = self.node, self._request.batch_size, self.node.window.rows
        inputs = node.input.size * self._bytes * (1 if node.needs_backward else self._slices)
        masters = node.weight_count * state_bytes(self._request.bits)
        sums = node.weight_count * ceil_div(self._request.sum_bits(node.output.pixels * batch), 8)
        rows = storage.sums.rows
        traffic = 2 * sums * (ceil_div(batch * node.output.height, rows) - 1) / batch
        updating, summing = (2 * masters / batch,) * 2, (traffic, traffic)
        if storage.update_samples:
            # New weights are written too: for the merge, for the forward tiles and for the backward ones.
            updating = (0, (2 * masters + 4 * node.weight_count * self._bytes) / storage.update_samples)
            summing = (
                max(traffic * batch - sums, 0) / max(batch - storage.update_samples, 1),
                sums / storage.update_samples,
            )
        slices = 2 * self._slices - 1
        if storage.sums.place != "local":
            slices = max(slices, max(*updating, *summing) / self._period / _MOVER_BYTES)
        lines = 2 * rows * node.output.size / node.output.height * slices * self._bytes
        lines += _HALO * ((2 * rows - 1) * window.stride + window.kernel) * inputs / node.input.height
        behind, errors = storage.behind(node.output.height), node.output.size * self._bytes
        return (
            _kept(storage.stash, (stashed + behind) * inputs, 2 * inputs)
            .plus(_kept("dram", 0, 2 * errors * slices * bool(behind)))
            .plus(_kept(storage.masters, masters, *updating))
            .plus(_kept(storage.sums.place, sums, *summing))
            .plus(Demand(blocks=lines / _BLOCK_BYTES))
        )

    def _tile(self, store: Store, stride: float, kernel: float, *, backward: bool) -> Demand:
        node = self.node
        source, result = (node.output, node.input) if backward else (node.input, node.output)
        weights = node.weight_count * self._bytes
        traffic = weights * (result.height / store.rows + 1 / self._request.batch_size)
        slices, block = 2 * self._slices - 1 if backward else self._slices, 0.0
        if store.place != "local":
            slices = max(slices, traffic / self._period / _MOVER_BYTES)
            block = 2 * min(_TYPICAL_TM, store.rows * result.width) * weights / result.channels
        line = _HALO * ((2 * store.rows - 1) * stride + kernel) * source.size / source.height * self._bytes
        results = 2 * store.rows * result.size / result.height * self._bytes
        own = Demand(blocks=(slices * (line + block) + results) / _BLOCK_BYTES)
        return own.plus(_kept(store.place, 2 * weights, traffic))

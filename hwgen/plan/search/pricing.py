"""Finds what a piece of work costs at one pace, by building it."""

from dataclasses import replace

from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.plan.builders.assembly import add_hub, add_slice
from gradchain.hwgen.plan.circuit import Circuit, TooSlowError, like
from gradchain.hwgen.plan.cost.totals import dram_bytes, kernel_cost
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.plan.search.equivalent_stages import stand_ins
from gradchain.hwgen.plan.stages import Kind, Pace
from gradchain.hwgen.support.sizes import MAX_STREAM_BITS

_PRECISION = 64  # a slice's width is sought to one part in this many


def _bank_samples(pace: Pace, mover: Kernel) -> int:
    """Returns the samples within which a tile's store takes its new weights, if the update is spread."""
    holds_banks = mover.inputs["written"].carries.form == "blocks"
    return pace.storage[mover.layer].update_samples if mover.layer and holds_banks else 0


def paced_cost(pace: Pace, kernel: Kernel) -> Resources:
    """Returns its cost with the DRAM bandwidth that it takes."""
    cost = kernel_cost(kernel)
    if not kernel.dram:
        return cost
    batch, moved = pace.request.batch_size, dram_bytes(pace.request, kernel) / pace.period
    layer, phase = kernel.layer, kernel.phase
    if layer and phase and (stores := pace.storage[layer]).update_samples:
        if phase == "update":
            return replace(cost, update_dram=moved / stores.update_samples)
        rows = pace.request.network.by_name[layer].output.height
        passes = batch * rows // stores.sums.rows
        # The last pass, which is the update's, only reads.
        last = moved / max(2 * passes - 2, 1)
        steady = (moved - last) / max(batch - stores.update_samples, 1)
        # Beside a much longer update, it is summing again for most of the time.
        brief = 2 * stores.update_samples < pace.longest_update
        return replace(cost, dram=steady, update_dram=max(last / stores.update_samples, steady * brief))
    if samples := _bank_samples(pace, kernel):
        written = kernel.inputs["written"]
        new = written.beats * written.bits / 8 / pace.period
        return replace(cost, dram=(moved - new) / batch, update_dram=(moved - new) / batch + new / samples)
    return replace(cost, dram=moved / batch, update_dram=moved / batch)


class Pricer:
    def __init__(self, pace: Pace) -> None:
        self.pace, self._stand_ins = pace, stand_ins(pace)
        self._known: dict[tuple[int, Kind, int], Resources | None] = {}

    def price(self, stage: int, kind: Kind, channels: int) -> Resources | None:
        """Returns None if it cannot keep the pace at any cost."""
        key = (self._stand_ins.get(stage, stage), kind, channels)
        if key not in self._known:
            try:
                self._known[key] = self._total(self._build(*key))
            except TooSlowError:
                self._known[key] = None
        return self._known[key]

    def most(self, stage: int, kind: Kind, wanted: int, free: Resources) -> tuple[int, Resources]:
        """Returns about as many channels as fit, up to `wanted`, and their cost."""
        best, low, high = (0, Resources()), 0, wanted + 1
        trial = min(wanted, self._channels_for(stage, kind, free.dsp))
        while high - low > max(low // _PRECISION, 1):
            cost = self.price(stage, kind, trial)
            if cost and cost.fits(free):
                best, low = (trial, cost), trial
            else:
                high = trial
            # Costs are nearly in proportion to channels, so the answer is usually next to that guess.
            guess = int(trial / cost.share_of(free)) if cost else (low + high) // 2
            least, most = low + 1 + low // _PRECISION, high - 1 - high // _PRECISION
            trial = max(min(max(guess, least), most), low + 1)
        return best

    def _channels_for(self, stage: int, kind: Kind, dsps: int) -> int:
        """Counts the channels that would fit if every multiplier were busy all the time."""
        own = self.pace.stages[stage]
        tiles = 1 if kind == "forward" else own.node.trains_weight + own.node.needs_backward
        if kind == "hub" or not own.node.weighted:
            return own.channels.get(kind, 1)
        macs = tiles * own.node.forward_macs / own.channels[kind]
        return max(int(dsps * self.pace.request.products_per_dsp * self.pace.period / macs), 1)

    def _build(self, stage: int, kind: Kind, channels: int) -> Circuit:
        circuit, pace, own = Circuit(), self.pace, self.pace.stages[stage]
        if kind == "hub":
            notes = {node.name: like(own.returning, "notes", lane_type="uint8_t") for node in own.tail}
            add_hub(circuit, pace, own, notes)
        else:
            aligned = channels == own.channels[kind] or len(own.slices(kind, (0, own.channels[kind]))) > 1
            # A slice that starts in the middle of a beat takes the most regrouping.
            for span in own.slices(kind, (0, channels) if aligned else (1, channels + 1)):
                add_slice(circuit, pace, own, kind, len(circuit.kernels), span)
        return circuit

    def _total(self, circuit: Circuit) -> Resources | None:
        pace, costs = self.pace, []
        for kernel in circuit.kernels:
            if kernel.cycles > pace.period or (kernel.batch_cycles and self._overruns(kernel)):
                return None
            for stream in kernel.outputs.values():
                if stream.bits > MAX_STREAM_BITS:
                    return None
            cost = paced_cost(pace, kernel)
            costs.append(Resources(lent=cost.bram) if kernel.lent else cost)
        return Resources.total(costs)

    def _overruns(self, kernel: Kernel) -> bool:
        """Says whether its work for each batch takes longer than the batch, or than its update's samples."""
        pace, layer, phase = self.pace, kernel.layer, kernel.phase
        if kernel.dram and (samples := _bank_samples(pace, kernel)):
            # The tile's reads go on while the new weights are written.
            writing = kernel.inputs["written"].beats
            return (kernel.batch_cycles - writing) / pace.request.batch_size + writing / samples > pace.period
        samples = pace.storage[layer].update_samples if layer and phase == "update" else 0
        return kernel.batch_cycles > (samples or pace.request.batch_size) * pace.period

"""Models links by rate, latency and credits. A stream has one process for each link that it crosses."""

from dataclasses import dataclass, replace

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.protocol.links import FRAMINGS, NARROW_PER_WORD, PAUSE
from gradchain.sim.timed.library import IDENTITY, Bound
from gradchain.sim.timed.model import ROOM_CYCLES, End, Model, Reason

# These are the shims' own latencies in cycles, as Verilator shows them.
_PACK_CYCLES = PAUSE + 4
_UNPACK_CYCLES = 2
_TRUNK_CYCLES = 30  # A flit takes this long from a mux to the far demux's output, without the wire.
_FRAME_WORDS = 3  # a word arrives only with its trailer, and a trailer may be ahead of it
_BUNDLE_CYCLES = _PACK_CYCLES + _UNPACK_CYCLES + 10
# Credits come back by quarters of a region, so on average an eighth of it is empty but not granted.
_USABLE = 7 / 8


@dataclass(frozen=True)
class _Crossing:
    """Describes one channel of one link."""

    entry: str  # This stream enters its mux.
    cycles: int
    credits: float  # They are counted in flits.
    shares: dict[str, tuple[float, float]]  # Each resource has a rate, and a cost for a flit.


class Links:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._wires = {wire.sink: wire for wire in model.manifest.wires}
        self._channels: dict[str, End] = {}

    def includes(self, kernel: Kernel) -> bool:
        """Says whether a kernel is a shim, or a fork of flits."""
        if kernel.transport != "fork":
            return kernel.is_link
        stream = kernel.inputs["in"]
        source = self._model.producers.get(stream)
        return source is not None and self.includes(source[0]) and not self.carries(stream)

    def carries(self, stream: str) -> bool:
        """Says whether the stream comes from a link."""
        producer = self._model.producers.get(stream)
        return producer is not None and producer[0].transport == "unpack"

    def writer(self, stream: str) -> End:
        """Returns a stream's writer as its reader sees it, and adds the channels that lead there."""
        if not self.carries(stream):
            return self._model.writers[stream]
        unpack, _ = self._model.producers[stream]
        assert unpack.beats_per_flit
        arriving = self._flits(unpack.inputs["flits"], unpack.beats_per_flit)
        return replace(arriving, latency=arriving.latency + _UNPACK_CYCLES)

    def origin(self, stream: str) -> tuple[str, int]:
        """Returns the stream as its first writer knows it, and the cycles that it spends on links."""
        if not self.carries(stream):
            return stream, 0
        cycles, flits = _PACK_CYCLES + _UNPACK_CYCLES, self._model.producers[stream][0].inputs["flits"]
        while (writer := self._model.producers[flits][0]).transport != "pack":
            if writer.transport == "fork":
                flits = writer.inputs["in"]
            else:
                crossing = self._crossing(flits)
                flits, cycles = crossing.entry, cycles + crossing.cycles
        return writer.inputs["beats"], cycles

    def _flits(self, stream: str, beats_per_flit: float) -> End:
        """Returns the writer of a stream of flits, counted in beats. Its capacity includes the FIFO."""
        model = self._model
        writer, _ = model.producers[stream]
        inputs = writer.inputs
        if writer.transport == "pack":
            end = model.writers[inputs["beats"]]
            capacity = end.capacity + model.streams[inputs["beats"]].depth
            end = replace(end, latency=end.latency + _PACK_CYCLES, capacity=capacity)
        elif writer.transport == "fork":
            end = self._flits(inputs["in"], beats_per_flit)
        else:
            end = self._channel(stream, beats_per_flit)
        held = int((model.streams[stream].depth + ROOM_CYCLES) * beats_per_flit)
        return replace(end, capacity=end.capacity + held)

    def _channel(self, stream: str, beats_per_flit: float) -> End:
        if stream not in self._channels:
            model, crossing = self._model, self._crossing(stream)
            process = model.process(stream)
            model.connect(crossing.entry, self._flits(crossing.entry, beats_per_flit), End(process))
            credits, round_trip = int(crossing.credits * beats_per_flit), 2 * crossing.cycles
            if credits < round_trip:
                granted = Bound(process, process, IDENTITY, slack=credits, latency=round_trip)
                model.bound(granted, Reason("credits", stream))
            for resource, (rate, cost) in crossing.shares.items():
                model.share(resource, rate, process, cost / beats_per_flit)
            self._channels[stream] = End(
                process, latency=crossing.cycles, capacity=credits, return_latency=crossing.cycles
            )
        return self._channels[stream]

    def _crossing(self, stream: str) -> _Crossing:
        """Returns the crossing that ends in this output of a demux."""
        model, around = self._model, self._model.manifest.surroundings
        demux, _ = model.producers[stream]
        below, _ = model.producers[demux.inputs["merged"]]
        if below.transport == "receive":
            wire = self._wires[below.inputs["wire"]]
            mux, _ = model.producers[model.producers[wire.source][0].inputs["words"]]
            words = min(model.bits_per_cycle(around.link_gbps) / model.beat_bits(wire.source), 1)
            framing = FRAMINGS[model.manifest.link]
            cycles = around.wire_cycles + _TRUNK_CYCLES + round((_FRAME_WORDS + framing.envelope) / words)
            shares = {wire.name: (words, framing.stretch)}
        else:
            trunk = self._crossing(below.inputs["flits"])
            mux, _ = model.producers[model.producers[trunk.entry][0].inputs["beats"]]
            cycles = trunk.cycles + _BUNDLE_CYCLES
            shares = {wire: (rate, cost / NARROW_PER_WORD) for wire, (rate, cost) in trunk.shares.items()}
            flits = min(trunk.credits * NARROW_PER_WORD / (2 * trunk.cycles), 1)
            shares[mux.name] = (flits, 1)
        channel = demux.channels.index(stream)
        return _Crossing(mux.channels[channel], cycles, _USABLE * mux.regions[channel], shares)

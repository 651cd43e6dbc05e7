"""Kernels for Online Normalization."""

from gradchain.hwgen.graph import Node, Norm
from gradchain.hwgen.kernels.normalisation import (
    Affine,
    Drift,
    Moments,
    norm_notes,
    norm_pause,
)
from gradchain.hwgen.kernels.rounding import Rounded
from gradchain.hwgen.kernels.stream import Stream, length, signed_type
from gradchain.hwgen.manifest import Holding, LaneType, Span, WeightForm
from gradchain.hwgen.numbers import BIAS_BITS, AffineBits, affine_bits, largest, scale_gradient_bits
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.kernels.parameters import preload, update
from gradchain.hwgen.plan.kernels.regrouping import deepen, regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash, stashed_samples
from gradchain.hwgen.plan.kernels.stores import hold, place_for
from gradchain.hwgen.plan.kernels.streams import channel_bank, private, sum_type
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.sizes import ceil_div, signed_bits

_BANKS: tuple[tuple[str, WeightForm | None], ...] = (("gamma_bank", "bank"), ("beta_bank", None))


class NormSlice:
    """Both ways through some channels. `affine` kernels touch the pixels, and two others each channel."""

    def __init__(self, circuit: Circuit, pace: Pace, stage: Stage, index: int, channels: Span) -> None:
        self._circuit, self._pace, self._stage, self._node = circuit, pace, stage, stage.node
        self._index, self._channels, self._count = index, channels, length(channels)
        node, self._bits = stage.node, affine_bits(pace.request.precision)
        streams = (stage.input, stage.error)
        words = min(
            *map(pace.most_words, streams), pace.most_parts(self._count, stage.error, node.input.pixels)
        )
        # Cycles between samples, by whether the way is backward.
        self._pauses = {way: norm_pause(node, self._count, backward=way) for way in (False, True)}
        self._lanes = pace.working_lanes(self._count, node.input.pixels, words, self._pauses[node.learns])
        self._pixels = self._own("pixels", stage.input, backward=False)
        self._notes = self._by_channel("notes", "uint32_t", norm_notes(node))
        self._total_bits = (  # of a channel's total of values, and of products
            signed_bits(node.input.pixels * largest(pace.request.bits)),
            pace.request.sum_bits(node.input.pixels),
        )
        self._banks = {
            name: signal(self._name(role), signed_type(BIAS_BITS), 1, channel_bank(name, channels, form))
            for name, (role, form) in zip(node.parameters, _BANKS, strict=False)
        }

    def forward(self) -> Stream:
        node, circuit = self._node, self._circuit
        assert isinstance(node.layer, Norm)
        coefficients = self._coefficients("moments_coefficients", backward=False)
        totals = self._totals("totals") if node.tracks else None
        streams = (totals, coefficients, self._notes if node.learns else None)
        spec = Moments(*self._statistics(node.moments), *streams, list(self._banks.values()), node.layer.eps)
        circuit.add(self._name("moments"), spec)
        if not node.trained:
            for name, bank in self._banks.items():
                self._keep(name, preload(circuit, f"{bank.name}_load", name, bank.carries, bank.type, 1))
        results = self._affine(self._pixels, None, coefficients, totals, backward=False)
        assert results
        return results

    def backward(self) -> Stream | None:
        node, circuit, pace = self._node, self._circuit, self._pace
        errors = self._own("errors", self._stage.error, backward=True)
        totals = self._totals("error_totals") if node.totals_errors else None
        place = self._stage.storage.stash
        stashed = totals and stash(circuit, pace, self._name("stash"), node, self._pixels, place)
        notes = self._stored_notes()
        coefficients = (
            self._coefficients("drift_coefficients", backward=True) if node.needs_backward else None
        )
        batch, gamma_bits = pace.request.batch_size, scale_gradient_bits(node, pace.request.precision)
        widths = [
            signed_bits(batch * most)
            for most in (largest(gamma_bits), largest(pace.request.bits) * node.input.pixels)
        ]
        sums = [
            like(
                self._banks[name],
                self._name(role),
                f"{name}.gradient",
                sum_type(max(widths)),
                "gradient" if name == node.weight else None,
            )
            for role, name in zip(("gamma_sums", "beta_sums"), node.trained, strict=False)
        ]
        common = self._statistics(node.drift if node.tracks else None)
        circuit.add(
            self._name("drift"), Drift(*common, totals, coefficients, notes, sums, gamma_bits, widths)
        )
        for name, gradient, bits in zip(node.trained, sums, widths, strict=False):
            self._keep(
                name, update(circuit, pace, f"{gradient.name}_update", node, name, gradient, bits, "local")
            )
        return self._affine(errors, stashed, coefficients, totals, backward=True)

    def _name(self, role: str) -> str:
        return f"{self._pace.identifiers[self._node.name]}_{role}_{self._index}"

    def _by_channel(self, role: str, lane_type: LaneType, passes: int) -> Stream:
        content = private(f"{self._node.name}.{role}", passes * self._count, 1, per_batch=False)
        return signal(self._name(role), lane_type, 1, content)

    def _totals(self, role: str) -> Stream:
        return self._by_channel(role, sum_type(self._total_bits[1]), 2)

    def _stored_notes(self) -> Stream:
        notes, place = self._notes, self._stage.storage.notes
        samples = stashed_samples(self._pace, self._node, place) + 1
        place, name = place_for(samples * notes.beats * notes.bits, place), self._name("notes_store")
        return hold(
            self._circuit,
            name,
            notes,
            place,
            "stash",
            record=notes.beats,
            records=samples,
            cycles=self._pace.period,
        )

    def _own(self, role: str, whole: Stream, *, backward: bool) -> Stream:
        part = regroup(self._circuit, self._name(role), whole, self._lanes, self._channels)
        return self._cushioned(f"{role}_waiting", part, backward=backward)

    def _cushioned(self, role: str, stream: Stream, *, backward: bool) -> Stream:
        """So that the neighbouring layer works on through a pause."""
        depth = ceil_div(stream.beats * self._pauses[backward], self._pace.period)
        return deepen(self._circuit, self._name(role), stream, depth) if depth > stream.depth else stream

    def _terms(self, *, backward: bool) -> tuple[str, ...]:
        """Of the affine map, in the order that they are sent."""
        if not backward:
            return ("gains", "offsets")
        return ("gains", "slopes", "offsets") if self._node.tracks else ("gains",)

    def _coefficients(self, role: str, *, backward: bool) -> Stream:
        return self._by_channel(role, signed_type(self._bits.offset), len(self._terms(backward=backward)))

    def _keep(self, parameter: str, bank: Stream) -> None:
        """The FIFO is the spare bank."""
        self._circuit.join(
            self._banks[parameter], deepen(self._circuit, f"{bank.name}_spare", bank, self._count)
        )

    def _statistics(self, state: str | None) -> tuple[Node, Span, int, AffineBits, Holding | None]:
        """Returns the fields that `Moments` and `Drift` start with. `state` names what the kernel keeps."""
        holds = Holding(state, channel_bank(state, self._channels), 1) if state else None
        return self._node, self._channels, self._pace.request.bits, self._bits, holds

    def _affine(
        self,
        source: Stream,
        stashed: Stream | None,
        coefficients: Stream | None,
        totals: Stream | None,
        *,
        backward: bool,
    ) -> Stream | None:
        role: Rounded = "error" if backward else "output"
        name, node = self._name(way := "backward" if backward else "forward"), self._node
        sums = like(source, name, f"{node.name}.{role}.sums", signed_type(self._bits.sums))
        terms = self._terms(backward=backward) if coefficients else ()
        streams = (source, stashed, coefficients, coefficients and sums, totals)
        self._circuit.add(name, Affine(*streams, terms, self._bits, self._total_bits, self._pauses[backward]))
        if not coefficients:
            return None
        results = round_sums(
            self._circuit, self._pace.request, f"{name}_round", node, role, sums, self._bits.sums
        )
        return self._cushioned(f"{way}_ahead", results, backward=backward)

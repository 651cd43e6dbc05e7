"""Builds the kernels of Online Normalization."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gradchain.hwgen.graph import Node
from gradchain.hwgen.kernels.normalisation import Affine, Drift, Moments, norm_notes, norm_pause
from gradchain.hwgen.kernels.stream import Stream, length, signed_type
from gradchain.hwgen.manifest import Holding, LaneType, Span, WeightForm
from gradchain.hwgen.numbers import BIAS_BITS, AffineBits, affine_bits, largest, scale_gradient_bits
from gradchain.hwgen.plan.builders.streams import channel_bank, private, sum_type
from gradchain.hwgen.plan.circuit import like, signal
from gradchain.hwgen.support.sizes import ceil_div, signed_bits

if TYPE_CHECKING:
    from gradchain.hwgen.plan.builders.builder import Builder

_BANKS: tuple[tuple[str, WeightForm | None], ...] = (("gamma_bank", "bank"), ("beta_bank", None))


class NormSlice:
    """Builds both ways through some channels. `Affine` touches the pixels, and two others each channel."""

    def __init__(self, build: Builder) -> None:
        pace, stage, node, channels = build.pace, build.stage, build.node, build.channels
        self._build, self._name, self._node, self._channels = build, build.named, node, channels
        self._count, self._bits = length(channels), affine_bits(pace.request.precision)
        streams = (stage.input, stage.error)
        words = min(
            *map(pace.most_words, streams), pace.most_parts(self._count, stage.error, node.input.pixels)
        )
        # These are the cycles between samples, by whether the way is backward.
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

    def forward(self, eps: float) -> Stream:
        node, build = self._node, self._build
        coefficients = self._coefficients("moments_coefficients", backward=False)
        totals = self._totals("totals") if node.tracks else None
        streams = (totals, coefficients, self._notes if node.learns else None)
        spec = Moments(*self._statistics(f"{node.name}.moments"), *streams, list(self._banks.values()), eps)
        build.add(spec, self._name("moments"))
        if not node.trained:
            for name, bank in self._banks.items():
                self._keep(name, build.frozen_bank(name, bank))
        results = self._affine(self._pixels, None, coefficients, totals, backward=False)
        assert results
        return results

    def backward(self) -> Stream | None:
        node, build, pace = self._node, self._build.going_back(), self._build.pace
        errors = self._own("errors", self._build.stage.error, backward=True)
        totals = self._totals("error_totals") if node.totals_errors else None
        stashed = totals and build.stash(self._pixels)
        notes = build.keep_notes(self._notes)
        coefficients = (
            self._coefficients("drift_coefficients", backward=True) if node.needs_backward else None
        )
        batch, gamma_bits = pace.request.batch_size, scale_gradient_bits(node, pace.request.precision)
        widths = [
            signed_bits(batch * most)
            for most in (largest(gamma_bits), largest(pace.request.bits) * node.input.pixels)
        ]
        sums, lane_type = [], sum_type(max(widths))
        for role, name in zip(("gamma_sums", "beta_sums"), node.trained, strict=False):
            form: WeightForm | None = "gradient" if name == node.weight else None
            sums.append(like(self._banks[name], self._name(role), f"{name}.gradient", lane_type, form))
        common = self._statistics(f"{node.name}.drift" if node.tracks else None)
        build.add(Drift(*common, totals, coefficients, notes, sums, gamma_bits, widths), self._name("drift"))
        for name, gradient, bits in zip(node.trained, sums, widths, strict=False):
            self._keep(name, build.trained_bank(name, gradient, bits))
        return self._affine(errors, stashed, coefficients, totals, backward=True)

    def _by_channel(self, role: str, lane_type: LaneType, passes: int) -> Stream:
        content = private(f"{self._node.name}.{role}", passes * self._count, 1, per_batch=False)
        return signal(self._name(role), lane_type, 1, content)

    def _totals(self, role: str) -> Stream:
        return self._by_channel(role, sum_type(self._total_bits[1]), 2)

    def _own(self, role: str, whole: Stream, *, backward: bool) -> Stream:
        part = self._build.regroup(self._name(role), whole, self._lanes, self._channels)
        return self._cushioned(f"{role}_waiting", part, backward=backward)

    def _cushioned(self, role: str, stream: Stream, *, backward: bool) -> Stream:
        """Lets the neighbouring layer work on through a pause."""
        depth = ceil_div(stream.beats * self._pauses[backward], self._build.pace.period)
        return self._build.deepen(self._name(role), stream, depth) if depth > stream.depth else stream

    def _terms(self, *, backward: bool) -> tuple[str, ...]:
        """Names the affine map's terms, in the order that they are sent."""
        if not backward:
            return ("gains", "offsets")
        return ("gains", "slopes", "offsets") if self._node.tracks else ("gains",)

    def _coefficients(self, role: str, *, backward: bool) -> Stream:
        return self._by_channel(role, signed_type(self._bits.offset), len(self._terms(backward=backward)))

    def _keep(self, parameter: str, bank: Stream) -> None:
        """The FIFO is the spare bank."""
        self._build.circuit.join(
            self._banks[parameter], self._build.deepen(f"{bank.name}_spare", bank, self._count)
        )

    def _statistics(self, state: str | None) -> tuple[Node, Span, int, AffineBits, Holding | None]:
        """Returns the fields that `Moments` and `Drift` start with. `state` names what the kernel keeps."""
        holds = Holding(state, channel_bank(state, self._channels), 1) if state else None
        return self._node, self._channels, self._build.pace.request.bits, self._bits, holds

    def _affine(
        self,
        source: Stream,
        stashed: Stream | None,
        coefficients: Stream | None,
        totals: Stream | None,
        *,
        backward: bool,
    ) -> Stream | None:
        build = self._build.going_back() if backward else self._build
        sums = build.sums(source, self._bits.sums)
        terms = self._terms(backward=backward) if coefficients else ()
        streams = (source, stashed, coefficients, coefficients and sums, totals)
        build.add(Affine(*streams, terms, self._bits, self._total_bits, self._pauses[backward]))
        if not coefficients:
            return None
        results = build.round(sums, self._bits.sums)
        return self._cushioned(f"{'backward' if backward else 'forward'}_ahead", results, backward=backward)

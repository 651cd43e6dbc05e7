"""Kernels for Online Normalization."""

from collections.abc import Mapping
from typing import Any

from gradchain.hwgen.commands import Operation
from gradchain.hwgen.graph import Norm
from gradchain.hwgen.manifest import Endpoint, LaneType, Role, Span
from gradchain.hwgen.numbers import BIAS_BITS, affine_bits, largest, scale_gradient_bits
from gradchain.hwgen.plan.circuit import Circuit, like, signal
from gradchain.hwgen.plan.kernels.parameters import preload, update
from gradchain.hwgen.plan.kernels.regrouping import deepen, regroup
from gradchain.hwgen.plan.kernels.rounding import round_sums
from gradchain.hwgen.plan.kernels.stashing import stash, stashed_samples
from gradchain.hwgen.plan.kernels.stores import hold, place_for
from gradchain.hwgen.plan.kernels.streams import channel_bank, private, sum_type
from gradchain.hwgen.plan.netlist import Stream, length, signed_type
from gradchain.hwgen.plan.stages import Pace, Stage
from gradchain.hwgen.plan.trips import norm_instructions, norm_notes, norm_pause
from gradchain.hwgen.sizes import ceil_div, signed_bits

_SHARED_FIELDS = ("operation", "count", "report", "input_exponent", "sum_exponent")
# By role, for a normalisation that is fixed, one that only trains, and one that tracks its samples.
_FIXED = ("MEAN", "VARIANCE", "FIRST")
_REGISTERS = {
    "moments": (_FIXED, _FIXED, (*_FIXED, "SECOND", "THIRD")),
    "drift": ((), ("ROOT", "MEAN", "SPARE"), ("U", "V", "ROOT", "GAIN", "MEAN", "SLOPE", "SPARE")),
}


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
            name: signal(self._name(f"{part}_bank"), signed_type(BIAS_BITS), 1, channel_bank(name, channels))
            for name, part in zip(node.parameters, ("gamma", "beta"), strict=False)
        }

    def forward(self) -> Stream:
        node, circuit = self._node, self._circuit
        assert isinstance(node.layer, Norm)
        coefficients = self._coefficients("moments")
        totals = self._totals("totals") if node.tracks else {}
        banks = dict(zip(("gammas", "betas"), self._banks.values(), strict=False))
        fields = (*_SHARED_FIELDS, "training") + ("moment_shift",) * node.tracks
        fields += ("swap", "gamma_exponent", "beta_exponent") * bool(banks)
        self._add_scalars(
            "moments",
            totals | banks,
            {"coefficients": coefficients} | ({"notes": self._notes} if node.learns else {}),
            fields,
            node.moments,
            eps=node.layer.eps,
        )
        if not node.trained:
            for name, bank in self._banks.items():
                self._keep(name, preload(circuit, f"{bank.name}_load", node, bank.carries, bank.type, 1))
        results = self._affine("forward", {"pixels": self._pixels}, coefficients, totals, "output")
        assert results
        return results

    def backward(self) -> Stream | None:
        node, circuit, pace = self._node, self._circuit, self._pace
        inputs = {"pixels": self._own("errors", self._stage.error, backward=True)}
        totals = self._totals("error_totals") if node.totals_errors else {}
        if totals:
            inputs["stashed"] = stash(
                circuit, pace, self._name("stash"), node, self._pixels, self._stage.storage.stash
            )
        notes = self._stored_notes()
        coefficients = self._coefficients("drift") if node.needs_backward else None
        batch, gamma_bits = pace.request.batch_size, scale_gradient_bits(node, pace.request.precision)
        widths = [
            signed_bits(batch * most)
            for most in (largest(gamma_bits), largest(pace.request.bits) * node.input.pixels)
        ]
        sums = {
            port: like(self._banks[name], self._name(port), f"{name}.gradient", sum_type(max(widths)))
            for port, name in zip(("gamma_sums", "beta_sums"), node.trained, strict=False)
        }
        self._add_scalars(
            "drift",
            {"notes": notes} | totals,
            ({"coefficients": coefficients} if coefficients else {}) | sums,
            (*_SHARED_FIELDS, "error_exponent"),
            node.drift if node.tracks else None,
            gamma_bits=gamma_bits,
            sum_bits=widths,
        )
        for name, gradient, bits in zip(node.trained, sums.values(), widths, strict=False):
            self._keep(
                name, update(circuit, pace, f"{gradient.name}_update", node, name, gradient, bits, "local")
            )
        return self._affine("backward", inputs, coefficients, totals, "error")

    def _name(self, role: str) -> str:
        return f"{self._pace.identifiers[self._node.name]}_{role}_{self._index}"

    def _by_channel(self, role: str, lane_type: LaneType, passes: int) -> Stream:
        content = private(f"{self._node.name}.{role}", passes * self._count, 1, per_batch=False)
        return signal(self._name(role), lane_type, 1, content)

    def _totals(self, role: str) -> dict[str, Stream]:
        """By port."""
        return {"totals": self._by_channel(role, sum_type(self._total_bits[1]), 2)}

    def _stored_notes(self) -> Stream:
        notes, place = self._notes, self._stage.storage.notes
        samples = stashed_samples(self._pace, self._node, place) + 1
        place, name = place_for(samples * notes.beats * notes.bits, place), self._name("notes_store")
        return hold(
            self._circuit, name, notes, place, record=notes.beats, records=samples, cycles=self._pace.period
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

    def _coefficients(self, role: Role) -> Stream:
        terms = len(self._terms(backward=role == "drift"))
        return self._by_channel(f"{role}_coefficients", signed_type(self._bits.offset), terms)

    def _keep(self, parameter: str, bank: Stream) -> None:
        """The FIFO is the spare bank."""
        self._circuit.join(
            self._banks[parameter], deepen(self._circuit, f"{bank.name}_spare", bank, self._count)
        )

    def _add_scalars(
        self,
        role: Role,
        inputs: Mapping[str, Stream],
        outputs: Mapping[str, Stream],
        fields: tuple[str, ...],
        state: str | None,
        **sizes: Any,
    ) -> None:
        """The kernel that works out each channel's coefficients. `state` names what it keeps."""
        node = self._node
        registers = _REGISTERS[role][node.totals_errors + node.tracks]
        self._circuit.add(
            self._name(role),
            role,
            inputs,
            outputs,
            steps=self._pauses[role == "drift"],
            each_sample=True,
            endpoint=Endpoint(role=role, layer=node.name, fields=fields, reports=True),
            holds=state and channel_bank(state, self._channels).model_copy(update={"tensor": state}),
            channels=self._channels,
            pixels=node.input.pixels,
            tracks=node.tracks,
            totals_errors=node.totals_errors,
            registers=registers,
            copies="abc" if node.tracks else "ab" * bool(registers),  # the operands that read registers
            instructions=norm_instructions(node, backward=role == "drift"),
            bits=self._pace.request.bits,
            affine=self._bits,
            load=int(Operation.LOAD),
            export=int(Operation.EXPORT),
            **sizes,
        )

    def _affine(
        self,
        way: str,
        inputs: dict[str, Stream],
        coefficients: Stream | None,
        totals: dict[str, Stream],
        role: Role,
    ) -> Stream | None:
        name, node, source = self._name(way), self._node, inputs["pixels"]
        backward = role == "error"
        sums = like(source, name, f"{node.name}.{role}.sums", signed_type(self._bits.sums))
        self._circuit.add(
            name,
            "affine",
            inputs | ({"coefficients": coefficients} if coefficients else {}),
            ({"sums": sums} if coefficients else {}) | totals,
            steps=source.beats + self._pauses[backward],
            channels=self._channels,
            pixels=node.input.pixels,
            words=source.words,
            terms=self._terms(backward=backward) if coefficients else (),
            affine=self._bits,
            total_bits=self._total_bits,
        )
        if not coefficients:
            return None
        results = round_sums(
            self._circuit, self._pace.request, f"{name}_round", node, role, sums, self._bits.sums
        )
        return self._cushioned(f"{way}_ahead", results, backward=backward)

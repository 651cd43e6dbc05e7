"""Holds all that a prediction depends on: one bank of weights, fixed exponents and the inputs' scales."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
import safetensors.numpy
from numpy.typing import ArrayLike
from pydantic import TypeAdapter

from gradchain.host.data import Normalisation, Samples
from gradchain.host.data.inputs import Inputs
from gradchain.host.data.options import Bits, Resize
from gradchain.host.health.divergence import had_diverged
from gradchain.host.run import Run
from gradchain.host.scales.calibration import with_peaks
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.scales.policy import ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.column_scales import column_scale, foldable, is_flat
from gradchain.host.start.folding import composed, in_target_units, inverse, unfolded
from gradchain.host.start.weights import checked_weights, equalised
from gradchain.hwgen.design.checksums import check_unchanged
from gradchain.hwgen.graph import Network
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import Header, Integers, ParameterExponents, ParameterState
from gradchain.hwgen.reference.rounding import round_to_bank
from gradchain.hwgen.reference.step import bank_bits
from gradchain.hwgen.shifts import Shifts
from gradchain.hwgen.support.errors import InputError, log

TRAINED_FILE = "trained.safetensors"
_CALIBRATION_VALUES, _FEWEST_CALIBRATED = 2**20, 32


@dataclass(frozen=True)
class Preparation:
    """Says how the training data came, and what was done to it."""

    normalisation: Normalisation | None = None  # all that lies between an input and the device
    target_normalisation: Normalisation | None = None
    of_bytes: bool = False
    resize: Resize | None = None
    columns: tuple[str, ...] = ()
    label_column: str | None = None
    output_names: tuple[str, ...] | None = None
    folded: Normalisation | None = None  # the last part of `normalisation`, which the float weights hold
    pixel_bits: Bits = None
    folded_targets: Normalisation | None = None  # `target_normalisation`, if the float weights hold it

    @classmethod
    def of(cls, run: Run) -> "Preparation":
        recipe = run.checkpoint.record.recipe
        return cls(
            composed(recipe.normalisation, recipe.folded),
            recipe.target_normalisation or recipe.folded_targets,
            recipe.of_bytes,
            recipe.options.resize,
            recipe.columns,
            recipe.options.label_column,
            recipe.class_names or recipe.target_names,
            recipe.folded,
            recipe.pixel_bits,
            recipe.folded_targets,
        )

    def normalised_by(self, normalisation: Normalisation) -> "Preparation":
        """Suits it to inputs that the float weights want normalised in that way."""
        return replace(self, normalisation=composed(normalisation, self.folded))


@dataclass(frozen=True)
class Scales:
    exponents: Mapping[str, int]
    parameters: Mapping[str, ParameterExponents]


@dataclass(frozen=True)
class _Description:
    format: Literal[1, 2]  # the first has no `folded`
    scales: Scales
    preparation: Preparation


@dataclass(frozen=True)
class Trained:
    states: Mapping[str, ParameterState]
    scales: Scales
    preparation: Preparation

    @classmethod
    def of(cls, run: Run) -> "Trained":
        """Takes the weights and exponents that evaluated the run's test set."""
        run.check_sound()
        if not run.finished:
            log.warning("The run has not finished, so its checkpoint of step %s is used.", f"{run.steps:,}")
        record = run.checkpoint.record
        state = with_peaks(record.policy, record.calibrated)
        policy = ScalePolicy(run.network, run.precision, run.settings, state=state)
        try:
            header = policy.evaluation_header(0)
        except OutOfRange as cause:
            raise had_diverged(cause) from None
        return cls._rounded(run.network, run.precision, header, run.states, Preparation.of(run))

    @classmethod
    def calibrated(
        cls,
        network: Network,
        precision: Precision,
        weights: Mapping[str, ArrayLike],
        inputs: Inputs,
        preparation: Preparation,
    ) -> "Trained":
        """Each tensor's exponent fits its peak over some of the inputs, evenly spread."""
        count = min(max(_CALIBRATION_VALUES // network.largest_tensor, _FEWEST_CALIBRATED), len(inputs))
        images = inputs.take(np.arange(count) * len(inputs) // count)
        samples = Samples.unlabelled(images, preparation.normalisation)
        if not preparation.folded and is_flat(network) and (scale := column_scale(samples)):
            scale = foldable(network, scale)
            preparation = replace(
                preparation, normalisation=composed(preparation.normalisation, scale), folded=scale
            )
            samples = Samples.unlabelled(images, preparation.normalisation)
        start = in_target_units(
            network, checked_weights(network, weights), inverse(preparation.folded_targets)
        )
        start = equalised(network, unfolded(network, start, preparation.folded))
        try:
            policy = ScalePolicy(network, precision, Settings(), start, samples)
            header = policy.evaluation_header(0)
        except OutOfRange as cause:
            raise InputError(
                f"{inputs.name}: the samples reach {samples.peak():.3g}, and {cause}. "
                "Scale them as the model was trained."
            ) from None
        return cls._rounded(network, precision, header, policy.initial_state, preparation)

    @classmethod
    def _rounded(
        cls,
        network: Network,
        precision: Precision,
        header: Header,
        states: Mapping[str, ParameterState],
        preparation: Preparation,
    ) -> "Trained":
        shifts = Shifts(network, precision)
        kept = {name: states[name] for name in replace(network, forward_only=True).state_shapes}
        for name, bits in bank_bits(network, precision).items():
            kept[name] = _one_bank(
                round_to_bank(states[name].master, shifts.evaluation_bank(header, name), bits)
            )
        parameters = {name: ParameterExponents(*[at.newer] * 3) for name, at in header.parameters.items()}
        return cls(kept, Scales(header.exponents, parameters), preparation)

    def to_bytes(self) -> bytes:
        tensors = {
            name: np.array(state.newer, np.int16, order="C")
            if name in self.scales.parameters
            else np.stack(list(vars(state).values()))
            for name, state in self.states.items()
        }
        described = TypeAdapter(_Description).dump_json(_Description(2, self.scales, self.preparation))
        return safetensors.numpy.save(tensors, {"gradchain": described.decode()})

    @classmethod
    def read(cls, design: Path, manifest: Manifest) -> "Trained | None":
        """Returns None, unless the design was generated from a run."""
        if TRAINED_FILE not in manifest.files:
            return None
        path, remedy = design / TRAINED_FILE, "Generate the design again from the run."
        check_unchanged(design, manifest, TRAINED_FILE, remedy)
        try:
            with safetensors.safe_open(path, "np") as file:
                described = TypeAdapter(_Description).validate_json(file.metadata()["gradchain"])
                tensors = {
                    name: file.get_tensor(name).astype(np.int64) for name in manifest.network.state_shapes
                }
        except ValueError:
            raise InputError(f"{path} is not of format 1 or 2. {remedy}") from None
        states = {
            name: _one_bank(values) if name in described.scales.parameters else ParameterState(*values)
            for name, values in tensors.items()
        }
        return cls(states, described.scales, described.preparation)


def _one_bank(bank: Integers) -> ParameterState:
    return ParameterState(bank, np.zeros_like(bank), bank, bank)

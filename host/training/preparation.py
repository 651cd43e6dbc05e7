"""Prepares what a run starts from, and refuses what cannot be trained."""

import math
from collections.abc import Mapping
from dataclasses import replace

from gradchain.host.data import Dataset
from gradchain.host.saving.checkpoint import Recipe
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.scales.policy import SEED_SAMPLES, ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.column_scales import Start
from gradchain.host.start.folding import composed
from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.wording import printable


def check_trainable(network: Network) -> None:
    if network.forward_only:
        raise InputError(
            f"This design of {network.name} is forward-only, so it has no loss and no gradients. "
            "Use it with `predict`, or generate the model without --forward-only."
        )


def as_in_training(data: Dataset, recipe: Recipe | Start) -> Dataset:
    """Returns the data as the device gets it."""
    inputs = composed(recipe.normalisation, recipe.folded)
    targets = recipe.target_normalisation or recipe.folded_targets
    return replace(data, normalisation=inputs, target_normalisation=targets)


def new_recipe(network: Network, precision: Precision, data: Dataset, settings: Settings) -> Recipe:
    steps = settings.steps if data.count is None else settings.total_steps(data.count)
    if steps is None and settings.schedule == "cosine":
        raise InputError(
            f"The cosine schedule needs the run's length, and {data.name} is a stream too long to count. "
            "Give the number of steps."
        )
    return Recipe(
        network=network,
        precision=precision,
        settings=settings.described(),
        steps=steps,
        data=printable(data.name),
        options=data.options,
        fingerprint=data.fingerprint,
        normalisation=data.normalisation,
        class_names=data.class_names and tuple(map(printable, data.class_names)),
        notes=tuple(map(printable, data.notes)),
        target_normalisation=data.target_normalisation,
        target_names=data.target_names,
        of_bytes=data.survey.bits == 8,
        columns=data.columns,
        pixel_bits=data.pixel_bits,
    )


def seeded_policy(
    network: Network, precision: Precision, data: Dataset, settings: Settings, start: Mapping[str, Reals]
) -> ScalePolicy:
    first = data.first(SEED_SAMPLES, settings.seed)
    try:
        policy = ScalePolicy(network, precision, settings, start, first)
    except OutOfRange as cause:
        raise InputError(
            f"{data.name}: the first samples reach {first.peak():.3g}, and before any training {cause}. "
            "Scale the data, and the starting weights if they are yours, to about -1 to 1."
        ) from None
    # Beside a bias, the input's exponent can only go so low.
    if 0 < data.peak() < math.ldexp(1, policy.lowest_input_exponent):
        raise InputError(
            f"{data.name}: no sample exceeds {data.peak():.3g}, which rounds to nothing beside the first "
            "layer's bias. Scale the data to about -1 to 1."
        )
    return policy

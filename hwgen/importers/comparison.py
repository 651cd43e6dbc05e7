"""Checks an imported network against its source, so that a mistake here cannot go unnoticed."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from gradchain.hwgen import twin
from gradchain.hwgen.importers.model import Imported

_TOLERANCE = 1e-3  # of the largest output. Both sides are float32.


def twin_logits(
    imported: Imported, samples: NDArray[np.float32], hook: twin.Hook | None = None
) -> torch.Tensor:
    network = imported.network
    images = torch.tensor(samples).view(len(samples), *network.input_shape)
    with torch.no_grad():
        return twin.run(
            network, twin.tensors(network, imported.weights or {}, torch.float32), images, hook=hook
        )


def is_close(actual: torch.Tensor, expected: NDArray[Any], least: float = 0) -> bool:
    """The largest output counts as `least` if it is smaller."""
    if expected.size != actual.numel():
        return False
    margin = _TOLERANCE * np.abs(expected[np.isfinite(expected)]).max(initial=least)
    return np.allclose(actual.numpy().ravel(), expected.ravel(), rtol=0, atol=margin, equal_nan=True)


def agrees(logits: torch.Tensor, outputs: NDArray[Any]) -> bool:
    """A module may end in a softmax or its logarithm, in one of its modes or in both."""
    forms = (logits, logits.softmax(1), logits.log_softmax(1), logits.softmax(1).log())
    return any(is_close(form, outputs) for form in forms)


def random_samples(count: int, shape: tuple[int, ...]) -> NDArray[np.float32]:
    return np.random.default_rng(0).standard_normal((count, *shape), np.float32)

"""Scales each column of a table. One exponent serves them all, so small ones would round to nothing."""

from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gradchain.host.data import Dataset
from gradchain.host.data.samples import Normalisation, Samples
from gradchain.host.data.split import Traversal
from gradchain.host.settings import Settings
from gradchain.host.start import folding
from gradchain.host.start.target_scales import is_fresh, target_scale
from gradchain.host.start.weights import starting_weights
from gradchain.hwgen.graph import Network
from gradchain.hwgen.precision.pretrained import looks_trained
from gradchain.hwgen.protocol.batch import Reals

_MOST_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**22, 2**10, 2**16
# At each end of a column, one value in so many may be an outlier, and in a shorter one a single value.
_ROWS_FOR_AN_OUTLIER, _FEWEST_TO_TELL_OUTLIERS = 1000, 32
# A column within these bounds is about as large as a standardised one, and is left as it is.
_NARROWEST, _WIDEST, _FURTHEST_MEAN = 0.5, 12, 2
_NARROWEST_SHARE = 1 / 8  # of the widest such column
# A scaled column spans no more than this, however seldom it leaves its usual value.
_MOST_DEVIATIONS = 8
# A column that varies in under this share of the rows, as an image's corner does, has not shown its range.
_SELDOM = 0.05
# This counts deviations. A float32 bias that took up a mean further out would lose the column.
_FURTHEST_FOLDED_MEAN = 2**12
# A fresh last layer that shrank by more would start with outputs that round to little beside the targets.
_MOST_SHRINKAGE = 32


class Start(NamedTuple):
    """Says how a new run prepares its data, and holds the weights that go with that."""

    normalisation: Normalisation | None  # what the saved weights will want
    folded: Normalisation | None  # what the device gets on top of that, and the saved weights will hold
    weights: dict[str, Reals]  # for the device
    folded_targets: Normalisation | None = None  # what the device's targets get, and the saved weights undo
    target_normalisation: Normalisation | None = None  # the data's own


def new_start(
    network: Network, data: Dataset, given: Mapping[str, ArrayLike] | None, settings: Settings
) -> Start:
    """Fresh weights suit data of unit size as they are. Trained or frozen ones keep their function."""
    start = _with_scaled_columns(network, data, given, settings.seed)
    if not network.real_targets:
        return start
    fresh = is_fresh(network, given)
    scale = target_scale(network, data, settings.lr, fresh=fresh)
    kept = scale
    if scale and fresh:
        # A fresh model starts from the targets' mean, and keeps its own outputs' size where it can.
        kept = folding.by_column(np.zeros_like(scale.mean), np.clip(scale.deviation, 1, _MOST_SHRINKAGE))
    weights = folding.in_target_units(network, start.weights, folding.inverse(kept))
    return start._replace(
        weights=weights, folded_targets=scale, target_normalisation=data.target_normalisation
    )


def _with_scaled_columns(
    network: Network, data: Dataset, given: Mapping[str, ArrayLike] | None, seed: int
) -> Start:
    weights = starting_weights(network, given, seed)
    chosen = data.options.standardise or data.options.mean is not None
    if chosen or not is_flat(network) or not (scale := column_scale(_sample(network, data))):
        return Start(data.normalisation, None, weights)
    layers = list(folding.first_layers(network))
    # Fixed statistics are saved as they came in, like frozen weights.
    frozen = any(
        (node.parameters and not node.trains_weight) or (node.buffers and not node.tracks) for node in layers
    )
    if frozen or looks_trained(network, given):
        kept = foldable(network, scale)
        return Start(data.normalisation, kept, folding.unfolded(network, weights, kept))
    near = (np.abs(scale.mean) <= _FURTHEST_FOLDED_MEAN * np.array(scale.deviation)).all()
    if near and foldable(network, scale) == scale:
        return Start(data.normalisation, scale, weights)
    return Start(folding.composed(data.normalisation, scale), None, weights)


def is_flat(network: Network) -> bool:
    return network.input_shape[1:] == (1, 1)


def foldable(network: Network, scale: Normalisation) -> Normalisation | None:
    """Returns as much of the scale as the first layers can take up."""
    layers = list(folding.first_layers(network))
    if all(map(folding.takes_mean, layers)):
        return scale
    if not all(map(folding.takes_deviation, layers)):
        return None
    return folding.by_column(np.zeros_like(scale.mean), np.maximum(scale.deviation, np.abs(scale.mean)))


def column_scale(samples: Samples) -> Normalisation | None:
    """Standardises the columns that are far from unit size, with no regard for outliers. None if none is."""
    ordered = np.sort(samples.real().reshape(len(samples), -1).astype(np.float64), axis=0)
    count, columns = len(ordered), np.arange(ordered.shape[1])
    varied = (ordered != ordered[count // 2]).sum(axis=0)
    outliers = varied // _ROWS_FOR_AN_OUTLIER + (varied >= _FEWEST_TO_TELL_OUTLIERS)
    low, high = ordered[outliers, columns], ordered[count - 1 - outliers, columns]
    # From the lowest value, so that a large offset does not swamp the squares.
    usual, span = ordered.clip(low, high) - low, high - low
    mean, deviation = low + usual.mean(axis=0), np.maximum(usual.std(axis=0), span / _MOST_DEVIATIONS)
    seldom = varied < _SELDOM * count
    deviation = np.where(seldom, np.maximum(deviation, 1), deviation)
    deviation = np.where(span, deviation, np.maximum(np.abs(mean), 1))
    large = (span > _WIDEST) | (np.abs(mean) > _FURTHEST_MEAN)
    narrowest = max(_NARROWEST, _NARROWEST_SHARE * span.max(where=~large, initial=0))
    off = large | ((span < narrowest) & ~seldom)
    return folding.by_column(np.where(off, mean, 0), np.where(off, deviation, 1)) if off.any() else None


def _sample(network: Network, data: Dataset) -> Samples:
    """Draws rows of the training set, as the network would see them."""
    count = min(max(_MOST_VALUES // network.input_shape[0], _FEWEST_ROWS), _MOST_ROWS)
    with closing(data.train.batches(Traversal(count, shuffle=True))) as batches:
        return replace(next(batches), normalisation=data.normalisation)

"""Tells trained weights from freshly initialised ones.

An initialiser gives a tensor one constant, or independent draws from one of a few distributions. Each test
below looks for a departure from that, and measures it as surprise: minus the logarithm of a bound on the
probability that fresh weights would depart as far.
"""

import math
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.hwgen.graph import Network, Node

Reals = NDArray[np.float64]
# The share of draws whose magnitude is under each of some values.
Distribution = Callable[[Reals], Reals]

# A probability of about 1e-8 for one test, and the bounds are generous.
_SURPRISE = 18.0
# How far a value may be from its draw, as after a cast to bfloat16.
_ROUNDING = 2.0**-8
# A corner this large shows as much as a whole matrix does, and takes milliseconds.
_ROWS, _COLUMNS = 256, 1024
# A pass in training mode leaves a running variance at least 0.9 of what it was. A few only try a model out.
_LEAST_FRESH_VARIANCE = 0.9**8


def looks_trained(network: Network, weights: Mapping[str, ArrayLike] | None) -> bool:
    """Says whether any layer has been trained. Weights from an unusual initialiser count as trained.

    A few thousand normal draws that training has hardly moved, with no biases beside them, pass as fresh.
    """
    if weights is None:
        return False
    return any(
        (_layer_trained if node.weighted else _norm_trained)(node, weights)
        for node in network.nodes
        if node.weighted or node.buffers
    )


def _norm_trained(node: Node, weights: Mapping[str, ArrayLike]) -> bool:
    if np.min(weights[node.buffers[1]]) < _LEAST_FRESH_VARIANCE:
        return True
    if not node.bias:
        return False
    gamma, beta = (np.asarray(weights[name], np.float64) for name in (node.weight, node.bias))
    # Some recipes draw the gammas from around 1.
    return not _constant(beta) or not (_constant(gamma) or _drawn((gamma - 1)[None]))


def _layer_trained(node: Node, weights: Mapping[str, ArrayLike]) -> bool:
    matrix = np.reshape(weights[node.weight], (node.output.channels, -1))
    if node.bias and not _constant(bias := np.asarray(weights[node.bias], np.float64)):
        bound = matrix.shape[1] ** -0.5  # of PyTorch's own draws
        if _misfit(np.sort(abs(bias)), _uniform(bound)) > _SURPRISE:
            return True
    corner = matrix[:_ROWS, :_COLUMNS].astype(np.float64)
    return not (_constant(corner) or _drawn(corner))


def _constant(values: Reals) -> bool:
    return bool(values.min() == values.max())


def _drawn(matrix: Reals) -> bool:
    """Says whether it could be independent draws of any scale from a uniform or (truncated) normal law."""
    sizes = np.sort(abs(matrix), axis=None)
    deviation, largest = math.sqrt(np.mean(sizes**2)), sizes[-1]
    laws = (_uniform(largest), _normal(deviation), *(_normal(largest / cut, cut) for cut in (2, 3)))
    surprises = (
        min(_misfit(sizes, law) for law in laws),
        _imbalance(matrix),
        _imbalance(matrix[:, 1:] * matrix[:, :-1]),  # training makes neighbouring taps alike
        _low_rank(matrix / deviation),
    )
    return max(surprises) <= _SURPRISE


def _uniform(bound: float) -> Distribution:
    return lambda sizes: np.minimum(sizes / bound, 1)


def _normal(deviation: float, cut: float = math.inf) -> Distribution:
    """Leaves out the draws beyond `cut` deviations."""
    erf = np.vectorize(math.erf)
    return lambda sizes: erf(np.minimum(sizes / deviation, cut) / 2**0.5) / math.erf(cut / 2**0.5)


def _misfit(sizes: Reals, law: Distribution) -> float:
    """Returns Berk and Jones's statistic of sorted magnitudes, which sees a few strays in a tail too."""
    count = len(sizes)
    ends = np.geomspace(1, count, 24).astype(int) - 1
    ranks = np.concatenate([ends, count - 1 - ends, np.linspace(0, count - 1, 16).astype(int)])
    too_many = _excess((ranks + 1) / count, law(sizes[ranks] * (1 + _ROUNDING)))
    too_few = _excess(1 - ranks / count, 1 - law(sizes[ranks] * (1 - _ROUNDING)))
    # A generator of single precision gives an exact zero now and then.
    return count * float(max(too_many[sizes[ranks] > 0].max(initial=0), too_few.max()))


def _excess(seen: Reals, expected: Reals) -> Reals:
    """Returns Chernoff's exponent for each draw, where a share is larger than expected."""
    seen, expected = (np.clip(share, 1e-15, 1 - 1e-15) for share in (seen, expected))
    exponent = seen * np.log(seen / expected) + (1 - seen) * np.log((1 - seen) / (1 - expected))
    return np.where(seen > expected, exponent, 0)


def _imbalance(terms: Reals) -> float:
    """Returns Hoeffding's bound for a sum whose terms have independent signs."""
    return float(terms.sum() ** 2 / (2 * np.sum(terms**2))) if terms.any() else 0.0


def _low_rank(matrix: Reals) -> float:
    """Returns Tracy and Widom's tail, for how far the largest singular value passes that of unit noise."""
    gram = matrix @ matrix.T if len(matrix) < matrix.shape[1] else matrix.T @ matrix
    roots = np.sqrt(matrix.shape)
    beyond = (math.sqrt(np.linalg.eigvalsh(gram)[-1]) - roots.sum()) / (np.sum(1 / roots) ** (1 / 3) / 2)
    return float(2 / 3 * max(beyond, 0) ** 1.5)

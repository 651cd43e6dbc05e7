"""Recognises a pointwise function that a model spells out, such as `x * sigmoid(x)` or GELU through `erf`.

Each step of a formula carries its *curves*: what it gives on a grid of inputs, as a function of each earlier
step that alone decides it. A step whose curve is that of a known function becomes that layer, so the order
of the operations does not matter. Any other is refused, which counts only if the output still depends on it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from gradchain.hwgen.importers import operations
from gradchain.hwgen.importers.values import Step, Unsupported, Value
from gradchain.hwgen.layers.pointwise import Pointwise
from gradchain.hwgen.layers.pointwise.functions import FUNCTIONS
from gradchain.hwgen.protocol.batch import Reals

_SIZES = np.concatenate([np.linspace(0.01, 8, 200), 2.0 ** np.arange(4, 40)])
_GRID = np.concatenate([-_SIZES, _SIZES])
# Models write their constants to five digits or so. The two forms of GELU differ by twenty times this.
_TOLERANCE = 2e-5

# These operations make no layer by themselves.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "max": np.maximum,
    "min": np.minimum,
    "greater": np.greater,
    "where": np.where,
    "neg": np.negative,
    "exp": np.exp,
    "erf": np.vectorize(math.erf),
    "softplus": lambda x: np.logaddexp(0, x),
}


def pointwise(name: str, x: Value, function: str, alpha: float = 1.0) -> Value:
    layer = Pointwise(name, function, float(alpha))
    return follow(
        name, lambda at: FUNCTIONS[function].values(at, alpha), [x], lambda: operations.like(x, layer)
    )


def clip(name: str, x: Value, low: float | None, high: float | None) -> Value:
    return follow(name, lambda at: at.clip(low, high), [x], lambda: operations.clip(name, x, low, high))


def arithmetic(name: str, operation: str, *operands: object) -> Value:
    """`operation` is a key of ARITHMETIC."""
    if operation == "mul":
        factors = [each for each in operands if not (isinstance(each, int | float) and each == 1)]
        if len(factors) == 1 and isinstance(factors[0], Value):
            return factors[0]
    return follow(name, ARITHMETIC[operation], operands, operations.unknown(operation))


def follow(
    name: str, function: Callable[..., Any], operands: Sequence[Any], alone: Callable[[], Value] | Unsupported
) -> Value:
    """Applies an operation to values and numbers. `alone` translates or refuses it outside a formula."""
    values, curves = [each for each in operands if isinstance(each, Value)], _curves(function, operands)
    try:
        if isinstance(alone, Unsupported):
            raise alone
        result = alone()
    except Unsupported as refusal:
        if not curves:
            raise
        result = Value.refused(name, str(refusal), values, values[0].shape)
    if any(result.step is value.step for value in values):
        return result
    if any(value.step.problem for value in (result, *values)):
        for source, curve in curves.items():
            if known := _recognised(curve):
                layer = Pointwise(_renamed(name, known), known)
                result = operations.like(replace(values[0], step=source), layer)
                break
    elif not isinstance(result.step.layer, Pointwise):
        return result
    return replace(result, step=replace(result.step, curves=curves))


def _curves(function: Callable[..., Any], operands: Sequence[Any]) -> dict[Step, Reals]:
    """Returns the result's curves, with the earliest step's first."""
    values = [each for each in operands if not isinstance(each, int | float)]
    if not all(isinstance(x, Value) and not (x.softmax or any(x.padding)) for x in values):
        return {}
    if len({x.shape for x in values}) != 1:
        return {}
    known = {x.step: {**x.step.curves, x.step: _GRID} for x in values}
    with np.errstate(all="ignore"):
        return {
            source: function(*(known[x.step][source] if isinstance(x, Value) else x for x in operands))
            for source in known[values[0].step]
            if all(source in curves for curves in known.values())
        }


def _recognised(curve: Reals) -> str | None:
    return next(
        (name for name in FUNCTIONS if np.allclose(curve, _curve(name), _TOLERANCE, _TOLERANCE)), None
    )


@cache
def _curve(function: str) -> Reals:
    return FUNCTIONS[function].values(_GRID, 1.0)


def _renamed(name: str, function: str) -> str:
    """A formula that no module names takes its function's name, in place of its last operation's."""
    path, dot, last = name.rpartition(".")
    return path + dot + function if last.lower() in ARITHMETIC else name

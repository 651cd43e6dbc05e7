"""Treats a function of real numbers as a source of samples."""

import inspect
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from gradchain.hwgen.support.errors import InputError

Table = NDArray[np.float64]  # a row for each sample


class SampledFunction:
    """It takes an array for each input if it has that many parameters, and otherwise one table."""

    def __init__(self, function: Callable[..., ArrayLike], domain: ArrayLike) -> None:
        if not callable(function):
            raise InputError(f"Cannot call this {type(function).__name__}. Give a function.")
        self._function, self._bounds = function, _bounds(domain)
        self._width = len(self._bounds)
        self._by_column = self._width > 1 and _parameters(function) in (self._width, None)
        self.name: str = getattr(function, "__name__", "function").strip("<>") or "function"
        self.result_shape: tuple[int, ...] = ()  # for one sample
        self._elementwise = False

    def draw(self, random: np.random.RandomState, count: int) -> tuple[Table, Table]:
        """Returns inputs, uniform over the domain, and the function's values there."""
        low, high = self._bounds.T
        inputs = random.uniform(low, high, (count, self._width))
        given = inputs.copy()  # the function may write to it
        try:
            result = self._function(*given.T) if self._by_column else self._function(given)
        except (TypeError, ValueError, IndexError) as error:
            form = f"{self._width} arrays of {count:,}" if self._by_column else f"an array of {given.shape}"
            raise InputError(
                f"{self.name} fails on {form} ({type(error).__name__}: {error}). It must take many samples "
                "at once: write it with NumPy, or wrap it in numpy.vectorize."
            ) from error
        values = self._checked(result, count)
        if not (finite := np.isfinite(values).all(axis=1)).all():
            raise InputError(
                f"{self.name} gives NaN or infinity at {inputs[finite.argmin()].tolist()}. Narrow the domain."
            )
        return inputs, values

    def rows(self, arguments: Sequence[ArrayLike]) -> tuple[Table, tuple[int, ...]]:
        """Returns a call's arguments, in either form, as a table, and the shape that its samples had."""
        arrays = [np.asarray(argument, np.float64) for argument in arguments]
        if len(arrays) == self._width > 1:
            arrays = [np.stack(np.broadcast_arrays(*arrays), axis=-1)]
        elif len(arrays) == self._width == 1 and (self._elementwise or arrays[0].shape[1:] != (1,)):
            arrays = [arrays[0][..., None]]
        if len(arrays) != 1 or arrays[0].shape[-1:] != (self._width,):
            raise InputError(
                f"{self.name} has {self._width} inputs. Give an array for each, or a table of them all."
            )
        return arrays[0].reshape(-1, self._width), arrays[0].shape[:-1]

    def _checked(self, result: object, count: int) -> Table:
        try:
            if isinstance(result, tuple | list) and len(result) != count:  # an array for each output
                result = np.column_stack(np.broadcast_arrays(*result))
            values = np.asarray(result)
        except ValueError:
            values = np.empty(0)
        if values.dtype.kind not in "buif" or values.shape[:1] != (count,) or not values.size:
            raise InputError(
                f"{self.name} gives {values.dtype} of shape {values.shape} for {count:,} samples. "
                "Return a real number, or a row of them, for each."
            )
        # One column in and one out is a function of each element, which keeps its argument's shape.
        self._elementwise = self._width == 1 and values.shape[1:] == (1,)
        self.result_shape = () if self._elementwise else values.shape[1:]
        return values.astype(np.float64).reshape(count, -1)


def _bounds(domain: ArrayLike) -> Table:
    try:
        bounds = np.atleast_2d(np.asarray(domain, np.float64))
    except (TypeError, ValueError):
        bounds = np.empty(0)
    if bounds.shape[1:] != (2,) or not (np.isfinite(bounds).all() and (bounds[:, 0] <= bounds[:, 1]).all()):
        raise InputError(
            f"The domain is {domain!r}. Give each input's lowest and highest value, as [(0, 1), (-5, 5)]."
        )
    return bounds


def _parameters(function: Callable[..., ArrayLike]) -> int | None:
    """Counts the arguments that it must be given, or returns None if it takes any number."""
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        found = inspect.signature(getattr(function, "pyfunc", function)).parameters.values()
    except ValueError:
        return None
    if any(each.kind is each.VAR_POSITIONAL for each in found):
        return None
    return sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in found)

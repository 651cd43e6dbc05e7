"""Holds the few places where NumPy and PyTorch differ. The rest of the reference uses what they share.

Between layers, tensors are whole numbers held in floats, which matrix products take as they are. Each step
works in a type whose mantissa holds its largest possible result, so nothing is ever rounded, in any order
of additions and with or without fused multiply-add.
"""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = Any  # NumPy's or PyTorch's
Type = Any

# How many values to take through several steps at once: on a CPU, what stays in its cache.
_CACHED_VALUES = 2**18
_ACCELERATED_VALUES = 2**24
_LINE_BYTES, _ALIGNED_VALUES = 64, 2**14


def library(values: Array) -> Any:
    return np if isinstance(values, np.ndarray) else sys.modules["torch"]


def moved(values: NDArray[Any], accelerator: str | None) -> Array:
    """Moves them to the PyTorch device of that name, if there is one."""
    if accelerator is None:
        return values
    import torch

    return torch.tensor(np.ascontiguousarray(values), device=accelerator)


def beside(like: Array, values: ArrayLike, kind: Type = None) -> Array:
    """Puts the host's values where `like` is, and by default in its type."""
    return library(like).asarray(values, dtype=like.dtype if kind is None else kind, device=like.device)


def on_host(values: Array) -> NDArray[Any]:
    return values if isinstance(values, np.ndarray) else values.cpu().numpy()


def exact_type(like: Array, bound: int) -> Type:
    """Returns the fastest float that holds every whole number up to `bound`.

    PyTorch always gets doubles: its settings and a GPU's drivers can turn single precision into TF32.
    """
    return np.float32 if bound <= 2**24 and isinstance(like, np.ndarray) else library(like).float64


def exact_limit(values: Array) -> int:
    """Their type holds every whole number up to this."""
    return 2**24 if values.itemsize == 4 else 2**53


def cast(values: Array, kind: Type) -> Array:
    """Contiguous, and a copy only if need be."""
    if isinstance(values, np.ndarray):
        if values.dtype == kind and values.flags.c_contiguous:
            return values
        copy = empty(values, values.shape, kind)
        copy[...] = values
        return copy
    return values.to(kind).contiguous()


def widened(values: Array, bound: int) -> Array:
    """Returns them in a type that holds results up to `bound`."""
    return values if bound <= exact_limit(values) else cast(values, library(values).float64)


def integers(values: Array) -> Array:
    return cast(values, library(values).int64)


def empty(like: Array, shape: Sequence[int], kind: Type = None) -> Array:
    kind, size = like.dtype if kind is None else kind, math.prod(shape)
    if size < _ALIGNED_VALUES or not isinstance(like, np.ndarray):
        return library(like).empty(tuple(shape), dtype=kind, device=like.device)
    # NumPy's arrays start anywhere in a cache line, which costs its vector loops a fifth of their speed.
    memory = np.empty(size * np.dtype(kind).itemsize + _LINE_BYTES, np.uint8)
    return np.ndarray(shape, kind, memory, -memory.ctypes.data % _LINE_BYTES)


def full(like: Array, shape: Sequence[int], fill: float) -> Array:
    values = empty(like, shape)
    values[...] = fill
    return values


def strided(values: Array, shape: Sequence[int], steps: Sequence[int]) -> Array:
    """Returns a view of contiguous values, with each axis's step counted in values."""
    if isinstance(values, np.ndarray):
        return np.ndarray(shape, values.dtype, values, strides=[step * values.itemsize for step in steps])
    return values.as_strided(shape, steps)


def permuted(values: Array, *axes: int) -> Array:
    return values.transpose(axes) if isinstance(values, np.ndarray) else values.permute(axes)


def groups(like: Array, span: range, each: int, at_least: int = 0) -> Iterator[slice]:
    """Cuts items of `each` values into even groups of about what the cache holds, or `at_least` values."""
    values = max(_CACHED_VALUES if isinstance(like, np.ndarray) else _ACCELERATED_VALUES, at_least)
    count = min(max(round(len(span) * each / values), 1), len(span))
    for group in range(count):
        yield slice(*(span.start + len(span) * edge // count for edge in (group, group + 1)))

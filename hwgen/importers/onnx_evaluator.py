"""Runs one node in ONNX's own evaluator. The classes here take the places of its operators of those names.

They are written from ONNX's specification and share no code with the import that they check.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun

Array = NDArray[Any]


def evaluate(
    node: onnx.NodeProto, feeds: Mapping[str, Array], opset: int, replaced: Sequence[type[OpRun]] = ()
) -> Array:
    """Returns its first output."""
    graph = helper.make_graph([node], "", [], [helper.make_empty_tensor_value_info(node.output[0])])
    evaluator = ReferenceEvaluator(graph, opsets={node.domain: opset}, new_ops=list(replaced))
    (result,) = evaluator.run(None, dict(feeds))
    return np.asarray(result)


# These two run as in evaluation, whatever mode the file was exported in.
class Dropout(OpRun):
    def _run(self, x: Array, *_: Any, **__: Any) -> tuple[Array, ...]:
        return (x,) * len(self.output)


class BatchNormalization(OpRun):
    def _run(self, x: Array, *vectors: Array, **attributes: Any) -> tuple[Array, ...]:
        scale, bias, mean, variance = (vector.reshape(-1, *[1] * (x.ndim - 2)) for vector in vectors)
        return ((x - mean) / np.sqrt(variance + attributes["epsilon"]) * scale + bias,) * len(self.output)


class _Training:
    """Has the same two in training mode. The evaluator finds an operator by the name of its class."""

    class Dropout(OpRun):
        def _run(self, x: Array, *inputs: Array | None, **attributes: Any) -> tuple[Array, ...]:
            given = (*inputs[:1], attributes.get("ratio"), 0.5)
            ratio = next(ratio for ratio in given if ratio is not None)
            kept = np.random.default_rng(0).random(x.shape) >= ratio
            return (x * kept / (1 - ratio),) * len(self.output)

    class BatchNormalization(BatchNormalization):
        def _run(self, x: Array, *vectors: Array, **attributes: Any) -> tuple[Array, ...]:
            axes = (0, *range(2, x.ndim))
            return super()._run(x, *vectors[:2], x.mean(axes), x.var(axes), **attributes)


# These two keep the first axis, whatever batch the file was exported for.
class Reshape(OpRun):
    def _run(self, x: Array, shape: Array, **_: Any) -> tuple[Array]:
        return (x.reshape(len(x), *(size or x.shape[axis] for axis, size in enumerate(shape[1:], 1))),)


class Squeeze(OpRun):
    def _run(self, x: Array, *inputs: Array | None, **attributes: Any) -> tuple[Array]:
        axes = inputs[0] if inputs else attributes.get("axes")
        return (x[0].squeeze()[None] if axes is None else x.squeeze(tuple(axes)),)


# The evaluator's pools take minutes on a real network, since they loop in Python over every value. They also
# misplace some windows under `ceil_mode` or uneven padding.
class MaxPool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> tuple[Array, ...]:
        return (_windows(x, attributes, -np.inf, -np.inf).max(axis=(-2, -1)),) * len(self.output)


class AveragePool(OpRun):
    def _run(self, x: Array, **attributes: Any) -> tuple[Array]:
        counted = _windows(np.ones_like(x[:, :1]), attributes, bool(attributes["count_include_pad"]), 0)
        return (_windows(x, attributes, 0, 0).sum(axis=(-2, -1)) / counted.sum(axis=(-2, -1)),)


def _windows(x: Array, attributes: Mapping[str, Any], padding: float, beyond: float) -> Array:
    """Lays a pool's along two new axes. With `ceil_mode`, the last may reach `beyond` the padding."""
    size, kernel = np.array(x.shape[2:]), np.array(attributes["kernel_shape"])
    stride, mode = np.array(attributes["strides"] or (1, 1)), attributes["auto_pad"]
    before, after = np.reshape(attributes["pads"] or (0, 0, 0, 0), (2, 2))
    if mode in ("SAME_UPPER", "SAME_LOWER"):
        total = np.maximum((size - 1) // stride * stride + kernel - size, 0)
        after = total // 2 if mode == "SAME_LOWER" else total - total // 2
        before = total - after
    last = size + before + after - kernel  # where a window can start
    if attributes["ceil_mode"]:
        last = np.minimum(last + stride - 1, before + size - 1)
    x = np.pad(x, [(0, 0), (0, 0), *zip(before, after, strict=True)], constant_values=padding)
    x = np.pad(x, [(0, 0), (0, 0), *((0, cells) for cells in kernel)], constant_values=beyond)
    rows, columns = (slice(0, end + 1, step) for end, step in zip(last, stride, strict=True))
    return sliding_window_view(x, tuple(kernel), (2, 3))[:, :, rows, columns]


FOR_ONE_SAMPLE = (Dropout, BatchNormalization, Reshape, Squeeze, MaxPool, AveragePool)
IN_TRAINING = {"Dropout": _Training.Dropout, "BatchNormalization": _Training.BatchNormalization}

"""Checks each imported layer against ONNX's own evaluator, on one random sample.

Layer by layer, because a mistake early in a deep network may hardly show in its outputs.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx
import torch

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph import Conv, Node
from gradchain.hwgen.importers import comparison
from gradchain.hwgen.importers.assembly import layer_names
from gradchain.hwgen.importers.model import Imported
from gradchain.hwgen.importers.onnx_evaluator import FOR_ONE_SAMPLE, Array, evaluate
from gradchain.hwgen.importers.onnx_nodes import Constant
from gradchain.hwgen.importers.onnx_reader import Reader
from gradchain.hwgen.importers.values import Value

# Each layer's output goes on with this peak, so that none fades or overflows, and a ReLU6 has some to cap.
_PEAK = 16
_LEAST_PEAK = _PEAK / 100  # a layer's only output may cancel to less than its rounding errors
# The evaluator copies a convolution's input once for each tap, at some 20 bytes a value.
_MOST_UNFOLDED = 2**26


class _Unchecked(Exception):
    """Says why."""


def compare(path: Path, reader: Reader, output: str, imported: Imported) -> str | None:
    """Refuses an import that differs from its file. Returns the reason if it cannot tell."""
    for node in imported.network.nodes:
        unfolded = node.input.channels * node.window.taps * node.output.pixels
        if isinstance(node.layer, Conv) and unfolded > _MOST_UNFOLDED:
            return f"{node.name} is too large for ONNX's evaluator"
    sample = comparison.random_samples(1, reader.sample.shape)
    try:
        expected = _layer_outputs(reader, output, sample)
    except _Unchecked as reason:
        return str(reason)

    def check(node: Node, _: Sequence[torch.Tensor], actual: torch.Tensor) -> torch.Tensor | None:
        if (theirs := expected.pop(node.name, None)) is None:  # a fork
            return None
        if not comparison.is_close(actual, theirs, _LEAST_PEAK):
            raise InputError(
                f"{node.layer.title}: {path} does not compute what the layer imported from it does. "
                "Give the PyTorch module itself, and please report this."
            )
        return torch.tensor(_levelled(theirs)).view(actual.shape)

    comparison.twin_logits(imported, sample, check)
    return None


def _layer_outputs(reader: Reader, output: str, sample: Array) -> dict[str, Array]:
    """What the file computes, by the name of the layer that it became."""
    last = reader.known[output]
    assert isinstance(last, Value)
    names, outputs = layer_names(last.step), dict[str, Array]()
    activations = {reader.input_name: sample}
    for node, value in _needed(reader, output):
        feeds = {
            name: _single(known.values)
            if isinstance(known := reader.known[name], Constant)
            else activations[name]
            for name in filter(None, node.input)
        }
        try:
            with np.errstate(all="ignore"):
                result = evaluate(node, feeds, reader.opset, FOR_ONE_SAMPLE)
        except Exception as error:  # it lacks many older operators, and says so in many ways
            raise _Unchecked(f"ONNX's evaluator fails on {node.op_type} ({type(error).__name__})") from error
        if (layer := names.get(value.step)) and layer not in outputs:
            if not np.isfinite(result).all():
                raise _Unchecked(f"{layer} overflows")
            outputs[layer], result = result, _levelled(result)
        activations[node.output[0]] = result
    return outputs


def _needed(reader: Reader, output: str) -> list[tuple[onnx.NodeProto, Value]]:
    """The nodes on the way from the input to the output, but for a last softmax, which is no layer."""
    wanted, nodes = {output}, []
    for node in reversed(reader.model.graph.node):
        if node.output[0] in wanted and isinstance(value := reader.known[node.output[0]], Value):
            wanted.update(filter(None, node.input))
            if not value.softmax:
                nodes.append((node, value))
    return nodes[::-1]


def _single(values: Array) -> Array:
    """The import keeps floats of any width as singles."""
    return values if values.dtype.kind in "iub" else values.astype(np.float32, copy=False)


def _levelled(values: Array) -> Array:
    return np.asarray(values / (np.abs(values).max() or 1) * _PEAK, np.float32)

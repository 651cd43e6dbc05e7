"""Checks each layer imported from a file against ONNX's own evaluator, in both modes."""

from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from gradchain.hwgen.graph import Network
from gradchain.hwgen.importers import comparison
from gradchain.hwgen.importers.assembly import layer_names
from gradchain.hwgen.importers.comparison import Result
from gradchain.hwgen.importers.onnx_evaluator import FOR_ONE_SAMPLE, IN_TRAINING, Array, evaluate
from gradchain.hwgen.importers.onnx_nodes import Constant, fillers
from gradchain.hwgen.importers.onnx_reader import Reader
from gradchain.hwgen.importers.values import Step, Value
from gradchain.hwgen.support.errors import InputError

# The evaluator copies a convolution's input once for each tap, at some 20 bytes a value.
_MOST_UNFOLDED = 2**26
_WEIGHTED = ("Conv", "Gemm", "MatMul", "BatchNormalization", "Add", "Sum")
_VARIANCE = 4  # its place among a normalisation's inputs


class _Unchecked(Exception):
    """Says why."""


def compare(path: Path, reader: Reader, output: str, network: Network) -> str | None:
    """Refuses an import that differs from its file. Returns the reason if it cannot tell."""
    for node in network.nodes:
        unfolded = node.input.channels * node.window.taps * node.output.pixels
        if node.weighted and not node.dense and unfolded > _MOST_UNFOLDED:
            return f"{node.name} is too large for ONNX's evaluator"
    probe, sample = _with_made_up_weights(reader), comparison.made_up_inputs((1, *reader.sample.shape))
    last = probe.known[output]
    assert isinstance(last, Value)
    names = layer_names(last.step)
    try:
        results = _layer_results(probe, output, names, sample)
    except _Unchecked as reason:
        return str(reason)
    for training in (False,) if network.forward_only else (True, False):
        try:
            comparison.check_layers(network, names, sample, results[training], training=training)
        except comparison.Mismatch as place:
            raise InputError(
                f"{place}: in {'training' if training else 'eval'} mode, {path} does not compute what was "
                "imported from it. Give the PyTorch module itself, and please report this."
            ) from None
    return None


def _with_made_up_weights(reader: Reader) -> Reader:
    """Each node gets its own, because exporters store equal vectors once, whatever they are for."""
    seeds = count(1)

    def substitute(node: onnx.NodeProto, operands: list[Any]) -> list[Any]:
        if node.op_type not in _WEIGHTED:
            return operands
        kept = fillers(node.op_type, operands)
        for place, operand in enumerate(operands):
            # An added scalar is no weight, but part of a formula or the 0 that Python's `sum` starts from.
            if isinstance(operand, Constant) and operand.values.ndim and place not in kept:
                variance = (node.op_type, place) == ("BatchNormalization", _VARIANCE)
                values = comparison.made_up_weights(operand.values.shape, next(seeds), variance=variance)
                operands[place] = operand._replace(values=values)
        return operands

    return reader.again(substitute)


def _layer_results(
    reader: Reader, output: str, names: dict[Step, str], sample: Array
) -> dict[bool, dict[str, Result]]:
    """Returns what the file computes, by whether it is training, and the name of the layer that it became."""
    results: dict[bool, dict[str, Result]] = {True: {}, False: {}}
    activations = {training: {reader.input_name: sample} for training in results}
    for seed, (node, value) in enumerate(_needed(reader, output), 1):
        name, operands = node.output[0], reader.operands[node.output[0]]
        before: list[Array] = []
        for training, known in activations.items():
            inputs = [
                _single(operand.values) if isinstance(operand, Constant) else known[tensor]
                for tensor, operand in zip(node.input, operands, strict=True)
                if tensor
            ]
            trains = training and reader.trains(node) and node.op_type in IN_TRAINING
            # Most nodes read the same in both modes, and so need to run only once.
            if not before or not all(map(_is_same, inputs, before)):
                result = _evaluate(node, inputs, reader.opset, trains=trains)
            before = [] if trains else inputs
            known[name] = result
            if (layer := names.get(value.step)) and layer not in results[training]:
                results[training][layer] = Result(value.step, result, seed)
                known[name] = results[training][layer].stand_in()
    return results


def _is_same(first: Array, second: Array) -> bool:
    return first is second or np.array_equal(first, second)


def _evaluate(node: onnx.NodeProto, inputs: list[Array], opset: int, *, trains: bool) -> Array:
    # A tensor that the node reads twice may now have other values in each place.
    alone = onnx.NodeProto()
    alone.CopyFrom(node)
    alone.input[:] = [tensor and f"{tensor}:{place}" for place, tensor in enumerate(node.input)]
    feeds = dict(zip(filter(None, alone.input), inputs, strict=True))
    try:
        result = evaluate(alone, feeds, opset, [IN_TRAINING[node.op_type]] if trains else FOR_ONE_SAMPLE)
    except Exception as error:  # it lacks many older operators, and says so in many ways
        raise _Unchecked(f"ONNX's evaluator fails on {node.op_type} ({type(error).__name__})") from error
    return np.require(result, np.float32, ["C", "W"])


def _needed(reader: Reader, output: str) -> list[tuple[onnx.NodeProto, Value]]:
    """Lists the nodes from the input to the output, but for a last softmax, which is no layer."""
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

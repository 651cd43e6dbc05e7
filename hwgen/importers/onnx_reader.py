"""Walks an ONNX graph. Nodes of constants and shapes are worked out, and the rest become steps."""

import copy
import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from gradchain.hwgen.graph.checks import MAX_PARAMETERS
from gradchain.hwgen.importers import onnx_nodes, operations
from gradchain.hwgen.importers.onnx_evaluator import evaluate
from gradchain.hwgen.importers.onnx_modes import stated_mode
from gradchain.hwgen.importers.onnx_nodes import PARTS, Constant
from gradchain.hwgen.importers.values import Unsupported, Value, shown
from gradchain.hwgen.support.errors import InputError

STANDARD = ("", "ai.onnx")
# The operators that are worked out when they read only constants. The first only move their values.
_MOVES = {"Identity", "Reshape", "Transpose", "Flatten", "Squeeze", "Unsqueeze", "Cast", "CastLike"}
_MAKERS = {"Constant", "ConstantOfShape", "Shape", "Size", "Gather", "Slice", "Concat", "Expand", "Range"}
_ARITHMETIC = {"Add", "Sub", "Mul", "Div", "Mod", "Neg", "Floor", "Ceil", "Min", "Max", "ReduceProd", "Sqrt"}
_FOLDED = _MOVES | _MAKERS | _ARITHMETIC | {"Equal", "Not", "Where"}
# These may take a constant first.
_EITHER_ORDER = {"Add", "Sum", "Sub", "Mul", "Div", "Max", "Min", "Concat"}

# Takes a node that reads an activation, and its operands. It returns those to use.
Substitute = Callable[[onnx.NodeProto, list[Any]], list[Any]]


class Reader:
    """`known` holds each of the graph's tensors, by name."""

    def __init__(self, model: onnx.ModelProto, input_name: str, batch: int, shape: tuple[int, ...]) -> None:
        self.model, self.input_name, self._batch = model, input_name, batch
        self.opset = max(entry.version for entry in model.opset_import if entry.domain in STANDARD)
        self.sample = Value.sample(shape)
        self.known: dict[str, Value | Constant] = {}
        for tensor in model.graph.initializer:
            self.known[tensor.name] = Constant(_stored_values(tensor), tensor.name, tensor.name)
        self._stored = {tensor.name for tensor in model.graph.initializer if math.prod(tensor.dims) > 1}
        readers = (node for node in model.graph.node if node.op_type not in ("Shape", "Size"))
        self._reads = Counter(name for node in readers for name in node.input)
        self.modes: dict[str, bool] = {}  # by its output, whether a node says that it trains
        self._for_inference = False
        self._read_graph(None)
        if self.modes and not any(self.modes.values()):
            # Most files are exported in eval mode, so that alone says nothing of training.
            self._for_inference = True
            self._read_graph(None)

    def trains(self, node: onnx.NodeProto) -> bool:
        """Says whether a normalisation or dropout is in training mode when the network trains."""
        return self._for_inference or self.modes.get(node.output[0], True)

    def again(self, substitute: Substitute) -> "Reader":
        """Reads the same graph with other operands."""
        other = copy.copy(self)
        other._read_graph(substitute)
        return other

    def _read_graph(self, substitute: Substitute | None) -> None:
        """Constants that are already known are not worked out again."""
        self.known = {name: known for name, known in self.known.items() if isinstance(known, Constant)}
        self.known[self.input_name] = self.sample
        self.operands: dict[str, list[Any]] = {}  # by its output, of each node that reads an activation
        self._unshared = {self.input_name}  # tensors that are their step's only way out
        self._substitute = substitute
        for node in self.model.graph.node:
            if node.output[0] not in self.known:
                self._read(node)

    def _read(self, node: onnx.NodeProto) -> None:
        operands = [self.known[name] if name else None for name in node.input]
        if node.op_type == "CastLike" and isinstance(operands[0], Constant):
            operands[1] = operands[0]
        if node.op_type in ("Shape", "Size") and isinstance(x := operands[0], Value) and x.shape:
            operands[0] = Constant(np.broadcast_to(0, (self._batch, *x.shape)), "", "")
        sources = [operand for operand in operands if isinstance(operand, Value)]
        name = self._name(node, operands)
        problem: str | None = (
            f"only the first output of {node.op_type} is supported. Leave the others unread."
        )
        try:
            if node.domain not in STANDARD:
                raise operations.unknown(f"{node.domain}.{node.op_type}")
            if node.op_type not in (onnx_nodes.HANDLERS if sources else _FOLDED):
                raise operations.unknown(node.op_type)
            if node.op_type == "BatchNormalization" and isinstance(operands[3], Value):
                raise Unsupported("it has no running statistics. Export it with track_running_stats=True.")
            if not sources:
                self.known[node.output[0]] = self._fold(node, operands)
            elif all(source.shape for source in sources):
                self.known[node.output[0]] = self._translate(name, node, operands)
            else:
                problem = None  # an earlier refusal has hidden its input's shape
        except Unsupported as error:
            problem = str(error)
        except (ValueError, TypeError, IndexError) as error:
            problem = f"its inputs and attributes do not fit together ({error}). Export the model again."
        for output in filter(None, node.output):
            if output not in self.known:
                is_extra = output != node.output[0] and node.output[0] in self.known
                shape = () if is_extra else self._inferred.get(output, ())
                self.known[output] = Value.refused(name, problem, sources, shape)

    def _translate(self, name: str, node: onnx.NodeProto, operands: list[Any]) -> Value:
        if not isinstance(operands[0], Value) and node.op_type not in _EITHER_ORDER:
            raise Unsupported(
                f"the first input of {node.op_type} is a constant. Put the layer's input first."
            )
        values = {entry.name: helper.get_attribute_value(entry) for entry in node.attribute}
        attributes = {
            key: value.decode() if isinstance(value, bytes) else value for key, value in values.items()
        }
        pairs = zip(node.input, operands, strict=True)
        inputs = {tensor: operand for tensor, operand in pairs if isinstance(operand, Value)}
        alone = all(self._reads[tensor] == 1 and tensor in self._unshared for tensor in inputs)
        if (mode := stated_mode(node, operands, self.opset)) is not None:
            self.modes[node.output[0]] = mode
        operands = self._substitute(node, operands) if self._substitute else operands
        self.operands[node.output[0]] = operands
        fillers = onnx_nodes.fillers(node.op_type, operands)
        real = [None if place in fillers else operand for place, operand in enumerate(operands)]
        call = onnx_nodes.Call(name, self.opset, self._batch, alone, self.trains(node), bool(mode))
        result = operations.translate(onnx_nodes.HANDLERS[node.op_type], [call, *real], attributes)
        if alone or all(result.step is not x.step for x in inputs.values()):
            self._unshared.add(node.output[0])
        return result

    def _fold(self, node: onnx.NodeProto, operands: list[Any]) -> Constant:
        output = node.output[0]
        if node.op_type in ("ConstantOfShape", "Expand"):
            shape = tuple(operands[-1].values.tolist())
            if math.prod(shape) > MAX_PARAMETERS:
                raise Unsupported(
                    f"it is {shown(shape)}, over {MAX_PARAMETERS:,} values. Use smaller layers."
                )
        if node.op_type == "ConstantOfShape":
            fill = numpy_helper.to_array(node.attribute[0].t) if node.attribute else np.zeros(1, np.float32)
            values = np.broadcast_to(fill.reshape(()), shape)  # takes no memory
        else:
            feeds = {name: operand.values for name, operand in zip(node.input, operands, strict=True) if name}
            values = evaluate(node, feeds, self.opset)
        if node.op_type in _MOVES:
            first = operands[0]
            renamed = node.op_type == "Identity" and output.endswith(PARTS)
            return Constant(values, output if renamed else first.name, first.root, first.computed)
        floats = [operand for operand in operands if operand and operand.values.dtype.kind == "f"]
        from_weights = any(operand.computed or operand.root in self._stored for operand in floats)
        return Constant(values, output, output, from_weights and values.dtype.kind == "f")

    def _name(self, node: onnx.NodeProto, operands: list[Any]) -> str:
        """Returns the path of the PyTorch module that it came from, where the file shows it."""
        for tensor, operand in zip(node.input, operands, strict=True):
            if isinstance(operand, Constant) and self._reads[tensor] == 1 and node.op_type != "Add":
                module, _, part = operand.name.rpartition(".")
                if module and part in PARTS:
                    return module
        path = ""
        for entry in node.metadata_props:
            if entry.key == "pkg.torch.onnx.name_scopes":  # as in "['', 'layer1', 'layer1.0', 'relu']"
                path = entry.value.split("'")[-4:][0]
        if node.name.startswith("/"):  # as in "/layer1/layer1.0/conv1/Conv"
            scopes = node.name.split("/")[1:]
            path = ".".join(scope for scope, inner in pairwise(scopes) if not inner.startswith(f"{scope}."))
        if path and node.op_type in ("Add", "Concat"):
            return f"{path}.{node.op_type.lower()}"
        return path or node.name.removeprefix("/") or node.op_type.lower()

    @cached_property
    def _inferred(self) -> dict[str, tuple[int, ...]]:
        """Lets the layers after a refused one be checked too."""
        try:
            graph = onnx.shape_inference.infer_shapes(self.model, data_prop=True).graph
        except (onnx.shape_inference.InferenceError, ValueError):
            return {}
        shapes = {info.name: sizes(info)[1:] for info in (*graph.value_info, *graph.output)}
        return {name: shape for name, shape in shapes.items() if all(shape)}


def _stored_values(tensor: onnx.TensorProto) -> NDArray[Any]:
    try:
        return numpy_helper.to_array(tensor)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"The model's {tensor.name} is damaged ({error}). Export or download it again."
        ) from None


def sizes(info: onnx.ValueInfoProto) -> tuple[int, ...]:
    """0 stands for a size that the file leaves open."""
    return tuple(max(axis.dim_value, 0) for axis in info.type.tensor_type.shape.dim)

"""Says what an ONNX file says of the mode of each normalisation and dropout."""

from collections.abc import Sequence

import onnx

from gradchain.hwgen.importers.onnx_nodes import Constant

_DROPOUT_HAS_MODE = 12  # the opset
# PyTorch's newer exporter writes every normalisation as in eval mode, but names it after the operator it was.
_TRAINING_OPERATOR = "batch_norm_legit_functional"


def stated_mode(node: onnx.NodeProto, operands: Sequence[object], opset: int) -> bool | None:
    """Says whether it is in training mode, or None if it has no way to say."""
    if node.op_type == "BatchNormalization":
        notes = [node.name, *(entry.value for entry in node.metadata_props if entry.key == "namespace")]
        return (
            any(entry.name == "training_mode" and entry.i for entry in node.attribute)
            or any(node.output[1:])  # before opset 14, only these show it
            or any(_TRAINING_OPERATOR in note for note in notes)
        )
    if node.op_type == "Dropout" and opset >= _DROPOUT_HAS_MODE:
        return any(isinstance(mode, Constant) and bool(mode.values) for mode in operands[2:])
    return None

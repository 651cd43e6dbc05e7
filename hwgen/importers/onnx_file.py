"""Imports an ONNX file."""

from collections import Counter
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped, unused-ignore]
from onnx.inliner import inline_local_functions

from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers import channel_order
from gradchain.hwgen.importers.assembly import assemble
from gradchain.hwgen.importers.model import Imported, notify, parse_shape
from gradchain.hwgen.importers.onnx_reader import STANDARD, Reader, sizes
from gradchain.hwgen.importers.values import Value, shown
from gradchain.hwgen.support.errors import InputError

# This serves a file that leaves the batch open. No other axis is likely to have this size.
_ANY_BATCH = 7919
# By the program that wrote a file, whether its images usually have their channels last.
_CHANNELS_LAST = {"pytorch": False, "tf2onnx": True, "keras2onnx": True}


def import_onnx(path: Path, given: tuple[int, ...] | None, task: Task) -> Imported:
    model = _load(path)
    stored = {tensor.name for tensor in model.graph.initializer}
    inputs, outputs = [info for info in model.graph.input if info.name not in stored], model.graph.output
    if (len(inputs), len(outputs)) != (1, 1):
        raise InputError(
            f"{path} has the inputs {[info.name for info in inputs]} and the outputs "
            f"{[info.name for info in outputs]}. Export it with its weights, one input, and only the logits."
        )
    batch, shape = _input_shape(path, sizes(inputs[0]), given)
    reader = Reader(model, inputs[0].name, batch or _ANY_BATCH, shape)
    if not isinstance(output := reader.known[outputs[0].name], Value):
        raise InputError(f"The output of {path} does not depend on its input. Export the model again.")
    assembled = assemble(path.stem, reader.sample, output, task)
    imported = Imported(assembled.network, assembled.weights)
    last = _has_channels_last(path, model, imported.network, given)
    if task.forward_only:
        _check_dropouts(path, reader, imported.network)
    if reason := _why_unchecked(path, reader, outputs[0].name, imported.network):
        notify(f"The import of {path.name} is not checked against the file's own results: {reason}.")
    imported = channel_order.with_channels_first(imported) if last else imported
    if task.forward_only:
        return imported
    _notify_of_export(path, reader, imported.network)
    if shared := _shared_vectors(model):
        notify(
            f"{', '.join(shared)}: several layers of {path.name} read it, and each will train its own copy."
        )
    return imported


def _has_channels_last(
    path: Path, model: onnx.ModelProto, network: Network, given: tuple[int, ...] | None
) -> bool:
    """The network is as the file declares it. A shape that the user gives is C, H, W."""
    shape = height, width, channels = network.input_shape
    moved = given is not None and len(given) == 3 and given != shape
    if not channel_order.is_open(network):
        if given and moved:
            raise _other_shape(path, shown(shape), given)
        return False
    by_square = None if (height == width) == (width == channels) else height == width
    clues = (
        moved or channel_order.looks_last(shape),
        _CHANNELS_LAST.get(model.producer_name) if not given else False,
        by_square,
    )
    last = next((clue for clue in clues if clue is not None), None)
    if height == width == channels and last is not False:
        raise InputError(
            f"{path} takes {shown(shape)} and only flattens it, so neither it nor its data shows where the "
            f"channels are. If they come first, give --input-shape {height},{width},{channels}; "
            "otherwise export it for vectors."
        )
    if last is None:
        raise InputError(
            f"{path} takes {shown(shape)} and only flattens it, so it does not show where the channels are. "
            f"Give --input-shape {height},{width},{channels} if they come first, "
            f"or {channels},{height},{width} if they come last."
        )
    return last


def _check_dropouts(path: Path, reader: Reader, network: Network) -> None:
    """Checks a forward-only design. Only its normalisations can show that a file is for inference."""
    modes: dict[str, set[bool]] = {"Dropout": set(), "BatchNormalization": set()}
    for node in reader.model.graph.node:
        if node.output[0] in reader.modes:
            modes[node.op_type].add(reader.modes[node.output[0]])
    titles = ", ".join(layer.title for layer in network.layers if layer.drops)
    if not titles or True not in modes["Dropout"] or True in modes["BatchNormalization"]:
        return
    if modes["BatchNormalization"]:
        raise InputError(
            f"{titles}: {path} drops values although its normalisations are in eval mode, but a "
            "forward-only design never drops. Export it with every Dropout in eval mode."
        )
    notify(f"{titles}: in training mode in {path.name}, but a forward-only design never drops.")


def _why_unchecked(path: Path, reader: Reader, output: str, network: Network) -> str | None:
    """Checks the import if it can."""
    if not find_spec("torch"):
        return "that needs PyTorch. Run `pip install 'gradchain[torch]'`"
    # Older evaluators get LRN and a convolution's `auto_pad` wrong, and would refuse sound imports.
    if np.lib.NumpyVersion(onnx.__version__) < "1.24.0":
        return "that needs onnx 1.24. Run `pip install --upgrade onnx`"
    from gradchain.hwgen.importers.onnx_comparison import compare

    return compare(path, reader, output, network)


def _load(path: Path) -> onnx.ModelProto:
    try:
        model = onnx.load(path, format="protobuf")
    except OSError as error:
        raise InputError(
            f"Cannot read {error.filename or path} ({error.strerror}). Check the name."
        ) from None
    except DecodeError:
        raise InputError(f"{path} is not ONNX, or is cut short. Export or download it again.") from None
    except (onnx.checker.ValidationError, ValueError) as error:
        raise InputError(
            f"Cannot read the external data of {path} ({str(error).rstrip('.')}). Keep it beside the model."
        ) from None
    if not model.graph.node or not any(entry.domain in STANDARD for entry in model.opset_import):
        raise InputError(f"{path} holds no ONNX graph. Export or download it again.")
    model = inline_local_functions(model) if model.functions else model
    _check_order(path, model.graph)
    return model


def _check_order(path: Path, graph: onnx.GraphProto) -> None:
    made = {"", *(tensor.name for tensor in graph.initializer), *(info.name for info in graph.input)}
    wanted = [(node.input, node.output) for node in graph.node]
    for read, written in [*wanted, ([info.name for info in graph.output], ["end"])]:
        if (missing := set(read) - made) or not written:
            raise InputError(
                f"In {path}, {min(missing, default='a node')} is not made before it is read. Export it again."
            )
        made.update(written)


def _input_shape(
    path: Path, declared: tuple[int, ...], given: tuple[int, ...] | None
) -> tuple[int, tuple[int, ...]]:
    """Returns the batch, or 0 if that is open, and one sample's shape, in the file's order."""
    batch, *own = declared or (0,)
    text = "x".join(str(size or "?") for size in own) or "unknown"
    if own and len(own) not in (1, 3):
        raise InputError(
            f"The samples of {path} are {text}. Export it for batches of C x H x W, or of vectors."
        )
    if given is None and not (own and all(own)):
        raise InputError(f"The size of {path}'s samples is {text}. Give --input-shape C,H,W.")
    if given and own and not _fits(given, own):
        if not _fits(moved := (*given[1:], given[0]), own):
            raise _other_shape(path, text, given)
        return batch, moved
    return batch, given or parse_shape(own)


def _other_shape(path: Path, own: str, given: tuple[int, ...]) -> InputError:
    return InputError(
        f"{path} takes {own}, not {shown(given)}. Leave the input shape out, or export it again."
    )


def _fits(given: Sequence[int], declared: Sequence[int]) -> bool:
    return len(given) == len(declared) and all(own in (0, n) for n, own in zip(given, declared, strict=True))


def _shared_vectors(model: onnx.ModelProto) -> list[str]:
    layers = (node for node in model.graph.node if node.op_type in ("Conv", "Gemm", "BatchNormalization"))
    reads = Counter(name for node in layers for name in set(node.input[1:]))
    return [tensor.name for tensor in model.graph.initializer if reads[tensor.name] > 1]


def _notify_of_export(path: Path, reader: Reader, network: Network) -> None:
    nodes = reader.model.graph.node
    in_training = any(reader.modes.values()) or any(layer.drops for layer in network.layers)
    # PyTorch's newer exporter, which leaves these notes, folds in training mode too.
    may_fold = not in_training or any(node.metadata_props for node in nodes)
    before_norms = (network.by_name.get(n.sources[0].name) for n in network.nodes if n.buffers)
    losses = []
    if may_fold and not any(node and node.weighted for node in before_norms):
        losses.append("folded BatchNorm into the layer before it")
    if not in_training:
        losses.append("removed Dropout")
    if losses:
        notify(
            f"The export of {path.name} may have {' and '.join(losses)}, and it would then train as another "
            "network. If so, export after train() with optimize=False (or with dynamo=False, "
            "training=TrainingMode.TRAINING, do_constant_folding=False), or give the module itself."
        )

"""Turns what users call a model into a network and its starting weights."""

import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Union

from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import BUILTINS
from gradchain.hwgen.graph.registry import import_plugins
from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers.model import Imported, ImportNotice, parse_shape, sample_map
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.extras import require_extra
from gradchain.hwgen.support.paths import user_path

if TYPE_CHECKING:
    import torch

__all__ = ["ImportNotice", "Imported", "InputShape", "Model", "import_model"]

Model = Union[str, os.PathLike[str], Network, "torch.nn.Module"]
# C, H, W, or the length of a vector. Text is as on the command line.
InputShape = Sequence[int] | int | str

_CHOICES = f"a file.onnx, a file.py:callable, a torch.nn.Module, or one of: {', '.join(BUILTINS)}"


def import_model(
    model: Model, input_shape: InputShape | None = None, loss: str | None = None, forward_only: bool = False
) -> Imported:
    """A `Network` keeps its own loss unless it is given another."""
    import_plugins()
    own = Task(model.loss, model.forward_only) if isinstance(model, Network) else Task()
    task = Task(own.loss if loss is None else loss, forward_only or own.forward_only)
    shape = None if input_shape is None else parse_shape(input_shape)
    if isinstance(model, str | os.PathLike):
        return _from_name(os.fspath(model), shape, task)
    if isinstance(model, Network):
        return _as_it_is(model, shape, task)
    # Whoever holds a module has imported PyTorch.
    if "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module):
        from gradchain.hwgen.importers.torch_module import import_module

        return import_module(model, _required(shape), task)
    raise InputError(f"Cannot take a model from this {type(model).__name__}. Give {_CHOICES}.")


def _from_name(name: str, shape: tuple[int, ...] | None, task: Task) -> Imported:
    file, _, attribute = name.rpartition(":")
    if name in BUILTINS:
        return _as_it_is(BUILTINS[name], shape, task)
    if name.lower().endswith(".onnx"):
        require_extra("onnx", f"Reading {name}")
        from gradchain.hwgen.importers.onnx_file import import_onnx

        return import_onnx(user_path(name), shape, task)
    if file.lower().endswith(".py"):
        shape = _required(shape)
        require_extra("torch", f"Reading {name}")
        from gradchain.hwgen.importers.python_file import import_python

        return import_python(user_path(file), attribute, shape, task)
    if name.lower().endswith(".py"):
        raise InputError(f"Say which function or class of {name} makes the model, as in {name}:make_model.")
    if name.lower().endswith((".pt", ".pth", ".pkl", ".ckpt", ".safetensors")):
        raise InputError(
            f"{name} is saved weights or a pickle, and gradchain takes no network from either. "
            "Load it in a function that returns the torch.nn.Module, and give file.py:function."
        )
    raise InputError(f"There is no model named {name!r}. Give {_CHOICES}.")


def _as_it_is(network: Network, shape: tuple[int, ...] | None, task: Task) -> Imported:
    if shape and sample_map(shape) != network.input_shape:
        raise InputError(
            f"{network.name} takes {sample_map(network.input_shape)}, not {sample_map(shape)}. "
            "Leave the input shape out, or give a model of your own."
        )
    same = task == (network.loss, network.forward_only)
    return Imported(network if same else replace(network, **task._asdict()))


def _required(shape: tuple[int, ...] | None) -> tuple[int, ...]:
    if shape is None:
        raise InputError(
            "A PyTorch module does not say what size its input is. "
            "Give --input-shape C,H,W, or in Python input_shape=(C, H, W)."
        )
    return shape

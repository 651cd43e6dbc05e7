"""Imports a `torch.nn.Module`."""

import copy
import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers import channel_order, comparison, torch_comparison, torch_modes
from gradchain.hwgen.importers.assembly import Problem, assemble, refuse
from gradchain.hwgen.importers.model import Imported, StateLayout, notify
from gradchain.hwgen.importers.torch_running import forward, one_line, tensors_in
from gradchain.hwgen.importers.torch_tracer import Tracer
from gradchain.hwgen.importers.values import Value, shown
from gradchain.hwgen.support.errors import InputError

_BATCH = 2  # with one, squeezing away the batch would go unseen


def import_module(module: nn.Module, shape: tuple[int, ...], task: Task, name: str = "") -> Imported:
    name, samples = name or type(module).__name__, comparison.made_up_inputs((_BATCH, *shape))
    kinds = {path: type(inner).__name__ for path, inner in module.named_modules()}
    refuse(name, _opaque_parts(module), kinds)
    with _own_generators(), torch.inference_mode(False), torch.enable_grad():
        working, images = _copy(module), torch.tensor(samples)
        # Before it runs, because BatchNorm counts each batch.
        counts = {key: copy.deepcopy(value) for key, value in working.state_dict().items() if _is_count(key)}
        problems = torch_modes.prepare(working, images, forward_only=task.forward_only)
        tracer, before = Tracer(working, images), _random_states()
        output = _output(tracer, forward(working, images, tracer))
        problems += [*_backward_hooks(module), *_shared_memory(module), *tracer.problems]
        imported = assemble(name, tracer.sample, output, task, problems, kinds)
        if _random_states() != before:
            raise InputError(f"{name} draws random numbers as it runs. Leave all randomness to Dropout.")
        del tracer  # and the tensors that it holds
        if not task.forward_only:
            torch_modes.notify_of_idle_dropouts(working)
        imported = replace(imported, layout=_layout(imported, working.state_dict() | counts))
        torch_comparison.compare(working, imported.network, samples)
    return _channels_first(imported)


@contextmanager
def _own_generators() -> Iterator[None]:
    """Whatever the module draws, its user's generators go on from where they were."""
    python, numpy = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)  # for the weights of lazy modules
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)


def _channels_first(imported: Imported) -> Imported:
    """The trained weights must go back into the module, so only a grey image's axes can be moved."""
    network = imported.network
    if not (channel_order.is_open(network) and channel_order.looks_last(network.input_shape)):
        return imported
    height, width, channels = network.input_shape
    if channels > 1:
        raise InputError(
            f"The input shape {shown(network.input_shape)} seems to have its channels last, so crops and "
            f"flips would move the wrong axes. Give {channels},{height},{width} for images, which "
            f"{network.name} then reads with channels first, or {height * width * channels} for vectors."
        )
    return channel_order.with_channels_first(imported)


def _is_count(key: str) -> bool:
    return key.rpartition(".")[2] == "num_batches_tracked"


def _opaque_parts(module: nn.Module) -> Iterator[Problem]:
    for path, inner in module.named_modules():
        if isinstance(inner, torch.jit.ScriptModule) or hasattr(inner, "_orig_mod"):
            place = path or "the module"
            yield place, "it is compiled. Give the module from before torch.jit or torch.compile."
            return


def _backward_hooks(module: nn.Module) -> Iterator[Problem]:
    for path, part in (*module.named_modules(), *module.named_parameters()):
        kinds = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
        if any(getattr(part, kind, None) for kind in kinds):
            yield path or "the module", "it has a backward hook, which the hardware cannot run. Remove it."


def _shared_memory(module: nn.Module) -> Iterator[Problem]:
    """Finds weights tied through `.data`, which a copy unties."""
    owners: dict[int, str] = {}
    for name, parameter in module.named_parameters():
        if isinstance(parameter, nn.UninitializedParameter) or not parameter.numel():
            continue
        if (owner := owners.setdefault(parameter.data_ptr(), name)) != name:
            yield name, f"it shares its memory with {owner}. Give each layer weights of its own."


def _copy(module: nn.Module) -> nn.Module:
    # deepcopy refuses the results of earlier passes, which pruning and users' own code leave on modules.
    kept = (tensor for inner in module.modules() for tensor in tensors_in(vars(inner)))
    results = {id(tensor): tensor.detach() for tensor in kept if not tensor.is_leaf}
    try:
        return copy.deepcopy(module, results).to("cpu", torch.float32)
    except Exception as error:  # a module may hold anything
        raise InputError(
            f"Cannot copy {type(module).__name__} to the CPU ({one_line(error)}). "
            "Give a module that has its weights, and that copy.deepcopy accepts."
        ) from error


def _output(tracer: Tracer, outputs: list[Tensor]) -> Value:
    values = [value for value in tracer.value_of(outputs) if isinstance(value, Value)]
    if len(values) == len(outputs) == 1:
        return values[0]
    problem = "it is not made from the input by layers alone. Remove any autograd.Function or NumPy."
    if len(outputs) != 1:
        problem = f"it is {len(outputs)} tensors. Return only the logits, without auxiliary heads."
    return Value.refused("its output", problem, values, ())


def _random_states() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), random.getstate(), np.random.get_state()))


def _layout(imported: Imported, state: dict[str, object]) -> StateLayout:
    used = imported.layout.state(imported.weights or {})
    rest = {key: value for key, value in state.items() if key not in used}
    unused = {key: value.numpy() for key, value in rest.items() if isinstance(value, Tensor)}
    if idle := [key for key in unused if not _is_count(key)]:
        notify(f"{', '.join(idle)}: no layer uses them, so they are saved as they are.")
    if lost := [key for key in rest if key not in unused]:
        notify(f"{', '.join(lost)}: only tensors are saved, so load the trained weights with strict=False.")
    return replace(imported.layout, unused=unused)

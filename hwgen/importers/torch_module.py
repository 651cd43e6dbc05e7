"""Imports a `torch.nn.Module`."""

import copy
import pickle
import random
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from gradchain.hwgen.errors import InputError
from gradchain.hwgen.graph.task import Task
from gradchain.hwgen.importers import comparison
from gradchain.hwgen.importers.assembly import Problem, assemble, refuse
from gradchain.hwgen.importers.model import Imported, StateLayout, notify
from gradchain.hwgen.importers.torch_tracer import Steady, Tracer, tensors_in
from gradchain.hwgen.importers.values import Value, shown
from gradchain.hwgen.wording import layer_title

_BATCH = 2  # with one, squeezing away the batch would go unseen


def import_module(module: nn.Module, shape: tuple[int, ...], task: Task, name: str = "") -> Imported:
    name, samples = name or type(module).__name__, comparison.random_samples(_BATCH, shape)
    kinds = {path: type(inner).__name__ for path, inner in module.named_modules()}
    refuse(name, _opaque_parts(module), kinds)
    with torch.random.fork_rng(devices=[]), torch.inference_mode(False), torch.enable_grad():
        torch.default_generator.manual_seed(0)  # for the weights of lazy modules
        working = _copy(module)
        if not working.training:
            working.train()
        evaluated = _evaluate(working, torch.tensor(samples))
        # Before the trace, in which BatchNorm counts a batch.
        counts = {key: copy.deepcopy(value) for key, value in working.state_dict().items() if _is_count(key)}
        images, before = torch.tensor(samples), _random_states()
        tracer = Tracer(working, images)
        trained = _forward(working, images, tracer)
        problems = [*_backward_hooks(module), *_shared_memory(module), *tracer.problems]
        imported = assemble(name, tracer.sample, _output(tracer, trained), task, problems, kinds)
        if _random_states() != before:
            raise InputError(f"{name} draws random numbers as it runs. Leave all chance to Dropout.")
    logits = comparison.twin_logits(imported, samples)
    for mode, outputs in (("training", trained), ("eval", evaluated)):
        if not outputs or not comparison.agrees(logits, outputs[0].detach().numpy()):
            raise InputError(
                f"In {mode} mode, {name} does not compute what the layers imported from it do. "
                "Make its forward pass the same in both modes, apart from Dropout and BatchNorm."
            )
    if not task.forward_only:
        _notify_of_idle_dropouts(working)
    return replace(imported, layout=_layout(imported, working.state_dict() | counts))


def _evaluate(module: nn.Module, images: Tensor) -> list[Tensor]:
    """In eval mode. Each part then gets its own mode back."""
    modes = {inner: inner.training for inner in module.modules()}
    module.eval()
    with torch.no_grad():
        outputs = _forward(module, images, Steady())
    for inner, training in modes.items():
        inner.training = training
    return outputs


def _notify_of_idle_dropouts(module: nn.Module) -> None:
    dropouts = {path: inner for path, inner in module.named_modules() if isinstance(inner, nn.Dropout)}
    if idle := [path for path, inner in dropouts.items() if inner.p and not inner.training]:
        titles = ", ".join(layer_title(path, "Dropout") for path in idle)
        notify(f"{titles}: in eval mode, so nothing is dropped. To train with it, call train().")


def _is_count(key: str) -> bool:
    return key.rpartition(".")[2] == "num_batches_tracked"


def _opaque_parts(module: nn.Module) -> Iterator[Problem]:
    for path, inner in module.named_modules():
        if isinstance(inner, torch.jit.ScriptModule) or hasattr(inner, "_orig_mod"):
            yield (
                path or "the module",
                "it is compiled. Give the module from before torch.jit or torch.compile.",
            )
            return


def _backward_hooks(module: nn.Module) -> Iterator[Problem]:
    for path, part in (*module.named_modules(), *module.named_parameters()):
        kinds = ("_backward_hooks", "_backward_pre_hooks", "_post_accumulate_grad_hooks")
        if any(getattr(part, kind, None) for kind in kinds):
            yield path or "the module", "it has a backward hook, which the hardware cannot run. Remove it."


def _shared_memory(module: nn.Module) -> Iterator[Problem]:
    """Weights tied through `.data`, which a copy unties."""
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
            f"Cannot copy {type(module).__name__} to the CPU ({_one_line(error)}). "
            "Give a module that has its weights, and that copy.deepcopy accepts."
        ) from error


def _forward(module: nn.Module, images: Tensor, mode: Steady) -> list[Tensor]:
    try:
        with mode:
            return list(tensors_in(module(images)))
    except Exception as error:  # the user's own code
        raise InputError(
            f"{type(module).__name__} fails on {len(images)} samples of {shown(images.shape[1:])} "
            f"({_one_line(error)}). Check the input shape, and that forward takes one batch of any size."
        ) from error


def _one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"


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

"""Finds the mode that each part of a module is meant to train in."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn

from gradchain.hwgen.importers.assembly import Problem
from gradchain.hwgen.importers.model import notify
from gradchain.hwgen.importers.torch_running import Watcher, forward, set_mode
from gradchain.hwgen.support.wording import layer_title


def prepare(module: nn.Module, images: Tensor, *, forward_only: bool) -> list[Problem]:
    """Runs it in eval mode, which makes any lazy weights, and leaves it in the modes that it trains in.

    The problems are the layers that act as in training where the hardware would not.
    """
    given = {inner: inner.training for inner in module.modules()}
    set_mode(module, training=False)
    problems = [(name, _stays_in_training(operation)) for name, operation in _in_training(module, images)]
    _restore(given)
    if module.training:
        set_mode(module, training=True)
        _restore({inner: False for inner, training in given.items() if not training})
    elif not (any(given.values()) and (chosen := _in_training(module, images))):
        # Models are loaded, tested and handed on in eval mode, so that alone says nothing of training.
        set_mode(module, training=True)
    elif forward_only and not problems:
        problem = (
            "it is in training mode while the model is in eval mode, but a forward-only design never "
            "drops. Call eval() on the whole model."
        )
        problems += [(name, problem) for name, operation in chosen if operation != "batch_norm"]
    return problems


def notify_of_idle_dropouts(module: nn.Module) -> None:
    dropouts = {path: inner for path, inner in module.named_modules() if isinstance(inner, nn.Dropout)}
    if idle := [path for path, inner in dropouts.items() if inner.p and not inner.training]:
        titles = ", ".join(layer_title(path, "Dropout") for path in idle)
        notify(f"{titles}: in eval mode, so nothing is dropped. To train with it, call train().")


def _in_training(module: nn.Module, images: Tensor) -> list[tuple[str, str]]:
    watcher = Watcher(module)
    with torch.no_grad():
        forward(module, images.clone(), watcher)
    return watcher.training


def _restore(modes: Mapping[nn.Module, bool]) -> None:
    for inner, training in modes.items():
        inner.training = training


def _stays_in_training(operation: str) -> str:
    what = "uses each batch's own statistics" if operation == "batch_norm" else "drops values"
    return (
        f"it {what} in eval mode too, and the hardware does so only in training. "
        "Pass training=self.training, and let eval() reach the layer."
    )

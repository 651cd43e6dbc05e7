"""Checks each layer imported from a module against what the module computes, in both modes."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from gradchain.hwgen.graph import Network
from gradchain.hwgen.importers import comparison
from gradchain.hwgen.importers.assembly import layer_names
from gradchain.hwgen.importers.comparison import Result, Singles
from gradchain.hwgen.importers.torch_running import Function, forward, set_mode, tensors_in
from gradchain.hwgen.importers.torch_tracer import Tracer
from gradchain.hwgen.importers.values import Step, Value
from gradchain.hwgen.support.errors import InputError


class _Probe(Tracer):
    """Runs a module in its modes, with made-up weights and inputs, and keeps what each layer gives."""

    def __init__(self, module: nn.Module, samples: Singles, frozen: set[int], made_up: set[int]) -> None:
        """`frozen` and `made_up` hold the ids of tensors. It adds to the second."""
        images = torch.tensor(samples)
        super().__init__(module, images)
        self._frozen, self._made_up = frozen, made_up
        self._results: dict[Step, Result] = {}
        self.outputs = forward(module, images, self)
        values = [value for value in self.value_of(self.outputs[:1]) if isinstance(value, Value)]
        self.names = layer_names(values[0].step) if values else {}

    def results(self) -> list[Result]:
        """Returns them in the order of the layers."""
        return [result for step, result in self._results.items() if step in self.names]

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        output = super().call(func, args, kwargs)
        value = self.value_of(output)
        if isinstance(value, Value) and value.step.layer and value.step not in self._results:
            result = Result(value.step, output.numpy().copy(), len(self._results) + 1)
            self._results[value.step] = result
            output.copy_(torch.from_numpy(result.stand_in()))
        return output

    def run(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_norm = func is functional.batch_norm
        if is_norm or func in (functional.conv2d, functional.linear):
            for tensor in tensors_in((args, kwargs)):
                if id(tensor) in self._keys and id(tensor) not in self._made_up:
                    self._made_up.add(id(tensor))
                    variance = is_norm and tensor is args[2]
                    # New memory, because the imported weights share the old.
                    values = comparison.made_up_weights(tensor.shape, len(self._made_up), variance=variance)
                    tensor.data = torch.from_numpy(values)
        if is_norm:
            # Frozen parameters fix a normalisation's statistics too.
            fixed = id(kwargs["weight"]) in self._frozen and args[1] is not None
            kwargs = kwargs | {"momentum": 0.0, "training": kwargs["training"] and not fixed}
        return func(*args, **kwargs)


def compare(module: nn.Module, network: Network, samples: Singles) -> None:
    """Refuses an import that differs from its module. It spoils the module, so give it a copy."""
    frozen = {id(parameter) for parameter in module.parameters() if not parameter.requires_grad}
    made_up: set[int] = set()
    module.requires_grad_(False)
    trained = _Probe(module, samples, frozen, made_up)
    weights = trained.names
    if not network.forward_only:
        _check(network, weights, samples, trained, training=True)
    del trained
    set_mode(module, training=False)
    module.requires_grad_(False)
    _check(network, weights, samples, _Probe(module, samples, frozen, made_up), training=False)


def _check(
    network: Network, weights: dict[Step, str], samples: Singles, probe: _Probe, *, training: bool
) -> None:
    # By their order, because the two modes may reach one layer under different names.
    names = [node.name for node in network.nodes if not node.forks and (training or not node.layer.drops)]
    results = dict(zip(names, probe.results(), strict=False))
    try:
        logits = comparison.check_layers(network, weights, samples, results, training=training)
        if not (probe.outputs and comparison.agrees(network, logits, probe.outputs[0])):
            raise comparison.Mismatch("Its output")
    except comparison.Mismatch as place:
        remedy = "Make its forward pass the same in both modes, apart from Dropout and BatchNorm"
        raise InputError(
            f"{place}: in {'training' if training else 'eval'} mode, {network.name} does not compute what "
            f"was imported from it. {remedy}, or else please report this."
        ) from None

"""Follows a module's forward pass as it really runs, so any Python between the layers is allowed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from gradchain.hwgen.importers import operations, torch_calls
from gradchain.hwgen.importers.assembly import Problem
from gradchain.hwgen.importers.torch_running import Function, Watcher, operation_of, tensors_in
from gradchain.hwgen.importers.values import Unsupported, Value

# They hand a tensor's values to Python, where nothing can follow them.
_ESCAPES = {
    "bool",
    "int",
    "index",
    "float",
    "item",
    "tolist",
    "numpy",
    "array",
    "equal",
    "allclose",
    "contains",
}


class Tracer(Watcher):
    """Translates each call on the way from `samples`."""

    def __init__(self, module: nn.Module, samples: Tensor) -> None:
        super().__init__(module)
        self.sample = Value.sample(tuple(samples.shape[1:]))
        self.problems: list[Problem] = []  # those that count even if the output does not depend on them
        self._batch = len(samples)
        # Each tensor is kept, so that no other can take its id.
        self._values = {id(samples): (samples, self.sample)}
        self._keys: dict[int, tuple[str, ...]] = {}
        for key, tensor in module.state_dict(keep_vars=True).items():
            self._keys[id(tensor)] = (*self._keys.get(id(tensor), ()), key)

    def value_of(self, nest: Any) -> Any:
        if isinstance(nest, list | tuple):
            return [self.value_of(item) for item in nest]
        return self._values[id(nest)][1] if id(nest) in self._values else nest

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operands = list(tensors_in((args, kwargs)))
        versions = [tensor._version for tensor in operands]
        learns = any(tensor.requires_grad for tensor in operands)
        result = super().call(func, args, kwargs)
        changed = [tensor for tensor, old in zip(operands, versions, strict=True) if tensor._version != old]
        operation = operation_of(func)
        name = self._name(operation)
        for tensor in operands[:1] if operation == "data" else changed:
            if isinstance(tensor, nn.Parameter):
                self.problems.append(
                    (name, "it changes a parameter, or takes its data. Leave that to training.")
                )
        sources = [self.value_of(tensor) for tensor in operands if id(tensor) in self._values]
        if not sources:
            return result
        if not (outputs := list(tensors_in(result)) or changed):
            self._check_escape(name, operation, func)
            return result
        call = torch_calls.Call(name, outputs[0], self._batch, self._keys)
        try:
            value = self._translate(call, operation, func, args, kwargs)
            if learns and not (outputs[0].requires_grad and torch.is_grad_enabled()):
                raise Unsupported(
                    "detach, no_grad or an autograd.Function changes its gradient. "
                    "Remove that, and freeze layers with requires_grad_(False)."
                )
            values = [value]
        except Unsupported as error:
            values = [Value.refused(name, str(error), sources, tuple(out.shape[1:])) for out in outputs]
        for tensor in changed:
            self._overwrite(name, tensor, values[0])
        for output, value in zip(outputs, values, strict=True):
            self._values[id(output)] = (output, value)
        return result

    def _translate(
        self,
        call: torch_calls.Call,
        operation: str,
        func: Function,
        args: Sequence[Any],
        kwargs: dict[str, Any],
    ) -> Value:
        arguments = self.value_of(args)
        named = {key: self.value_of(value) for key, value in kwargs.items()}
        first = arguments[0] if arguments else named.get("input", named.get("tensors"))
        if operation not in (*torch_calls.HANDLERS, *torch_calls.KEEPERS) or func is torch.batch_norm:
            raise operations.unknown(operation)
        if not isinstance(first, Value | list):
            raise Unsupported(
                f"{operation} starts from a tensor that is no layer's output. Remove that tensor."
            )
        if operation in torch_calls.KEEPERS and isinstance(first, Value):
            return torch_calls.keep(call, first)
        return operations.translate(torch_calls.HANDLERS[operation], [call, *arguments], named)

    def _overwrite(self, name: str, tensor: Tensor, new: Value) -> None:
        """An operation in place changes every view of its tensor."""
        old, storage = self.value_of(tensor), tensor.untyped_storage().data_ptr()
        for key, (view, value) in self._values.items():
            if view.untyped_storage().data_ptr() != storage:
                continue
            if isinstance(old, Value) and value.step is old.step:
                self._values[key] = (view, replace(new, shape=value.shape))
            else:
                problem = "it changes part of a tensor in place. Make a new tensor instead."
                self._values[key] = (view, Value.refused(name, problem, [value, new], value.shape))

    def _check_escape(self, name: str, operation: str, func: Function) -> None:
        if operation in _ESCAPES:
            problem = f"it reads a tensor's values in Python ({operation}). Treat every sample alike."
        elif operation == "register_hook" or (operation, func.__name__) == ("data", "__set__"):
            problem = f"{operation} changes a tensor or its gradient unseen. Remove it."
        else:
            return
        self.problems.append((name, problem))

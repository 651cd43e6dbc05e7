"""Runs a user's module, and watches the functions that it calls."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gradchain.hwgen.importers.values import shown
from gradchain.hwgen.support.errors import InputError

Function = Callable[..., Any]


def tensors_in(nest: object) -> Iterator[Tensor]:
    if isinstance(nest, Tensor):
        yield nest
    elif isinstance(nest, Mapping | list | tuple):
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from tensors_in(item)


class Watcher(TorchFunctionMode):
    """Knows which part of the module is running, for one forward pass."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        # The name and the operation of each dropout and normalisation that ran in training mode.
        self.training: list[tuple[str, str]] = []
        self._paths = {inner: path for path, inner in module.named_modules()}
        self._running = [module]
        self._hooks = [inner.register_forward_pre_hook(self._enter, prepend=True) for inner in self._paths]
        self._hooks += [inner.register_forward_hook(self._leave, always_call=True) for inner in self._paths]

    def __torch_function__(
        self, func: Function, types: object, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return self.call(func, args, kwargs or {})

    def call(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        operation = operation_of(func)
        if "dropout" in operation:
            # PyTorch's functional forms pass these on by name, and its built-in ones as they were given.
            given = dict(zip(("input", "p", "train"), args, strict=False)) | kwargs
            trains = given.get("p") and given.get("training", given.get("train"))
        else:
            trains = func is functional.batch_norm and kwargs["training"] and args[1] is not None
        if trains:
            self.training.append((self._name(operation), operation))
        return self.run(func, args, kwargs)

    def run(self, func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        """Dropout keeps everything and BatchNorm uses its running statistics, whatever mode they are in."""
        if func in (functional.dropout, torch.dropout) and args:
            return args[0].mul_(1) if kwargs.get("inplace") else args[0].clone()
        if func is functional.batch_norm and args[1] is not None:
            kwargs = kwargs | {"training": False}
        return func(*args, **kwargs)

    def _name(self, operation: str) -> str:
        module = self._running[-1]
        path = self._paths[module]
        is_layer = path and next(module.children(), None) is None
        return path if is_layer else f"{path}.{operation}".removeprefix(".")

    def __exit__(self, *error: object) -> None:
        super().__exit__(*error)  # type: ignore[no-untyped-call]
        for hook in self._hooks:
            hook.remove()

    def _enter(self, module: nn.Module, _: object) -> None:
        self._running.append(module)

    def _leave(self, *_: object) -> None:
        self._running.pop()


def forward(module: nn.Module, images: Tensor, watcher: Watcher) -> list[Tensor]:
    try:
        with watcher:
            return list(tensors_in(module(images)))
    except Exception as error:  # the user's own code
        raise InputError(
            f"{type(module).__name__} fails on {len(images)} samples of {shown(images.shape[1:])} "
            f"({one_line(error)}). Check the input shape, and that forward takes one batch of any size."
        ) from error


def set_mode(module: nn.Module, *, training: bool) -> None:
    """Goes through the module's own methods, which may keep some parts in the other mode."""
    try:
        module.train() if training else module.eval()
    except Exception as error:  # the user's own code
        raise InputError(
            f"{type(module).__name__}.{'train' if training else 'eval'}() fails ({one_line(error)}). "
            "Make train(mode) and eval() only set the mode, as torch.nn.Module's do."
        ) from error


def one_line(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split()).rstrip('.')}"


def operation_of(func: Any) -> str:
    """`relu_`, `relu` and `Tensor.relu` are one operation. A property goes by its own name."""
    name: str = getattr(func, "__name__", str(func))
    return (func.__self__.__name__ if name in ("__get__", "__set__") else name).strip("_")

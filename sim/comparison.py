"""Runs one batch through the integer reference and through fp32 PyTorch, tensor by tensor.

Left to itself, PyTorch shows how far the integers have strayed in all. Handed the integers' values before
every layer, both ways, it shows what each layer adds. With real BatchNorm, it shows how far they are from the
model as its author would train it.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel
from torch import Tensor

from gradchain.host.data import Samples
from gradchain.host.scales.policy import device_labels
from gradchain.hwgen.graph import Network, Node, torch_model
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import Precision, largest, operand_bits, output_bits
from gradchain.hwgen.protocol.batch import Header, Integers, ParameterState
from gradchain.hwgen.reference import Reference
from gradchain.hwgen.reference.rounding import round_to_bank
from gradchain.hwgen.reference.statistics import running_buffers, unpacked
from gradchain.hwgen.reference.step import bank_bits
from gradchain.hwgen.shifts import Shifts

FORMAT = 2
_UNBOUNDED_BITS = 62  # too many for any value to saturate

Kind = Literal["activation", "weight", "error", "gradient"]


class Difference(BaseModel, frozen=True):
    """The errors are L2 norms, relative to that of PyTorch's tensor."""

    tensor: str
    layer: str | None  # the input and the loss's error have none
    kind: Kind
    total_error: float
    own_error: float  # with PyTorch given the same operands. A layer's includes its weights' rounding.
    batch_norm_error: float | None  # the total error, with PyTorch using real BatchNorm
    saturated: float  # a share of all the values
    zeroed: float  # the share of PyTorch's other values, from the same operands, that became 0
    bits: int  # that the largest value fills, with the sign


class FromBatchNorm(BaseModel, frozen=True):
    """Holds the distance from PyTorch with real BatchNorm in training mode, which includes all rounding."""

    output_error: float
    gradient_error: float  # of all the gradients as one vector
    loss: float  # PyTorch's


class Comparison(BaseModel, frozen=True):
    format: int = FORMAT
    model: str
    precision: Precision
    samples: int
    loss: float
    fp32_loss: float
    tolerance: float
    output_error: float  # the total error of the logits or the predicted values
    gradient_error: float  # of all the gradients as one vector
    faithful: bool  # The outputs' error is within the tolerance.
    # The first tensor whose own error passes the tolerance. If the outputs are off, a total error counts too.
    begins: str | None
    batch_norm: FromBatchNorm | None  # if a normalisation trains, and the batch is large enough for BatchNorm
    tensors: tuple[Difference, ...]  # every one that is rounded, in the order of their making

    def __getitem__(self, tensor: str) -> Difference:
        return {each.tensor: each for each in self.tensors}[tensor]


def compare_batch(
    network: Network,
    precision: Precision,
    header: Header,
    states: Mapping[str, ParameterState],
    weights: Mapping[str, NDArray[Any]],
    batch: Samples,
    tolerance: float,
) -> Comparison:
    """`weights` are the states' masters as floats. Lag and look-ahead are left out."""
    integers = _Integers(network, precision, header, states, batch)
    weights = {**weights, **running_buffers(network, states)}
    free, forced = (_Pass(integers, weights, batch, forced=forced) for forced in (False, True))
    values = [len(batch) * node.output.pixels for node in network.nodes if node.tracks]
    real = _Pass(integers, weights, batch, batch_norm=True) if min(values, default=0) > 1 else None
    tensors = tuple(
        Difference(
            tensor=tensor,
            layer=node.name if node else None,
            kind=kind,
            total_error=free.errors[tensor],
            own_error=forced.errors[tensor],
            batch_norm_error=real.errors[tensor] if real else None,
            saturated=integers.saturated.get(tensor, 0),
            zeroed=forced.zeroed[tensor],
            bits=int(np.abs(integers[tensor]).max()).bit_length() + 1,
        )
        for tensor, node, kind in _rounded_tensors(network)
    )
    output_error = free.output_error(forced)
    faithful = output_error <= tolerance
    return Comparison(
        model=network.name,
        precision=precision,
        samples=len(batch),
        loss=integers.loss / len(batch),
        fp32_loss=free.loss / len(batch),
        tolerance=tolerance,
        output_error=output_error,
        gradient_error=free.gradient_error,
        faithful=faithful,
        begins=_beginning(tensors, tolerance, faithful=faithful),
        batch_norm=FromBatchNorm(
            output_error=real.output_error(forced),
            gradient_error=real.gradient_error,
            loss=real.loss / len(batch),
        )
        if real
        else None,
        tensors=tensors,
    )


def _beginning(tensors: Sequence[Difference], tolerance: float, *, faithful: bool) -> str | None:
    """Many small errors add up, and a network may amplify them, so no one layer need be to blame."""
    for each in tensors:
        gathered = not faithful and each.kind == "activation" and each.total_error > tolerance
        if gathered or each.own_error > tolerance:
            return each.tensor
    return None


def _rounded_tensors(network: Network) -> list[tuple[str, Node | None, Kind]]:
    tensors: list[tuple[str, Node | None, Kind]] = [(INPUT, None, "activation")]
    for node in network.nodes:
        tensors += [(name, node, "weight") for name in node.parameters]
        if node.rounds_output:
            tensors.append((node.output_tensor, node, "activation"))
    tensors.append((LOSS_ERROR, None, "error"))
    for node in reversed(network.nodes):
        tensors += [(f"{name}.gradient", node, "gradient") for name in node.trained]
        if node.rounds_error:
            tensors.append((node.error_tensor, node, "error"))
    return tensors


def _limits(network: Network, precision: Precision, header: Header) -> dict[str, int]:
    """Returns, for each rounded activation and error, the magnitude above which a value saturates."""
    limits = dict.fromkeys(header.exponents, largest(operand_bits(precision)))
    for node in network.nodes:
        if node.rounds_output:
            limit, cap = largest(output_bits(node, precision)), node.ceiling
            # What a rectifier would cut off anyway is not lost.
            harmless = cap and math.ldexp(limit, header.exponents[node.output_tensor]) >= cap
            limits[node.output_tensor] = 2**_UNBOUNDED_BITS if harmless else limit
    return limits


def _channels_first(maps: NDArray[Any]) -> Tensor:
    """Makes a real copy: on a channels-last view, PyTorch's strided 1x1 convolution may corrupt the heap."""
    view = torch.tensor(maps, dtype=torch.float32).permute(0, 3, 1, 2)
    return view.clone(memory_format=torch.contiguous_format)


def _norm(values: Tensor) -> float:
    return float(torch.linalg.vector_norm(values, dtype=torch.float64))


def _relative(distance: float, size: float) -> float:
    return float(distance / size if size else distance > 0)


class _Integers(dict[str, NDArray[Any]]):
    """Holds what is compared of the reference's trace. All of that may take gigabytes."""

    def __init__(
        self,
        network: Network,
        precision: Precision,
        header: Header,
        states: Mapping[str, ParameterState],
        batch: Samples,
    ) -> None:
        self.network, self.states, self.seen = network, dict(states), header.first_sample
        self.saturated: dict[str, float] = {}
        self.exponents = dict(header.exponents)
        shifts, bits = Shifts(network, precision), operand_bits(precision)
        self._limits = _limits(network, precision, header)
        for node in network.nodes:
            for name in node.trained:
                self.exponents[f"{name}.gradient"] = shifts.gradient_exponent(header, node, name)
        self._masks = {node.mask_tensor for node in network.nodes if node.layer.drops}
        for name, width in bank_bits(network, precision).items():
            master, shift = states[name].master, shifts.evaluation_bank(header, name)
            self.exponents[name] = header.parameters[name].newer
            self[name] = bank = round_to_bank(master, shift, width)
            self.saturated[name] = float(np.mean(round_to_bank(master, shift, _UNBOUNDED_BITS) != bank))
            self.states[name] = replace(states[name], newer=bank)
        self[f"{INPUT}.unsaturated"] = batch.quantised(self.exponents[INPUT], 32)
        samples, unlagged = batch.quantised(self.exponents[INPUT], bits), replace(header, lag=0, dense_lag=0)
        labels = device_labels(network, shifts, header, batch)
        result = Reference(network, precision, self.states).run(unlagged, samples, labels, self)
        self.loss = shifts.real_loss(header, result.loss)

    def __setitem__(self, name: str, values: Integers) -> None:
        if name in self._limits:  # it is complete, so the steps towards it can go
            self.pop(f"{name}.sums", None)
            unsaturated = self.pop(f"{name}.unsaturated")
            self.saturated[name] = float(np.mean(np.abs(unsaturated) > self._limits[name]))
        if name.endswith((".sums", ".unsaturated", ".gradient")):
            super().__setitem__(name, values)
        elif name in self.exponents or name in self._masks:
            super().__setitem__(name, values.astype(np.int16))

    def real(self, tensor: str) -> Tensor:
        """Returns it in PyTorch's layout."""
        values = np.ldexp(self[tensor].astype(np.float32), self.exponents.get(tensor, 0))
        is_map = tensor in self._limits or tensor in self._masks
        return _channels_first(values) if is_map else torch.from_numpy(values)

    def dropout_masks(self) -> dict[str, Tensor]:
        return {name: self.real(name) for name in self._masks}


class _Pass:
    """Runs PyTorch forward and back. If `forced`, each tensor is replaced by the integers' once compared."""

    def __init__(
        self,
        integers: _Integers,
        weights: Mapping[str, NDArray[Any]],
        batch: Samples,
        *,
        forced: bool = False,
        batch_norm: bool = False,
    ) -> None:
        self._integers, self._forced, network = integers, forced, integers.network
        self.errors: dict[str, float] = {}
        self.zeroed: dict[str, float] = {}
        self._norms: dict[str, tuple[float, float]] = {}  # of each difference, and of PyTorch's tensor
        parameters = torch_model.tensors(network, weights, torch.float32)
        drifts = {
            state: torch.from_numpy(np.stack(unpacked(integers.states[state])))
            for node in network.nodes
            for state, buffers in node.statistics.items()
            if not buffers
        }
        with torch.enable_grad():
            logits = torch_model.run(
                network,
                parameters,
                self._compare(INPUT, _channels_first(batch.real())),
                training=True,
                masks=integers.dropout_masks(),
                drifts=drifts,
                hook=self._after_layer,
                batch_norm=batch_norm,
                seen=integers.seen,
            )
            logits.register_hook(lambda error: self._compare(LOSS_ERROR, error[..., None, None]).flatten(1))  # type: ignore[no-untyped-call]
            loss = torch_model.summed_loss(network, logits, batch.labels)
            loss.backward()  # type: ignore[no-untyped-call]
        self.loss = loss.item()
        for name in network.parameters:
            self._compare(name, parameters[name].detach())
            if (gradient := parameters[name].grad) is not None:
                self._compare(f"{name}.gradient", gradient)
        self.outputs = logits.detach()
        gradients = np.array([self._norms[f"{name}.gradient"] for name in network.trained])
        self.gradient_error = _relative(*np.linalg.norm(gradients, axis=0))

    def output_error(self, forced: "_Pass") -> float:
        """A forced pass ends with the integers' own outputs."""
        return _relative(_norm(forced.outputs - self.outputs), _norm(self.outputs))

    def _after_layer(self, node: Node, inputs: Sequence[Tensor], output: Tensor) -> Tensor | None:
        if node.rounds_error:
            live = inputs[0] > 0 if node.absorbs_relu else True
            inputs[0].register_hook(partial(self._on_error, node.error_tensor, live))  # type: ignore[no-untyped-call]
        if not node.rounds_output:
            return None
        bounds = (0, node.ceiling) if node.rectified else None
        values = self._compare(node.output_tensor, output.detach(), bounds)
        return values + (output - output.detach()) if self._forced else None

    def _on_error(self, tensor: str, live: Tensor | bool, error: Tensor) -> Tensor:
        return self._compare(tensor, error * live)

    def _compare(
        self, tensor: str, expected: Tensor, bounds: tuple[float, float | None] | None = None
    ) -> Tensor:
        """Returns the tensor to go on with. Only values within `bounds` outlive the next layer."""
        actual = self._integers.real(tensor)
        ours, theirs = (each.clamp(*bounds) if bounds else each for each in (actual, expected))
        size, distance = _norm(theirs), _norm(ours - theirs)
        self._norms[tensor], self.errors[tensor] = (distance, size), _relative(distance, size)
        self.zeroed[tensor] = int(((ours == 0) & (theirs != 0)).sum()) / max(int(theirs.count_nonzero()), 1)
        return actual if self._forced else expected

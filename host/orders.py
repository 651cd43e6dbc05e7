"""Turns headers into the commands that a design's kernels take, and their reports into results."""

from array import array
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import NDArray

from gradchain.host.streams import Beats
from gradchain.hwgen.batch import BatchResult, Header, Update
from gradchain.hwgen.commands import COMMAND_LANES, Operation, join_fields
from gradchain.hwgen.graph import Node, ReLU
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.manifest import Content, Endpoint, Manifest
from gradchain.hwgen.numbers import loss_shift, moment_shift, rectifier_cap, salt, softmax_factor
from gradchain.hwgen.shifts import ByBank, Shifts

Fields = Mapping[str, int]  # one command; a field that is left out is 0
_BLANK = array("H", [0] * COMMAND_LANES)


class Orders:
    """In a *round* of commands, every kernel that reports is asked for one answer."""

    def __init__(self, manifest: Manifest) -> None:
        self._shifts = Shifts(manifest.network, manifest.precision)
        self._nodes = manifest.network.by_name
        self._precision = manifest.precision
        streams = manifest.streams_by_name()
        # All slices of a layer take the same commands, so each distinct endpoint is worked out once.
        self._addresses: dict[tuple[Endpoint, str], list[int]] = {}
        self._reporters: list[tuple[Endpoint, str]] = []
        self.reporting: list[int] = []  # their addresses
        # By address: the state that a kernel holds part of, which part, and in how many lanes.
        self.owners: dict[int, tuple[str, Content, int]] = {}
        for address, kernel in enumerate(manifest.commanded()):
            assert kernel.endpoint
            parameter = ""
            if kernel.endpoint.role in ("update", "preload"):
                bank = streams[kernel.outputs["bank"]]
                assert bank.content
                parameter = bank.content.tensor.removesuffix(".bank")
                self.owners[address] = (parameter, bank.content, bank.lanes)
            elif kernel.holds:
                self.owners[address] = (kernel.holds.tensor, kernel.holds, 1)
            self._addresses.setdefault((kernel.endpoint, parameter), []).append(address)
            if kernel.endpoint.reports:
                self._reporters.append((kernel.endpoint, parameter))
                self.reporting.append(address)

    def batch(self, header: Header) -> NDArray[np.uint16]:
        return self._encode(self._commands(header, *key) for key in self._addresses)

    def banks(
        self, operation: Operation, *, swap: bool = False, header: Header | None = None
    ) -> NDArray[np.uint16]:
        """A round with no samples. `header` says how SEND_MASTER rounds."""
        commands: list[list[Fields]] = []
        for endpoint, parameter in self._addresses:
            shift = self._shifts.evaluation_bank(header, parameter) if header and parameter else 0
            # A frozen bank comes once, as it is loaded.
            swaps = swap if self._bank_changes(endpoint) else operation == Operation.LOAD
            commands.append([{"operation": operation, "bank_shift": shift, "swap": swaps, "report": 1}])
        return self._encode(commands)

    def result(self, header: Header, reports: Beats) -> BatchResult:
        loss = correct = 0
        peaks: dict[str, int] = {}
        for (endpoint, parameter), (first, second, third, _) in zip(
            self._reporters, reports.tolist(), strict=True
        ):
            found = {}
            if endpoint.role == "loss":
                loss, correct = first + (second << 32), third
            elif endpoint.role == "update" and header.training:
                found = {f"{parameter}.master": first, f"{parameter}.velocity": second}
            elif endpoint.role == "output" or (header.training and endpoint.role in ("error", "loss_error")):
                found = {self._rounded(endpoint): first}
            for tensor, peak in found.items():
                peaks[tensor] = max(peak, peaks.get(tensor, 0))
        return BatchResult(loss, correct, peaks)

    def _encode(self, commands: Iterable[Iterable[Fields]]) -> NDArray[np.uint16]:
        """`commands` has those of each distinct endpoint in turn."""
        beats = array("H")
        for ((endpoint, _), addresses), own in zip(self._addresses.items(), commands, strict=True):
            for fields in own:
                if endpoint.passes:
                    rows, pass_rows = endpoint.passes
                    passes = -(-fields.get("count", 0) * rows // pass_rows)
                    fields = {**fields, "passes_low": passes & 0xFFFF, "passes_high": passes >> 16}
                lanes = array("H", [fields.get(field, 0) & 0xFFFF for field in endpoint.fields])
                lanes += _BLANK[len(lanes) :]
                for address in addresses:
                    lanes[-1] = address
                    beats += lanes
        return np.frombuffer(beats, np.uint16).reshape(-1, COMMAND_LANES)

    def _bank_changes(self, endpoint: Endpoint) -> bool:
        node = self._nodes[endpoint.layer]
        return node.bias in node.trained if endpoint.role == "output" else node.trains_weight

    def _rounded(self, endpoint: Endpoint) -> str:
        node = self._nodes[endpoint.layer]
        tensors = {"output": node.output_tensor, "error": node.error_tensor, "loss_error": LOSS_ERROR}
        return tensors[endpoint.role]

    def _commands(self, header: Header, endpoint: Endpoint, parameter: str) -> Iterator[Fields]:
        node, training = self._nodes[endpoint.layer], header.training
        runs = partial(_runs, header, node, training and self._bank_changes(endpoint))
        match endpoint.role:
            case "forward":
                yield from runs()
            case "output":
                biases = self._shifts.bias(header, node) if node.bias and node.weighted else ByBank(0, 0)
                yield from runs(shift=self._shifts.output(header, node), bias_shift=biases)
            case "stash":
                yield {"count": header.count, "training": training}
            case "dropout" | "undropout" if training or endpoint.role == "dropout":
                drawn = salt(header.seed, node.mask_tensor, header.first_sample)
                yield {
                    "count": header.count,
                    "training": training,
                    "salt_low": drawn & 0xFFFF,
                    "salt_high": drawn >> 16,
                }
            case "cap":
                assert isinstance(node.layer, ReLU) and node.layer.cap
                exponent = self._shifts.input_exponent(header, node)
                yield {"count": header.count, "cap": rectifier_cap(node.layer.cap, exponent, self._precision)}
            case "join" | "fork" if training or endpoint.role == "join":
                yield {"count": header.count} | join_fields(self._shifts.alignments(header, node))
            case "response" | "response_error" if training or endpoint.role == "response":
                yield {"count": header.count, "exponent": self._shifts.input_exponent(header, node)}
            case "moments":
                banks = (header.parameters[name] for name in node.parameters)
                exponents = (ByBank(bank.older, bank.newer) for bank in banks)
                window = moment_shift(header.first_sample, steady=not node.needs_backward)
                yield from runs(
                    training=ByBank(training, training),
                    moment_shift=ByBank(window, window),
                    input_exponent=ByBank(*[self._shifts.input_exponent(header, node)] * 2),
                    sum_exponent=self._shifts.output_sum_exponents(header, node),
                    **dict(zip(("gamma_exponent", "beta_exponent"), exponents, strict=False)),
                )
            case "loss" if "softmax" not in endpoint.fields:
                yield {"count": header.count, "training": training}
            case "loss":
                exponent = self._shifts.logit_exponent(header)
                factor = softmax_factor(exponent)
                yield {
                    "count": header.count,
                    "training": training,
                    "softmax": factor.mantissa,
                    "softmax_shift": factor.shift,
                    "loss_shift": loss_shift(exponent),
                }
            # The roles below, and those above that were guarded, have no part in an evaluation.
            case _ if not training:
                if endpoint.reports:
                    yield {"operation": Operation.REST, "report": 1}
            case "backward":
                yield from runs()
            case "gradient":
                yield {"count": header.count}
            case "drift":
                yield {
                    "count": header.count,
                    "report": 1,
                    "input_exponent": self._shifts.input_exponent(header, node),
                    "error_exponent": self._shifts.error_exponent(header, node),
                    "sum_exponent": node.needs_backward
                    and self._shifts.error_sum_exponents(header, node).newer,
                }
            case "update":
                yield _update(header.updates[parameter])
            case "error" | "loss_error":
                if endpoint.role == "error":
                    shifts = self._shifts.error(header, node)
                else:
                    shifts = ByBank(*[self._shifts.loss_error(header)] * 2)
                firsts = (header.first_sample, header.first_sample + header.lagging(node) * header.stride)
                salts = [salt(header.seed, self._rounded(endpoint), first) for first in firsts]
                low, high = ByBank(*(s & 0xFFFF for s in salts)), ByBank(*(s >> 16 for s in salts))
                yield from runs(shift=shifts, salt_low=low, salt_high=high)


def _runs(header: Header, node: Node, swaps: bool, /, **fields: ByBank) -> Iterator[Fields]:
    """The samples that use the older bank, then a swap, then the rest. Evaluation keeps the bank it has."""
    lagging = header.lagging(node)
    if lagging:
        yield {"count": lagging} | {name: values.older for name, values in fields.items()}
    rest = {"count": header.count - lagging, "swap": swaps, "report": 1}
    yield rest | {name: values.newer for name, values in fields.items()}


def _update(update: Update) -> Fields:
    fields = {
        "operation": int(Operation.UPDATE),
        "gradient_shift": update.gradient_shift,
        "master_shift": update.master_shift,
        "bank_shift": update.bank_shift,
    }
    for name, factor in (
        ("mean", update.gradient),
        ("decay", update.decay),
        ("momentum", update.momentum),
        ("rate", update.rate),
        ("ahead", update.ahead),
    ):
        fields |= {name: factor.mantissa, f"{name}_shift": factor.shift}
    return fields

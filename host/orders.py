"""Turns headers into the commands that a design's kernels take, and their reports into results."""

from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray

from gradchain.host.streams import Beats
from gradchain.hwgen.batch import BatchResult, Header, Update
from gradchain.hwgen.commands import COMMAND_LANES, Operation
from gradchain.hwgen.graph import Node
from gradchain.hwgen.graph.network import LOSS_ERROR
from gradchain.hwgen.manifest import Content, Endpoint, Manifest
from gradchain.hwgen.numbers import loss_shift, salt, softmax_factor
from gradchain.hwgen.shifts import ByBank, Shifts

Fields = Mapping[str, int]  # one command; a field that is left out is 0


class Orders:
    """In a *round* of commands, every kernel that reports is asked for one answer."""

    def __init__(self, manifest: Manifest) -> None:
        self._shifts = Shifts(manifest.network, manifest.precision)
        self._nodes = {node.name: node for node in manifest.network.nodes}
        streams = {stream.name: stream for stream in manifest.streams}
        # All slices of a layer take the same commands, so each distinct endpoint is worked out once.
        self._addresses: dict[tuple[Endpoint, str], list[int]] = {}
        self._reporters: list[tuple[Endpoint, str]] = []
        # By address: the parameter that an update kernel owns part of, which part, and in how many lanes.
        self.owners: dict[int, tuple[str, Content, int]] = {}
        commanded = [kernel for kernel in manifest.kernels if kernel.endpoint]
        for address, kernel in enumerate(commanded):
            assert kernel.endpoint
            parameter = ""
            if kernel.endpoint.role == "update":
                bank = streams[kernel.outputs["bank"]]
                assert bank.content
                parameter = bank.content.tensor.removesuffix(".bank")
                self.owners[address] = (parameter, bank.content, bank.lanes)
            self._addresses.setdefault((kernel.endpoint, parameter), []).append(address)
            if kernel.endpoint.reports:
                self._reporters.append((kernel.endpoint, parameter))
        self.reporting = [
            a for a, kernel in enumerate(commanded) if kernel.endpoint and kernel.endpoint.reports
        ]

    def batch(self, header: Header) -> NDArray[np.uint16]:
        return self._encode({key: list(self._commands(header, *key)) for key in self._addresses})

    def banks(
        self, operation: Operation, *, swap: bool = False, header: Header | None = None
    ) -> NDArray[np.uint16]:
        """A round with no samples. `header` says how SEND_MASTER rounds."""
        commands: dict[tuple[Endpoint, str], list[Fields]] = {}
        for endpoint, parameter in self._addresses:
            shift = self._shifts.evaluation_bank(header, parameter) if header and parameter else 0
            commands[endpoint, parameter] = [
                {"operation": operation, "bank_shift": shift, "swap": swap, "report": 1}
            ]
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
            elif endpoint.role == "output" or header.training:
                found = {self._rounded(endpoint): first}
            for tensor, peak in found.items():
                peaks[tensor] = max(peak, peaks.get(tensor, 0))
        return BatchResult(loss, correct, peaks)

    def _encode(self, commands: Mapping[tuple[Endpoint, str], list[Fields]]) -> NDArray[np.uint16]:
        beats = []
        for (endpoint, parameter), addresses in self._addresses.items():
            for fields in commands[endpoint, parameter]:
                if endpoint.passes:
                    rows, pass_rows = endpoint.passes
                    passes = -(-fields.get("count", 0) * rows // pass_rows)
                    fields = {**fields, "passes_low": passes & 0xFFFF, "passes_high": passes >> 16}
                lanes = [fields.get(field, 0) for field in endpoint.fields]
                lanes += [0] * (COMMAND_LANES - 1 - len(lanes))
                beats += [[*lanes, address] for address in addresses]
        return np.array(beats, np.uint16)

    def _rounded(self, endpoint: Endpoint) -> str:
        node = self._nodes[endpoint.layer]
        return {"output": node.output_tensor, "error": node.error_tensor, "loss_error": LOSS_ERROR}[
            endpoint.role
        ]

    def _commands(self, header: Header, endpoint: Endpoint, parameter: str) -> Iterator[Fields]:
        node, training = self._nodes[endpoint.layer], header.training
        match endpoint.role:
            case "forward":
                yield from _runs(header, node)
            case "output":
                biases = self._shifts.bias(header, node) if node.bias else ByBank(0, 0)
                yield from _runs(header, node, shift=self._shifts.output(header, node), bias_shift=biases)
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
            case _ if not training:
                if endpoint.reports:
                    yield {"operation": Operation.REST, "report": 1}
            case "backward":
                yield from _runs(header, node)
            case "gradient":
                yield {"count": header.count}
            case "update":
                yield _update(header.updates[parameter])
            case "error" | "loss_error":
                if endpoint.role == "error":
                    shifts = self._shifts.error(header, node)
                else:
                    shifts = ByBank(*[self._shifts.loss_error(header)] * 2)
                firsts = (header.first_sample, header.first_sample + header.lagging(node))
                salts = [salt(header.seed, self._rounded(endpoint), first) for first in firsts]
                low, high = ByBank(*(s & 0xFFFF for s in salts)), ByBank(*(s >> 16 for s in salts))
                yield from _runs(header, node, shift=shifts, salt_low=low, salt_high=high)


def _runs(header: Header, node: Node, **fields: ByBank) -> Iterator[Fields]:
    """The samples that use the older bank, then a swap, then the rest. Evaluation keeps the bank it has."""
    lagging = header.lagging(node)
    if lagging:
        yield {"count": lagging} | {name: values.older for name, values in fields.items()}
    rest = {"count": header.count - lagging, "swap": int(header.training), "report": 1}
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

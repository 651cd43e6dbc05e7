"""Builds the control plane: commands go down the chain to each kernel, and reports return in order."""

from dataclasses import replace
from itertools import groupby

from gradchain.hwgen.kernels.base import Kernel, place
from gradchain.hwgen.kernels.control import Collect, Dispatch
from gradchain.hwgen.plan.circuit import signal
from gradchain.hwgen.protocol.commands import COMMAND_LANES, COMMANDS, MAX_ENDPOINTS, REPORT_LANES, REPORTS
from gradchain.hwgen.support.errors import InputError

COMMAND_STREAM = signal(COMMANDS, "uint16_t", COMMAND_LANES, None)
REPORT_STREAM = signal(REPORTS, "uint32_t", REPORT_LANES, None)


def _with_ports(kernel: Kernel) -> Kernel:
    """Returns the kernel with its command port, and its report port if it answers."""
    if not (endpoint := kernel.endpoint):
        return kernel
    command = signal(f"{kernel.name}_command", "uint16_t", len(endpoint.fields), None)
    outputs = dict(kernel.outputs)
    if endpoint.reports:
        outputs["report"] = replace(REPORT_STREAM, name=f"{kernel.name}_report")
    return replace(kernel, inputs={"command": command, **kernel.inputs}, outputs=outputs)


def add_control(kernels: list[Kernel]) -> list[Kernel]:
    """Returns the kernels in the order of boards and addresses, then the dispatch and collect kernels."""
    kernels = [_with_ports(kernel) for kernel in sorted(kernels, key=lambda kernel: kernel.board)]
    commanded = [kernel for kernel in kernels if kernel.endpoint]
    if len(commanded) > MAX_ENDPOINTS:
        raise InputError(
            f"The design has {len(commanded):,} kernels to command, and the limit is {MAX_ENDPOINTS:,}. "
            "Use fewer boards or layers."
        )
    return kernels + _dispatchers(commanded) + _collectors([k for k in commanded if "report" in k.outputs])


def _by_board(kernels: list[Kernel]) -> list[tuple[int, list[Kernel]]]:
    return [(board, list(group)) for board, group in groupby(kernels, key=lambda kernel: kernel.board)]


def _dispatchers(commanded: list[Kernel]) -> list[Kernel]:
    dispatchers, source, address = [], COMMAND_STREAM, 0
    for board, local in _by_board(commanded):
        ports = {f"to_{kernel.name}": kernel.inputs["command"] for kernel in local}
        first, address = address, address + len(local)
        onward = replace(COMMAND_STREAM, name=f"board{board}_commands")
        spec = Dispatch(source, ports, onward if address < len(commanded) else None, first, len(commanded))
        dispatchers.append(place(f"board{board}_dispatch", spec, board))
        source = onward
    return dispatchers


def _collectors(reporters: list[Kernel]) -> list[Kernel]:
    collectors: list[Kernel] = []
    for board, local in reversed(_by_board(reporters)):
        inputs = {f"from_{kernel.name}": kernel.outputs["report"] for kernel in local}
        further = collectors[0].outputs["reports"] if collectors else None
        reports = replace(REPORT_STREAM, name=f"board{board}_reports") if board else REPORT_STREAM
        spec = Collect(inputs, further, reports, len(reporters))
        collectors.insert(0, place(f"board{board}_collect", spec, board))
    return collectors

"""Chains a monitor at each end of each link from the host. An end is the hop that it sends on."""

from gradchain.hwgen.kernels.links import Monitor
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.plan.links.fifos import link_fifo
from gradchain.hwgen.plan.links.routes import Route
from gradchain.hwgen.protocol.links import (
    COMMAND_LANES,
    COMMAND_PORT,
    FAULT_LANES,
    REPORT_LANES,
    REPORT_PORT,
    Hop,
    hop_name,
    hops_after,
    wire_number,
)


def _commands(name: str, board: int) -> Stream:
    return link_fifo(name, board, COMMAND_LANES, "uint16_t")


def _reports(name: str, board: int) -> Stream:
    return link_fifo(name, board, REPORT_LANES)


HOST_COMMANDS, HOST_REPORTS = _commands(COMMAND_PORT, 0), _reports(REPORT_PORT, 0)


def faults(end: Hop) -> Stream:
    """Runs from that end's `receive` to its monitor."""
    return link_fifo(f"{hop_name(end)}_faults", end[0], FAULT_LANES, "uint16_t")


def retries(end: Hop) -> Stream:
    """Runs from that end's `send` to its monitor."""
    return link_fifo(f"{hop_name(end)}_retries", end[0], 1, "uint16_t")


def start(end: Hop) -> Stream | None:
    """By this a monitor tells its `receive` the run number. Only the end nearer the host has one."""
    return _commands(f"{hop_name(end)}_start", end[0]) if end[0] < end[1] else None


def chain_monitors(links: int) -> tuple[dict[Hop, Monitor], list[Route]]:
    """Returns the monitors by their ends, and the routes by which their chain crosses the links."""
    ends = [end for board in range(links) for end in hops_after(board)]
    commands, reports = HOST_COMMANDS, HOST_REPORTS
    monitors, routes = {}, []
    for end in ends:
        (here, there), name = end, hop_name(end)
        own = (commands, reports, faults(end), retries(end), start(end))
        commands = _commands(f"{name}_further_commands", here)
        reports = _reports(f"{name}_further_reports", here)
        further: tuple[Stream | None, Stream | None] = (
            (None, None) if end == ends[-1] else (commands, reports)
        )
        monitors[end] = Monitor(*own, *further, wire_number(end))
        if here < there:
            far_commands = _commands(f"{name}_far_commands", there)
            far_reports = _reports(f"{name}_far_reports", there)
            routes.append(Route(f"{name}_commands", commands, (far_commands,), 0))
            routes.append(Route(f"{name}_reports", far_reports, (reports,), 0))
            commands, reports = far_commands, far_reports
    return monitors, routes

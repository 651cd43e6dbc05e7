"""What both ends of a link agree on: frames, timing and names."""

from dataclasses import dataclass

from gradchain.hwgen.manifest import Link
from gradchain.hwgen.plan.links.crc import crc_taps
from gradchain.hwgen.plan.netlist import power_of_two

COMMAND_PORT = "link_commands"
REPORT_PORT = "link_reports"

# As in templates/include/link.h. Widths are in lanes of 32 bits.
WORD = 16
FRAME = 24
DATAGRAM = 23
GRANTS_PER_LANE = 8
MAX_CHANNELS = 127
NEWS_LANES = 9
COMMAND_LANES = 3
FAULT_LANES = 3
REPORT_LANES = 8
ALARM_DEAD, ALARM_STRANGER = 1, 2
PAGE = 32  # channels

NARROW = 4  # the flit of a slow channel
NARROW_PER_WORD = WORD // (NARROW + 1)
PAUSE = 16  # cycles that a partly filled flit waits for another beat
SHIM_CYCLES = 2 * FRAME + 40  # a frame that is ahead, the word's own frame, and the kernels' pipelines
BLOCK_DEPTH = 512  # a block RAM costs the same however little of it is used
MAX_WINDOW = 1 << 14  # a quarter of the sequence numbers
CRC_TAPS = crc_taps(WORD)

Hop = tuple[int, int]  # from a board to its neighbour


@dataclass(frozen=True)
class Framing:
    """What a kind of link does to a frame."""

    payload: int  # words at most
    envelope_bytes: int  # that the cable carries with each frame
    seconds: float  # from one shim to the other

    @property
    def envelope(self) -> float:
        """In words."""
        return self.envelope_bytes / (4 * WORD)

    @property
    def stretch(self) -> float:
        """The words' worth of cable time that each payload word of a full frame takes."""
        return (self.payload + 1 + self.envelope) / self.payload


FRAMINGS: dict[Link, Framing] = {
    "serial": Framing(FRAME, 0, 0.5e-6),  # AuroraFlow's reported latency
    # Preamble 8, Ethernet 14, IPv4 20, UDP 8, checksum 4 and gap 12. The latency is assumed.
    "ethernet": Framing(DATAGRAM - 1, 66, 1.25e-6),
}


def cycles_per_hop(wire_latency: int) -> int:
    return wire_latency + SHIM_CYCLES + PAUSE


def send_window(wire_latency: int) -> int:
    return power_of_two(max(BLOCK_DEPTH, 2 * cycles_per_hop(wire_latency)))


def timeout_cycles(wire_latency: int) -> int:
    """That a sender waits for an acknowledgement."""
    return 4 * send_window(wire_latency)


def wire_name(number: int) -> str:
    """Wire 2k leads from board k to the next, and wire 2k + 1 back."""
    board, back = divmod(number, 2)
    return hop_name((board + back, board + 1 - back))


def hop_number(hop: Hop) -> int:
    return 2 * min(hop) + (hop[0] > hop[1])


def hop_name(hop: Hop) -> str:
    return f"link{hop[0]}to{hop[1]}"

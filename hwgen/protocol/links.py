"""Says what both ends of a link agree on: frames, timing and names."""

from dataclasses import dataclass

from gradchain.hwgen.manifest import Link
from gradchain.hwgen.support.sizes import power_of_two

# The host's ports to the monitors.
COMMAND_PORT = "link_commands"
REPORT_PORT = "link_reports"
PAGE = 32  # channels of which one report says whether they are blocked

# Frames. This group and the next three repeat templates/include/link.h, and a test holds them to it.
WORD = 16  # lanes of 32 bits on the wire
FRAME = 24  # payload words for which a trailer has tags
DATAGRAM = 23  # words, the trailer among them, that fit in an Ethernet packet of 1,500 bytes

# Channels.
MAX_CHANNELS = 127  # of one mux. The next number marks a flit of credits
GRANTS_PER_LANE = 8  # of such a flit

# The lanes of the streams between `receive`, `send`, the monitors and the host.
NEWS_LANES = 9
FAULT_LANES = 3
COMMAND_LANES = 3
REPORT_LANES = 8

# Alarms.
ALARM_DEAD = 1
ALARM_STRANGER = 2  # plus the number of the wire that was heard

# Flits. Each has one more lane, its tag. Those of a fast channel are words.
TAG_BITS = 14  # its channel, and its count of beats
NARROW = 4  # lanes in a slow channel's
NARROW_PER_WORD = WORD // (NARROW + 1)
PAUSE = 16  # cycles that a partly filled one waits for another beat

# Buffers and time.
BLOCK_DEPTH = 512  # a block RAM costs the same however little of it is used
_SHIM_CYCLES = 2 * FRAME + 40  # a frame that is ahead, the word's own frame, and the kernels' pipelines
_MAX_WINDOW = 1 << 14  # words: a quarter of the sequence numbers
MAX_WIRE_LATENCY = _MAX_WINDOW // 2 - _SHIM_CYCLES - PAUSE  # cycles, so that a window covers the round trip

Hop = tuple[int, int]  # from a board to its neighbour


@dataclass(frozen=True)
class Framing:
    """Says what a kind of link does to a frame."""

    payload: int  # words at most
    envelope_bytes: int  # that the cable carries with each frame
    seconds: float  # from one shim to the other

    @property
    def envelope(self) -> float:
        """Returns the envelope in words."""
        return self.envelope_bytes / (4 * WORD)

    @property
    def stretch(self) -> float:
        """Returns the words' worth of cable time that each payload word of a full frame takes."""
        return (self.payload + 1 + self.envelope) / self.payload


FRAMINGS: dict[Link, Framing] = {
    "serial": Framing(FRAME, 0, 0.5e-6),  # AuroraFlow's reported latency
    # Preamble 8, Ethernet 14, IPv4 20, UDP 8, checksum 4 and gap 12. The latency is assumed.
    "ethernet": Framing(DATAGRAM - 1, 66, 1.25e-6),
}


def cycles_per_hop(wire_latency: int) -> int:
    """Returns what each link adds to a beat's latency, at most, unless it queues."""
    return wire_latency + _SHIM_CYCLES + PAUSE


def send_window(wire_latency: int) -> int:
    """Returns the words that a sender keeps until they are acknowledged."""
    return power_of_two(max(BLOCK_DEPTH, 2 * cycles_per_hop(wire_latency)))


def timeout_cycles(wire_latency: int) -> int:
    """Returns the cycles that a sender waits for an acknowledgement."""
    return 4 * send_window(wire_latency)


def hops_after(board: int) -> tuple[Hop, Hop]:
    """Returns the hop over the link to the next board, and the hop back."""
    return (board, board + 1), (board + 1, board)


def wire_name(number: int) -> str:
    """Wire 2k leads from board k to the next, and wire 2k + 1 back."""
    board, back = divmod(number, 2)
    return hop_name(hops_after(board)[back])


def wire_number(hop: Hop) -> int:
    return 2 * min(hop) + (hop[0] > hop[1])


def hop_name(hop: Hop) -> str:
    return f"link{hop[0]}to{hop[1]}"

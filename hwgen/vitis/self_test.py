"""One small bitstream for all of a chain's cards, which tests cables and memory before the long builds."""

from gradchain.hwgen.bitstreams import SELF_TEST
from gradchain.hwgen.boards import Board
from gradchain.hwgen.plan.links.protocol import WORD
from gradchain.hwgen.plan.netlist import Stream
from gradchain.hwgen.vitis.description import QSFP
from gradchain.hwgen.vitis.memory import bank_bytes, host_bank
from gradchain.hwgen.vitis.units import BoardUnits, Cable, Port, Unit

_TESTED_BYTES = 2**27  # of each bank
_RESULT = "uint32_t *memory"


def self_test_units(card: Board, *, linked: bool) -> BoardUnits:
    slr, bank = card.network_die, host_bank(card)
    units = [Unit(f"{SELF_TEST}_control", "control", slr, (), ("uint8_t *memory", "uint32_t halt"), bank)]
    cables = []
    for qsfp in QSFP.values() if linked else ():
        sent, received = (Stream(f"qsfp{qsfp}_{way}", 0, "uint32_t", WORD, 2) for way in ("tx", "rx"))
        cables.append(Cable(qsfp, sent, received))
        ports = (Port(received, True, card.link == "ethernet"), Port(sent, False, card.link == "ethernet"))
        arguments = (_RESULT, "uint32_t board", "uint32_t frames", "uint32_t cycles")
        units.append(Unit(f"probe_link{qsfp}", "probe_link", slr, ports, arguments, bank))
    # An HBM has too few ports for a probe of each bank, so it gets one in every eighth, and so in each stack.
    for index in range(card.banks - 1, -1, -8 if card.memory == "HBM" else -1) if card.dram_gib else ():
        size, home = min(_TESTED_BYTES, bank_bytes(card) // 2), index % card.dies * (card.memory == "DDR")
        name, takes = f"probe_{card.memory}{index}", ("Line *memory", "uint32_t lines", "uint32_t seed")
        units.append(Unit(name, "probe_memory", home, (), takes, f"{card.memory}[{index}]", size))
    return BoardUnits(SELF_TEST, tuple(units), tuple(cables))

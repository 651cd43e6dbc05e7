"""Makes one small bitstream for all of a chain's cards, to test cables and memory before the long builds."""

from gradchain.hwgen.boards import Board
from gradchain.hwgen.design.bitstreams import SELF_TEST
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.protocol.links import WORD
from gradchain.hwgen.targets.vitis.description import QSFP
from gradchain.hwgen.targets.vitis.memory import bank_bytes, host_bank
from gradchain.hwgen.targets.vitis.units import BoardUnits, Cable, Port, Unit, control_unit

_TESTED_BYTES = 2**27  # This much of each bank is tested.
_HBM_STRIDE = 8  # an HBM has too few ports for a probe of each bank, but this reaches each stack


def self_test_units(card: Board, *, linked: bool) -> BoardUnits:
    cables = tuple(_cable(qsfp) for qsfp in QSFP.values() if linked)
    stride = _HBM_STRIDE if card.memory == "HBM" else 1
    banks = range(card.banks - 1, -1, -stride) if card.dram_gib else ()
    probes = [_link_probe(card, cable) for cable in cables] + [_memory_probe(card, bank) for bank in banks]
    return BoardUnits(SELF_TEST, (control_unit(card, SELF_TEST), *probes), cables)


def _cable(qsfp: int) -> Cable:
    return Cable(qsfp, *(Stream(f"qsfp{qsfp}_{way}", 0, "uint32_t", WORD, 2) for way in ("tx", "rx")))


def _link_probe(card: Board, cable: Cable) -> Unit:
    udp = card.link == "ethernet"
    ports = (Port(cable.received, True, udp), Port(cable.sent, False, udp))
    arguments = ("uint32_t *memory", "uint32_t board", "uint32_t frames", "uint32_t cycles")
    return Unit(f"probe_link{cable.qsfp}", "probe_link", card.network_die, ports, arguments, host_bank(card))


def _memory_probe(card: Board, bank: int) -> Unit:
    return Unit(
        f"probe_{card.memory}{bank}",
        "probe_memory",
        slr=bank % card.dies if card.memory == "DDR" else 0,
        ports=(),
        arguments=("Line *memory", "uint32_t lines", "uint32_t seed"),
        bank=f"{card.memory}[{bank}]",
        dram_bytes=min(_TESTED_BYTES, bank_bytes(card) // 2),
    )

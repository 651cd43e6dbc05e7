"""Writes the steps with which `card_setup` sets the registers of the link cores, VNx and AuroraFlow."""

from gradchain.host.cluster.file import End

Step = tuple[str | int, ...]  # templates/vitis/design/card_setup.cpp gives their forms

NETWORK_LAYER = "networklayer"  # VNx's kernel
SOCKET_ENTRIES = 16
# In the network layer
_MAC, _IP, _GATEWAY, _SOCKET_COUNT, _SOCKETS, _ARP_DISCOVERY = 0x10, 0x18, 0x1C, 0x810, 0x820, 0x1010
# In VNx's CMAC
_RX_STATUS = 0x204
# In AuroraFlow
_CORE_STATUS, _CHANNEL_UP = 0x20, 0x1000


def vnx_steps(port: int, end: End) -> list[Step]:
    """Sets the addresses and socket 0, which is the only one that is valid, then waits for the carrier."""
    layer, own = _network_layer(port), int(end.own.ip)
    socket = (int(end.peer.ip), end.peer.port, end.own.port, 1)
    registers = {
        _MAC: end.own.mac & 0xFFFFFFFF,
        _MAC + 4: end.own.mac >> 32,
        _IP: own,
        _GATEWAY: own & ~0xFF | 1,
    }
    registers |= {_SOCKETS + 8 * SOCKET_ENTRIES * column: value for column, value in enumerate(socket)}
    return [
        ("expect", layer, _SOCKET_COUNT, 0xFFFF, SOCKET_ENTRIES),
        *(("write", layer, offset, value) for offset, value in registers.items()),
        ("expect", f"cmac_{port}:{{cmac_{port}}}", _RX_STATUS, 1, 1),
    ]


def arp_steps(port: int) -> list[Step]:
    """Returns a pulse that makes VNx seek its neighbours."""
    return [("write", _network_layer(port), _ARP_DISCOVERY, level) for level in (0, 1, 0)]


def aurora_steps(port: int) -> list[Step]:
    return [("expect", f"aurora_flow_{port}:{{aurora_flow_{port}}}", _CORE_STATUS, _CHANNEL_UP, _CHANNEL_UP)]


def _network_layer(port: int) -> str:
    return f"{NETWORK_LAYER}:{{{NETWORK_LAYER}_{port}}}"

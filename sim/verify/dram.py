"""Models a mover's DRAM with cocotbext-axi's AxiRam, which also checks the rules of AXI4's bursts."""

import logging
from typing import Any

import numpy as np
from cocotbext.axi import AxiBus, AxiRam  # type: ignore[import-untyped]

from gradchain.hwgen.rtl.buses import PAGE_BYTES

_ADDRESSES = 1 << 62


class _Region:
    """Holds random bytes at a random base. AxiRam answers with an error where this raises one."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self.base = int(random.integers((_ADDRESSES - size) // PAGE_BYTES)) * PAGE_BYTES
        self._bytes = bytearray(random.bytes(size))

    def __len__(self) -> int:
        return _ADDRESSES

    def __getitem__(self, addresses: slice) -> bytearray:
        return self._bytes[self._inside(addresses)]

    def __setitem__(self, addresses: slice, data: bytes) -> None:
        self._bytes[self._inside(addresses)] = data

    def _inside(self, addresses: slice) -> slice:
        start, stop = addresses.start - self.base, addresses.stop - self.base
        if start < 0 or stop > len(self._bytes):
            raise IndexError(addresses)
        return slice(start, stop)


def attach_ram(joint: Any, clock: Any, size: int, random: np.random.Generator) -> None:
    logging.getLogger(f"cocotb.{joint._name}").setLevel(logging.ERROR)  # it would log every burst
    region = _Region(size, random)
    joint.axi_base.value = region.base
    AxiRam(AxiBus.from_prefix(joint, "axi"), clock, mem=region)

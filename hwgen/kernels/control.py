"""Defines the kernels that hand out a board's commands and gather its reports."""

from collections.abc import Mapping

from gradchain.hwgen.kernels.base import Cycles, KernelSpec, Ports, Sizes, Terms, input_bits
from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import Traits

_MOST_RUNS = 2  # A batch has a run before a swap of banks, and one after it.


class Dispatch(KernelSpec):
    template = "kernels/dispatch"
    rams, dsps, endpoint, traits = (), 0, None, Traits(transport="dispatch")
    source: Stream
    local: Mapping[str, Stream]  # by port, in the order of their addresses
    onward: Stream | None
    first_address: int
    endpoints: int  # in the whole chain

    def ports(self) -> Ports:
        return {"commands": self.source}, {**self.local, "onward": self.onward}

    def cycles(self) -> Cycles:
        return 0, _MOST_RUNS * self.endpoints

    def lut_terms(self) -> Terms:
        return {"outputs": len(self.local) + bool(self.onward)}

    def sizes(self) -> Sizes:
        addresses = {port: address for address, port in enumerate(self.local, self.first_address)}
        return {"addresses": addresses, "first_onward": self.first_address + len(self.local)}


class Collect(KernelSpec):
    template = "kernels/collect"
    rams, dsps, endpoint, traits = (), 0, None, Traits(transport="collect")
    lut_terms = input_bits
    local: Mapping[str, Stream]  # by port
    further: Stream | None
    reports: Stream
    reporters: int  # in the whole chain

    def ports(self) -> Ports:
        return {**self.local, "further": self.further}, {"reports": self.reports}

    def cycles(self) -> Cycles:
        return 0, self.reporters

"""Wires the lowered kernels into boards, and the boards into a chain."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradchain.hwgen.design.checksums import digest
from gradchain.hwgen.design.sections import sections
from gradchain.hwgen.lower import Module, library
from gradchain.hwgen.manifest import Kernel, Manifest, TopLevel
from gradchain.hwgen.render import render
from gradchain.hwgen.rtl.buses import Bus, DramPort, dram_ports
from gradchain.hwgen.rtl.kernels import DistinctKernel, distinct_kernels
from gradchain.hwgen.support.errors import InputError

CHAIN = "chain"  # This module holds every board.


@dataclass(frozen=True)
class _Instance:
    module: str
    parameters: dict[str, int]
    connections: dict[str, str]  # Each port is joined to these signals.
    dram: DramPort | None


class DesignRtl:
    """The kernels come from their C++ as it is on disk, and the wiring from the manifest.

    Sets of files are text by file name, with each module before its users. Checks get one from `open_rtl`.
    """

    def __init__(self, design: Path, manifest: Manifest) -> None:
        self.design, self.manifest = design, manifest
        for board in manifest.boards:
            self._check_untouched(board)
        self.distinct = distinct_kernels(design, manifest)
        self._by_kernel = {kernel.name: group for group in self.distinct for kernel in group.instances}
        inputs = {*manifest.from_host, *(wire.sink for wire in manifest.wires)}
        self.buses = {stream.name: Bus(stream, stream.name in inputs) for stream in manifest.streams}
        self.drams = dram_ports(manifest)

    def distinct_of(self, kernel: Kernel) -> DistinctKernel:
        return self._by_kernel[kernel.name]

    def module(self, kernel: Kernel) -> Module:
        """Returns the module that this kernel is an instance of. It may bear the name of another kernel."""
        module = self.distinct_of(kernel).module
        found = [(port.direction, port.name, port.type, port.lanes) for port in module.ports]
        planned = [
            (direction, port, self.buses[name].stream.type, self.buses[name].stream.lanes)
            for direction, ports in (("input", kernel.inputs), ("output", kernel.outputs))
            for port, name in ports.items()
        ]
        if found != planned:
            listed = ", ".join("{} {} ({} x {})".format(*port) for port in planned)
            raise InputError(
                f"{self.design / kernel.file} does not have the ports that the design connects. "
                f"Give it these, in this order: {listed}."
            )
        return module

    def parameters(self, kernel: Kernel) -> dict[str, int]:
        """Returns the parameters that set the depths of a kernel's output FIFOs."""
        return {
            name: value
            for port in self.module(kernel).ports
            if port.direction == "output"
            for stream in [self.buses[kernel.outputs[port.name]].stream]
            for name, value in port.fifo_parameters(stream.depth, stream.ultra).items()
        }

    def kernel_files(self, kernels: Iterable[Kernel]) -> dict[str, str]:
        return library() | {f"{module.name}.sv": module.verilog for module in map(self.module, kernels)}

    def board_files(self, board: TopLevel) -> dict[str, str]:
        """The top module has the board's name, and `clk`, `rst`, a bus for each port and its movers' DRAM."""
        index = self.manifest.boards.index(board)
        kernels = [kernel for kernel in self.manifest.kernels if kernel.board == index]
        top = render(
            "rtl/board.sv.j2",
            name=board.name,
            ports=[self.buses[name] for name in board.ports],
            sections=sections(self.manifest.network, kernels),
            inner={name: bus for name, bus in self.buses.items() if name not in board.ports},
            drams=[self.drams[kernel.name] for kernel in kernels if kernel.dram],
            instances={kernel.name: self._instance(kernel) for kernel in kernels},
            routes=self._routes(kernels),
        )
        return self.kernel_files(kernels) | {f"{board.name}.sv": top}

    def chain_files(self) -> dict[str, str]:
        """The top module, CHAIN, has every board's ports: the host's, the DRAM's and both ends of each wire.

        Whoever drives it joins each wire's `source` to its `sink`, through a model of their own.
        """
        files: dict[str, str] = {}
        for board in self.manifest.boards:
            files |= self.board_files(board)
        boards = {board.name: [self.buses[name] for name in board.ports] for board in self.manifest.boards}
        top = render(
            "rtl/chain.sv.j2", name=CHAIN, boards=boards, drams=self.drams.values(), wires=self.manifest.wires
        )
        return files | {f"{CHAIN}.sv": top}

    def _routes(self, kernels: Sequence[Kernel]) -> dict[str, str]:
        """Says in words where each stream of a board comes from and goes to."""
        writers = dict.fromkeys(self.manifest.from_host, "the host")
        readers = dict.fromkeys(self.manifest.to_host, "the host")
        for wire in self.manifest.wires:
            writers[wire.sink] = readers[wire.source] = f"the wire {wire.name}"
        for kernel in kernels:
            writers |= {name: f"{kernel.name}.{port}" for port, name in kernel.outputs.items()}
            readers |= {name: f"{kernel.name}.{port}" for port, name in kernel.inputs.items()}
        return {name: f"from {writers[name]} to {readers[name]}" for name in writers if name in readers}

    def _instance(self, kernel: Kernel) -> _Instance:
        signals = {port: self.buses[name].inside for port, name in kernel.ports.items()}
        module, dram = self.module(kernel).name, self.drams.get(kernel.name)
        return _Instance(module, self.parameters(kernel), signals, dram)

    def _check_untouched(self, board: TopLevel) -> None:
        path = self.design / board.file
        if not path.is_file() or digest(path.read_bytes()) != self.manifest.files.get(board.file):
            raise InputError(
                f"{path} is not as it was generated, and the Verilog would not follow it: "
                "its wiring comes from the manifest. Restore that file, or generate the design again."
            )

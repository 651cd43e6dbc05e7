"""Single kernels of planned designs, for the benches that synthesise them."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.kernels.base import Kernel
from gradchain.hwgen.lower import Module, lower
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import Request, make_request
from gradchain.hwgen.render import BUILT_IN
from gradchain.hwgen.targets.sources import design_files


class Sample(NamedTuple):
    folder: Path
    request: Request
    kernel: Kernel

    @property
    def kind(self) -> str:
        """Names its template, and the form of one whose forms differ much."""
        spec = self.kernel.spec
        name = spec.template.rpartition("/")[2]
        if name == "statistics":
            return spec.lut_row
        return f"streamed_{name}" if getattr(spec, "streamed", False) else name

    def lowered(self) -> tuple[Module, dict[str, int]]:
        """From its template as that now is, with the parameters of its FIFOs."""
        source = self.folder / f"{self.kernel.name}.cpp"
        source.write_text(BUILT_IN.render_kernel(self.kernel))
        module, parameters = lower(source, [self.folder / "include"]), {}
        for port in module.ports:
            if stream := self.kernel.outputs.get(port.name):
                parameters |= port.fifo_parameters(stream.depth, stream.ultra)
        return module, parameters


def planned_kernels(folder: Path, network: str | Network, **options: Any) -> list[Sample]:
    """All but the DRAM movers. The plan stays in the folder, so that new costs do not change the samples."""
    if not (saved := folder / "kernels.pickle").exists():
        plan = make_plan(make_request(builtin(network) if isinstance(network, str) else network, **options))
        (folder / "include").mkdir(parents=True, exist_ok=True)
        for path, text in design_files(plan).items():
            if path.startswith("include/"):
                (folder / path).write_text(text)
        saved.write_bytes(pickle.dumps((plan.request, plan.netlist.kernels)))
    request, kernels = pickle.loads(saved.read_bytes())
    return [Sample(folder, request, kernel) for kernel in kernels if not kernel.dram]

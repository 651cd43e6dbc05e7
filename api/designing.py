"""`plan` and `generate`."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Unpack

from gradchain.hwgen.design import design_files
from gradchain.hwgen.folder import replaceable_files, write_design
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.manifest import Manifest, Summary, read_manifest
from gradchain.hwgen.plan.planner import Plan, make_plan
from gradchain.hwgen.plan.request import PlanOptions, make_request
from gradchain.hwgen.plan.summary import summarise

Model = str | Network
AnyPath = str | PathLike[str]


@dataclass(frozen=True)
class Design:
    """A folder that `generate` wrote."""

    path: Path
    manifest: Manifest

    @classmethod
    def open(cls, design: "Design | AnyPath") -> "Design":
        path = Path(design).expanduser()
        return cls(path, read_manifest(path))

    @property
    def summary(self) -> Summary:
        return self.manifest.summary

    def __fspath__(self) -> str:
        return str(self.path)


def plan(model: Model, **options: Unpack[PlanOptions]) -> Summary:
    """Map a network to a chain of boards, and predict its rate."""
    return summarise(_plan(model, options))


def generate(model: Model, *, out: AnyPath, **options: Unpack[PlanOptions]) -> Design:
    """Plan, then write every board's sources and the manifest.

    `out` may be new, empty, or an earlier design that nobody has edited.
    """
    folder = Path(out).expanduser()
    replaceable_files(folder)
    write_design(design_files(_plan(model, options)), folder)
    return Design.open(folder)


def _plan(model: Model, options: PlanOptions) -> Plan:
    return make_plan(make_request(model if isinstance(model, Network) else builtin(model), **options))

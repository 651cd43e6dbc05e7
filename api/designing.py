"""`plan`, `sweep`, `split`, `generate` and `lower`."""

import os
import sys
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union, Unpack

from gradchain.hwgen import defaults
from gradchain.hwgen.errors import InputError
from gradchain.hwgen.folder import replaceable_files, write_design
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import BUILTINS
from gradchain.hwgen.graph.task import Loss
from gradchain.hwgen.importers import Imported, InputShape, Model, import_model
from gradchain.hwgen.importers.model import Weights
from gradchain.hwgen.importers.stored import read_imported, with_weights
from gradchain.hwgen.manifest import FILE_NAME, Manifest, Summary, read_manifest
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.paths import user_path
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.recorded import recorded_request
from gradchain.hwgen.plan.request import PlanOptions, Request, make_request
from gradchain.hwgen.plan.scaling import SweepPoint, sweep_around
from gradchain.hwgen.plan.splitting import Split, split_boards
from gradchain.hwgen.plan.summary import summarise
from gradchain.hwgen.progress import CountProgress
from gradchain.hwgen.seal import with_files

# The templates and the lowering are imported where they are used, so that `plan` starts without them.
if TYPE_CHECKING:
    from gradchain.host.run import Run
    from gradchain.hwgen.render import Templates

AnyPath = str | PathLike[str]
# A run, or its folder, stands for its trained network, forward only.
ModelOrRun = Union[Model, "Run"]


@dataclass(frozen=True)
class Design:
    """A folder that `generate` wrote."""

    path: Path
    manifest: Manifest = field(repr=False)

    @classmethod
    def open(cls, design: "Design | AnyPath") -> "Design":
        path = user_path(design)
        return cls(path, read_manifest(path))

    @property
    def summary(self) -> Summary:
        return self.manifest.summary

    @property
    def verilog(self) -> Path:
        """Where the target "verilog", or `lower`, puts the SystemVerilog and each board's file list."""
        from gradchain.hwgen.rtl import VERILOG_FOLDER

        return self.path / VERILOG_FOLDER

    def imported(self) -> Imported:
        """The network, its starting weights, and their place in the model's `state_dict`."""
        return read_imported(self.path, self.manifest)

    def weights(self) -> Weights | None:
        """Those of the model that it was generated from. A built-in network has none."""
        return self.imported().weights

    def _repr_html_(self) -> str:
        from gradchain.hwgen.report.boards import plan_html

        return plan_html(self.summary, self.manifest.network)

    def __fspath__(self) -> str:
        return str(self.path)


def plan(
    model: ModelOrRun,
    *,
    input_shape: InputShape | None = None,
    loss: Loss | None = None,
    forward_only: bool = False,
    templates: AnyPath | None = None,
    **options: Unpack[PlanOptions],
) -> Summary:
    """Map a network to a chain of boards, and predict its rate. It takes `generate`'s options."""
    _templates(templates)
    return summarise(make_plan(_request(model, input_shape, loss, forward_only, options)[0]))


def sweep(
    model: ModelOrRun,
    *,
    input_shape: InputShape | None = None,
    loss: Loss | None = None,
    forward_only: bool = False,
    progress: CountProgress | None = None,
    templates: AnyPath | None = None,
    **options: Unpack[PlanOptions],
) -> list[SweepPoint]:
    """The predicted rate on shorter and longer chains than `plan`'s, and on slower and faster links."""
    _templates(templates)
    return sweep_around(_request(model, input_shape, loss, forward_only, options)[0], progress)


def split(
    model: ModelOrRun,
    *,
    input_shape: InputShape | None = None,
    loss: Loss | None = None,
    forward_only: bool = False,
    progress: CountProgress | None = None,
    templates: AnyPath | None = None,
    **options: Unpack[PlanOptions],
) -> list[Split]:
    """The predicted rate of `boards` boards as one chain, and as ever more replicas of a shorter one."""
    _templates(templates)
    return split_boards(
        _request(model, input_shape, loss, forward_only, options)[0],
        options.get("network_gbps", defaults.NETWORK_GBPS),
        progress,
    )


def generate(
    model: ModelOrRun,
    *,
    input_shape: InputShape | None = None,
    loss: Loss | None = None,
    forward_only: bool = False,
    out: AnyPath,
    templates: AnyPath | None = None,
    **options: Unpack[PlanOptions],
) -> Design:
    """Plan, then write every board's sources, the model's weights and the manifest.

    `out` may be new, empty, or an earlier design that nobody has edited. The target "verilog" adds
    each board's SystemVerilog. Files in the folder `templates` replace the templates of the same name.
    `loss` is "cross-entropy" or "mse". A `forward_only` design, as one from a run is, serves `predict`.
    """
    folder = user_path(out)
    replaceable_files(folder)
    chosen = _templates(templates)
    request, imported, run = _request(model, input_shape, loss, forward_only, options)
    files = with_weights(_sources(request, chosen), imported)
    if run:
        from gradchain.host.trained import TRAINED_FILE, Trained

        files = with_files(files, {TRAINED_FILE: Trained.of(run).to_bytes()})
    write_design(files, folder)
    return Design.open(folder)


def lower(design: Design | AnyPath) -> Design:
    """Write a design's SystemVerilog from its C++ as it now is."""
    from gradchain.hwgen.rtl import rewrite_verilog

    design = Design.open(design)
    rewrite_verilog(design.path, design.manifest)
    return Design.open(design)


def forward_twin(
    design: Design | None, network: Network, precision: Precision, out: AnyPath, *, intel: bool
) -> Design:
    """A forward-only design with no weights, on a training design's boards or else on one board."""
    if design:
        request = replace(recorded_request(design.manifest), network=network, whole=None)
    else:
        request = make_request(network, precision=precision, board="520n" if intel else defaults.BOARD)
    write_design(_sources(request, None), user_path(out))
    return Design.open(out)


def design_or_run(subject: "Design | Run | AnyPath") -> "Design | Run":
    from gradchain.host.run import Run
    from gradchain.host.saving.checkpoint import CHECKPOINT_FILE

    if isinstance(subject, Run):
        return subject
    folder = user_path(subject)
    if os.path.exists(folder / FILE_NAME):
        return Design.open(folder)
    if os.path.exists(folder / CHECKPOINT_FILE):
        return Run.load(folder)
    raise InputError(
        f"{folder} is neither a design nor a run: it has no {FILE_NAME} and no {CHECKPOINT_FILE}. "
        "Name a folder that `generate` or `train` wrote."
    )


def names_a_run(subject: object) -> bool:
    """A folder that merely shares a built-in network's name does not."""
    if not isinstance(subject, str | PathLike) or subject in list(BUILTINS):
        return False
    if not user_path(subject).is_dir():  # which spares `plan` the import
        return False
    from gradchain.host.saving.checkpoint import CHECKPOINT_FILE

    return (user_path(subject) / CHECKPOINT_FILE).exists()


def _as_run(model: Any) -> "Run | None":
    # The host's modules take a while to load, and whoever holds a run has loaded them.
    if not names_a_run(model) and "gradchain.host.run" not in sys.modules:
        return None
    from gradchain.host.run import Run

    if isinstance(model, Run):
        return model
    return Run.load(model) if names_a_run(model) else None


def _request(
    model: Any, input_shape: InputShape | None, loss: Loss | None, forward_only: bool, options: PlanOptions
) -> tuple[Request, Imported, "Run | None"]:
    precision = options.get("precision")
    if run := _as_run(model):
        for name, given, own in (("loss", loss, run.network.loss), ("precision", precision, run.precision)):
            if given not in (None, own):
                raise InputError(f"The run's {name} is {own}, and cannot become {given}. Leave it out.")
        network = import_model(run.network, input_shape, forward_only=True).network
        imported, precision = Imported(network, run.weights(), run.checkpoint.layout), run.precision
    else:
        imported = import_model(model, input_shape, loss, forward_only)
    options = {**options, "precision": defaults.PRECISION if precision is None else precision}
    return make_request(imported.network, **options), imported, run


def _sources(request: Request, templates: "Templates | None") -> dict[str, str]:
    from gradchain.hwgen.design import design_files
    from gradchain.hwgen.intel import with_intel
    from gradchain.hwgen.render import BUILT_IN
    from gradchain.hwgen.rtl import with_verilog

    templates = templates or BUILT_IN
    files = design_files(make_plan(request), templates)
    if request.board.target == "intel":
        return with_intel(files, request.board.platform, templates)
    return with_verilog(files) if request.board.target == "verilog" else files


def _templates(templates: AnyPath | None) -> "Templates | None":
    """Refuses a bad choice of sources before any planning is done."""
    if templates is None:
        return None
    from gradchain.hwgen.render import Templates

    return Templates(user_path(templates))

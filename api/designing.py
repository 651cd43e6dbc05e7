"""Implements `plan`, `sweep`, `split`, `generate` and `lower`."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Union, Unpack

from gradchain.host.saving import CHECKPOINT_FILE
from gradchain.hwgen.design.checksums import with_files
from gradchain.hwgen.design.folder import DesignFolder, write_design
from gradchain.hwgen.design.migration import check_templates, left_behind, migrate, stored_weights
from gradchain.hwgen.design.origin import Origin, read_origin
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import BUILTINS
from gradchain.hwgen.importers import Imported, InputShape, Model, import_model
from gradchain.hwgen.importers.model import Weights
from gradchain.hwgen.importers.stored import read_imported, with_weights
from gradchain.hwgen.manifest import FILE_NAME, Manifest, OldDesign, Summary, read_manifest
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.plan.planner import before_offload, make_plan
from gradchain.hwgen.plan.recorded import recorded_request
from gradchain.hwgen.plan.request import PlanOptions, Request, make_request
from gradchain.hwgen.plan.scaling import SweepPoint, sweep_around
from gradchain.hwgen.plan.splitting import Split, split_boards
from gradchain.hwgen.plan.summary import summarise
from gradchain.hwgen.precision.choice import PrecisionChoice, choose_precision
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError, log
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import CountProgress

# The templates and the lowering are imported where they are used, so that `plan` starts without them.
if TYPE_CHECKING:
    from gradchain.host.run import Run
    from gradchain.hwgen.render import Templates

AnyPath = str | PathLike[str]
# A run, or its folder, stands for its trained network, forward only. A design stands for what it was made of.
ModelOrRun = Union[Model, "Run"]


class Plan(Summary):
    """Holds a plan's figures, and shows them in a notebook."""

    def __eq__(self, other: object) -> bool:
        """It equals the manifest's record of the same figures, which pydantic would tell apart by class."""
        return isinstance(other, Summary) and vars(self) == vars(other)

    def _repr_html_(self) -> str:
        from gradchain.hwgen.report.boards import plan_html

        return plan_html(self)


@dataclass(frozen=True)
class Design:
    """Stands for a folder that `generate` wrote."""

    path: Path
    manifest: Manifest = field(repr=False)

    @classmethod
    def open(cls, design: "Design | AnyPath") -> "Design":
        """A design of an earlier release is first generated again in its place, where that loses nothing."""
        path = user_path(design)
        try:
            return cls(path, read_manifest(path))
        except OldDesign:
            migrate(path, lambda origin: _files(_from_design(path, origin, {})))
        return cls(path, read_manifest(path))

    @property
    def summary(self) -> Plan:
        return Plan(**vars(self.manifest.summary))

    @property
    def verilog(self) -> Path:
        """This is where the target "verilog", or `lower`, puts the SystemVerilog and the file lists."""
        from gradchain.hwgen.rtl import VERILOG_FOLDER

        return self.path / VERILOG_FOLDER

    def imported(self) -> Imported:
        """Returns the network, its starting weights, and their place in the model's `state_dict`."""
        return read_imported(self.path, self.manifest)

    def weights(self) -> Weights | None:
        """Return the weights of the model that it was generated from. A built-in network has none."""
        return self.imported().weights

    def _repr_html_(self) -> str:
        from gradchain.hwgen.report.boards import plan_html

        return plan_html(self.summary, self.manifest.network)

    def __fspath__(self) -> str:
        return str(self.path)


@dataclass(frozen=True)
class _Job:
    """Holds a request, and says where its design's weights come from."""

    request: Request
    imported: Imported | None = None
    run: "Run | None" = None
    earlier: tuple[Path, Origin] | None = None
    templates: "Templates | None" = None


class ModelOptions(PlanOptions, total=False):
    """Adds the keywords that say how a model is read, and which templates write it."""

    input_shape: InputShape | None
    loss: str | None
    forward_only: bool
    templates: AnyPath | None


def plan(model: ModelOrRun, **options: Unpack[ModelOptions]) -> Plan:
    """Map a network to a chain of boards, and predict its rate. It takes `generate`'s options."""
    return Plan(**vars(summarise(make_plan(_job(model, **options).request))))


def sweep(
    model: ModelOrRun, *, progress: CountProgress | None = None, **options: Unpack[ModelOptions]
) -> list[SweepPoint]:
    """Predict the rate on shorter and longer chains than `plan`'s, and on slower and faster links."""
    return sweep_around(_job(model, **options).request, progress)


def split(
    model: ModelOrRun, *, progress: CountProgress | None = None, **options: Unpack[ModelOptions]
) -> list[Split]:
    """Predict the rate of `boards` boards as one chain, and as ever more replicas of a shorter one."""
    network_gbps = options.get("network_gbps", defaults.NETWORK_GBPS)
    return split_boards(_job(model, **options).request, network_gbps, progress)


def generate(model: ModelOrRun, *, out: AnyPath, **options: Unpack[ModelOptions]) -> Design:
    """Plan, then write every board's sources, the model's weights and the manifest.

    `out` may be new, empty, or an earlier design that nobody has edited. The target "verilog" adds
    each board's SystemVerilog. Files in the folder `templates` replace the templates of the same name.
    A PyTorch model needs its `input_shape`. `loss` is "cross-entropy" or "mse". A `forward_only` design,
    as one from a run is, serves `predict`. docs/planning.md has the other options.
    A design as the model is generated again, with its own weights and any options that are not given.
    """
    folder = DesignFolder(user_path(out))
    job = _job(model, **options)
    given = job.templates is not None
    if job.earlier:
        check_templates(*job.earlier, folder.path, given=given)
    files = _files(job)
    left = left_behind(*job.earlier, files, templates_given=given) if job.earlier else []
    write_design(files, folder)
    for line in left:
        log.warning("%s", line)
    return Design.open(folder.path)


def lower(design: Design | AnyPath) -> Design:
    """Write a design's SystemVerilog from its C++ as it now is."""
    from gradchain.hwgen.rtl import rewrite_verilog

    design = Design.open(design)
    rewrite_verilog(design.path, design.manifest)
    return Design.open(design)


def forward_only_design(
    design: Design | None, network: Network, precision: Precision, out: AnyPath, *, intel: bool
) -> Design:
    """Writes a forward-only design with no weights, on a training design's boards or else on one board."""
    if design:
        request = replace(recorded_request(design.manifest), network=network, whole=None)
    else:
        request = make_request(network, precision=precision, board="520n" if intel else defaults.BOARD)
    write_design(_sources(request, None), user_path(out))
    return Design.open(out)


def design_or_run(subject: "Design | Run | AnyPath") -> "Design | Run":
    from gradchain.host.run import Run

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
    return _holds(subject, CHECKPOINT_FILE)


def _holds(subject: object, name: str) -> bool:
    """A folder that merely shares a built-in network's name holds nothing."""
    if not isinstance(subject, str | PathLike) or subject in list(BUILTINS):
        return False
    return os.path.exists(os.path.join(user_path(subject), name))


def _as_run(model: Any) -> "Run | None":
    # The host's modules take a while to load, and whoever holds a run has loaded them.
    if not names_a_run(model) and "gradchain.host.run" not in sys.modules:
        return None
    from gradchain.host.run import Run

    if isinstance(model, Run):
        return model
    return Run.load(model) if names_a_run(model) else None


def _job(
    model: Any,
    *,
    input_shape: InputShape | None = None,
    loss: str | None = None,
    forward_only: bool = False,
    templates: AnyPath | None = None,
    **options: Unpack[PlanOptions],
) -> _Job:
    chosen = None
    if templates is not None:  # A bad folder is refused before any planning is done.
        from gradchain.hwgen.render import Templates

        chosen = Templates(user_path(templates))
    given: dict[str, Any] = {name: value for name, value in options.items() if value is not None}
    asked = given.pop("precision", defaults.PRECISION)
    if run := _as_run(model):
        _check_kept("run", run, loss, asked)
        network = import_model(run.network, input_shape, forward_only=True).network
        request = make_request(
            network, precision=PrecisionChoice(run.precision, "the run trained at it"), **given
        )
        return _Job(request, Imported(network, run.weights(), run.checkpoint.layout), run, templates=chosen)
    if _holds(model, FILE_NAME):
        origin = read_origin(design := user_path(model))
        _check_kept("design", origin, loss, asked)
        if import_model(origin.network, input_shape, forward_only=forward_only).network != origin.network:
            raise InputError(f"{design} is a design for training. Make a forward-only one from its run.")
        return replace(_from_design(design, origin, given), templates=chosen)
    imported = import_model(model, input_shape, loss, forward_only)
    choice = choose_precision(asked, imported.network, imported.weights)
    return _Job(make_request(imported.network, precision=choice, **given), imported, templates=chosen)


def _check_kept(kind: str, source: "Run | Origin", loss: str | None, precision: str) -> None:
    for name, given, own in (
        ("loss", loss, source.network.loss),
        ("precision", None if precision == "auto" else precision, source.precision),
    ):
        if given not in (None, own):
            raise InputError(f"The {kind}'s {name} is {own}, and cannot become {given}. Leave it out.")


def _from_design(design: Path, origin: Origin, changes: dict[str, Any]) -> _Job:
    choice = PrecisionChoice(origin.precision, origin.precision_reason)
    request = make_request(origin.network, precision=choice, **origin.options(changes))
    if "board_dsp" not in changes:
        request = before_offload(request)
    return _Job(request, earlier=(design, origin))


def _files(job: _Job) -> Mapping[str, str | bytes]:
    from gradchain.hwgen.rtl import VERILOG_FOLDER, with_verilog

    sources = _sources(job.request, job.templates)
    if job.earlier:
        design, origin = job.earlier
        lowered = any(name.startswith(f"{VERILOG_FOLDER}/") for name in origin.files)
        if lowered and "verilog" not in (origin.board.target, job.request.board.target):
            sources = with_verilog(sources)
        return with_files(sources, stored_weights(design, origin))
    assert job.imported
    files = with_weights(sources, job.imported)
    if job.run:
        from gradchain.host.prediction.trained import TRAINED_FILE, Trained

        files = with_files(files, {TRAINED_FILE: Trained.of(job.run).to_bytes()})
    return files


def _sources(request: Request, templates: "Templates | None") -> dict[str, str]:
    from gradchain.hwgen.render import BUILT_IN
    from gradchain.hwgen.rtl import with_verilog
    from gradchain.hwgen.targets.intel import with_intel
    from gradchain.hwgen.targets.sources import design_files

    templates = templates or BUILT_IN
    files = design_files(make_plan(request), templates)
    if request.board.target == "intel":
        return with_intel(files, request.board.platform, templates)
    return with_verilog(files) if request.board.target == "verilog" else files

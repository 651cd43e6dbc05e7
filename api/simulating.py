"""Implements `simulate`."""

import os
from tempfile import TemporaryDirectory
from typing import Unpack

from gradchain.designing import AnyPath, Design, ModelOptions, ModelOrRun, generate, names_a_run
from gradchain.hwgen.manifest import FILE_NAME
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path
from gradchain.sim import timed


def simulate(
    subject: ModelOrRun | Design | AnyPath,
    *,
    grain: int | None = None,
    batches: int | None = None,
    progress: timed.Progress | None = None,
    **options: Unpack[ModelOptions],
) -> timed.Simulation:
    """Time a design as it is on disk, or a model with `generate`'s options. A deadlock raises RunError.

    `grain` is the cycles in a tick of the replay, and `batches` is how many are run, the first to warm up.
    """
    if names_a_run(subject) or not (isinstance(subject, str | os.PathLike) and _names_a_design(subject)):
        with TemporaryDirectory(prefix="gradchain-") as folder:
            design = generate(subject, out=folder, **options)
            return simulate(design, grain=grain, batches=batches, progress=progress)
    assert isinstance(subject, str | os.PathLike)
    design = Design.open(subject)
    unset = (("precision", "auto"), ("forward_only", False))  # These leave the design as it is.
    if fixed := [name for name, value in options.items() if value is not None and (name, value) not in unset]:
        raise InputError(
            f"{design.path} is a design, so its {fixed[0].replace('_', ' ')} cannot change. "
            "Leave that option out, or simulate the model instead."
        )
    return timed.simulate(design.path, design.manifest, grain=grain, batches=batches, progress=progress)


def _names_a_design(name: AnyPath) -> bool:
    """Tells a design from a model. A folder that merely shares a model's name is no design."""
    path = user_path(name)
    return (path / FILE_NAME).exists() or (path.name != name and (path.is_dir() or not path.suffix))

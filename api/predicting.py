"""Implements `predict`."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any, Literal

import numpy as np

from gradchain.designing import AnyPath, Design, design_or_run, forward_only_design
from gradchain.devices import DeviceChoice, DeviceName
from gradchain.host.cluster.job import serve_unless_first
from gradchain.host.data import DataOptions
from gradchain.host.data.inputs import Inputs, load_inputs
from gradchain.host.data.options import Bits, PerChannel, Resize
from gradchain.host.data.samples import bits_of
from gradchain.host.device.interface import Device
from gradchain.host.prediction import loop
from gradchain.host.prediction.loop import Prediction
from gradchain.host.prediction.trained import Preparation, Trained
from gradchain.host.run import Run
from gradchain.hwgen.graph import Network
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.plan.request import forward_batch_size
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import CountProgress, no_progress
from gradchain.sim.reference import ReferenceDevice

_INPUTS_LOOKED_AT = 16  # to tell pixels from normalised values


def predict(
    design: Design | Run | AnyPath,
    data: Any,
    *,
    run: Run | AnyPath | None = None,
    device: DeviceName = defaults.DEVICE,
    cluster: AnyPath | None = None,
    accelerator: str | None = None,
    exact: bool = False,
    calibration: Any = None,
    resize: Resize | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    progress: CountProgress | None = None,
    read_progress: CountProgress | None = None,
    build_progress: CountProgress | None = None,
) -> Prediction:
    """Return each input's class or values. Every device gives the same bits.

    The weights are `run`'s, or else the design's own. `design` may be a run itself. Exponents are those that
    training ended with, or else they are fitted to `calibration`, or else to `data`.
    docs/regression.md has the forms that the inputs may take.
    """
    serve_unless_first()
    choice = DeviceChoice(
        device, exact, cluster=None if cluster is None else user_path(cluster), accelerator=accelerator
    )
    given = DataOptions(resize=resize, mean=mean, std=std)
    opened, run = _subjects(design, run)
    source = opened.manifest if opened else run
    assert source
    network, precision = replace(source.network, forward_only=True), source.precision
    if choice.is_cards and not (opened and opened.manifest.network.forward_only):
        raise InputError(
            "Only a forward-only design sends its outputs to the host. Make one with "
            "`gradchain generate RUN --out DESIGN`, and build it for the cards."
        )
    trained = Trained.of(run) if run else Trained.read(opened.path, opened.manifest) if opened else None
    preparation = trained.preparation if trained else Preparation()
    options = DataOptions(resize=resize or preparation.resize, label_column=preparation.label_column)
    # A mean and std give a scale to pixels that are deeper than training's.
    as_trained = _depth(preparation) == 16 or (preparation.of_bytes and mean is None)
    bits: Bits | Literal["own"] = preparation.pixel_bits if as_trained else "own"
    inputs = load_inputs(data, network, options, preparation.columns, read_progress or no_progress, bits)
    preparation = _prepared(preparation, given, inputs, from_training=trained is not None)
    if trained and calibration is None:
        trained = replace(trained, preparation=preparation)
    else:
        weights = run.weights() if run else opened.weights() if opened else None
        if weights is None:
            raise InputError(f"{network.name} is built in, so its design has no weights. Give --run RUN.")
        probes = inputs
        if calibration is not None:
            probes = load_inputs(calibration, network, options, preparation.columns, bits=inputs.bits)
        trained = Trained.calibrated(network, precision, weights, probes, preparation)
    with _opened(choice, opened, network, precision, build_progress) as (chain, batch_size):
        chain.load(trained.states)
        return loop.predict(chain, network, precision, trained, inputs, batch_size, progress)


def _subjects(design: Design | Run | AnyPath, run: Run | AnyPath | None) -> tuple[Design | None, Run | None]:
    if run is not None and not isinstance(run, Run):
        run = Run.load(run)
    opened = design_or_run(design)
    if isinstance(opened, Run):
        if run is not None:
            raise InputError("Two runs are given. Give a design and a run, or only one of them.")
        return None, opened
    manifest = opened.manifest
    if run is None and not manifest.network.forward_only:
        raise InputError(
            f"{opened.path} is a design for training, and holds no trained weights. "
            "Give --run RUN, or generate it with --forward-only."
        )
    if run:
        ours, theirs = (replace(each.network, name="either", forward_only=True) for each in (manifest, run))
        if (ours, manifest.precision) != (theirs, run.precision):
            raise InputError(
                f"The run trained {theirs.loss} {run.network.name} at {run.precision}, which is not the "
                f"network, loss and precision of {opened.path}. Give that design's run, or the run alone."
            )
    return opened, run


def _depth(preparation: Preparation) -> Bits:
    """Returns the bits of the pixels that the run's normalisation is for, or None if it is for floats."""
    return 8 if preparation.of_bytes else 16 if preparation.pixel_bits == 16 else None


def _prepared(
    preparation: Preparation, given: DataOptions, inputs: Inputs, *, from_training: bool
) -> Preparation:
    """Refuses inputs whose scale can only be guessed."""
    first, shape = inputs.take(np.arange(min(len(inputs), _INPUTS_LOOKED_AT))), inputs.network.input_shape
    are_images, bits, trained = shape[1] * shape[2] > 1, bits_of(first), _depth(preparation)
    if from_training and not are_images and not trained:
        bits = None  # a table's measurements may happen to be bytes
    if normalisation := given.normalisation(shape[0], bits):
        return preparation.normalised_by(normalisation)
    if are_images and bits and not trained:
        known = "the run trained on floats" if from_training else "the model does not say how it scales them"
        raise InputError(
            f"{inputs.name} holds {bits}-bit pixels, and {known}. Give --mean and --std as for torchvision's "
            "Normalize: 0 and 1 scale the pixels to 0 to 1."
        )
    if are_images and trained and not np.array_equal(first, first.clip(0, white := 2**trained - 1).round()):
        kind = "bytes" if trained == 8 else "16-bit pixels"
        raise InputError(
            f"{inputs.name} holds fractions or values outside 0 to {white:,}, but the run trained on {kind}. "
            "Give those, or --mean and --std in these inputs' units: 0 and 1 if they are normalised already."
        )
    return preparation


@contextmanager
def _opened(
    choice: DeviceChoice,
    design: Design | None,
    network: Network,
    precision: Precision,
    progress: CountProgress | None,
) -> Iterator[tuple[Device, int]]:
    """Yields a device and its batch size. A training design sends no outputs, so a forward-only one runs."""
    with ExitStack() as stack:
        if choice.name == "reference":
            reference = ReferenceDevice(network, precision, accelerator=choice.accelerator)
            yield reference, forward_batch_size(network)
            return
        if not (design and design.manifest.network.forward_only):
            folder = stack.enter_context(TemporaryDirectory(prefix="gradchain-"))
            design = forward_only_design(
                design, network, precision, folder, intel=choice.name == "intel-emulator"
            )
        yield stack.enter_context(closing(choice.open(design, progress))), design.manifest.batch_size

"""Implements `train` and `demo`."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import fields, replace
from tempfile import TemporaryDirectory

from gradchain.designing import AnyPath, Design, generate
from gradchain.devices import DeviceChoice, DeviceName
from gradchain.host.chain.device import ChainDevice
from gradchain.host.cluster.job import serve_unless_first
from gradchain.host.data import DataOptions, DataSource, load_data
from gradchain.host.data.options import PerChannel, Resize
from gradchain.host.device.interface import Device
from gradchain.host.replicas.device import ReplicatedDevice
from gradchain.host.run import Run
from gradchain.host.saving.folder import RunFolder
from gradchain.host.settings import Schedule, Settings, limited_by
from gradchain.host.training import loop
from gradchain.host.training.accuracy_warning import accuracy_warning
from gradchain.host.training.preparation import check_trainable
from gradchain.host.training.verdict import check_result
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError, log
from gradchain.hwgen.support.paths import user_path
from gradchain.hwgen.support.progress import CountProgress
from gradchain.sim.verilator.wires import Wires

TrainingProgress = Callable[[loop.Progress], None]


def train(
    design: Design | AnyPath,
    *,
    data: DataSource,
    test_data: DataSource | None = None,
    out: AnyPath | None = None,
    resume: bool = False,
    checkpoint_minutes: float = defaults.CHECKPOINT_MINUTES,
    tensorboard: bool = False,
    device: DeviceName = defaults.DEVICE,
    cluster: AnyPath | None = None,
    check_steps: int = 0,
    accelerator: str | None = None,
    exact: bool = False,
    wires: Wires | str | None = None,
    epochs: int | None = None,
    steps: int | None = None,
    lr: float = defaults.LR,
    momentum: float = defaults.MOMENTUM,
    weight_decay: float = 0.0,
    schedule: Schedule = defaults.SCHEDULE,
    seed: int = 0,
    batch_size: int | None = None,
    lag: int | None = None,
    dense_lag: int | None = None,
    lag_warmup: int = defaults.LAG_WARMUP,
    holdout: float | None = None,
    shuffle: bool = True,
    crop: int = 0,
    flip: bool = False,
    resize: Resize | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    label_column: str | None = None,
    standardise: bool = False,
    progress: TrainingProgress | None = None,
    read_progress: CountProgress | None = None,
    build_progress: CountProgress | None = None,
) -> Run:
    """Train a design's network on a device. Every device gives the same bits.

    `exact` runs the emulator with the planned FIFO depths and checks every promise that a kernel makes.
    `wires` gives the cables of the device "verilator" their latency, rate and faults.
    `resume` goes on from the last checkpoint in `out`. docs/data.md has the forms and options of the data.
    A run whose saved weights score far from the device raises RunError once it has written every file, and
    that error's `run` holds it.
    """
    serve_unless_first()
    design = Design.open(design)
    manifest = design.manifest
    check_trainable(manifest.network)
    wires = Wires.parse(wires) if isinstance(wires, str) else wires
    cluster = None if cluster is None else user_path(cluster)
    choice = DeviceChoice(device, exact, wires, cluster, check_steps, accelerator)
    batch_size, lag, dense_lag = limited_by(manifest, batch_size, lag, dense_lag)
    given = locals()
    settings = Settings(**{field.name: given[field.name] for field in fields(Settings)})
    options = DataOptions(**{field.name: given[field.name] for field in fields(DataOptions)})
    if out is None and (resume or tensorboard):
        raise InputError(f"{'resume' if resume else 'tensorboard'} needs the run's folder. Give `out`.")
    with ExitStack() as stack:
        # Refuse what can be refused before the device is built.
        folder = None
        if out is not None:
            folder = RunFolder(
                user_path(out), resume=resume, checkpoint_minutes=checkpoint_minutes, tensorboard=tensorboard
            )
            stack.enter_context(folder)
        resumed = folder.recipe if folder else None
        dataset = load_data(data, manifest.network, options, test_data, read_progress, like=resumed)
        model = design.imported()
        trainer = loop.Trainer(
            model.network, manifest.precision, dataset, settings, model.weights, folder, model.layout
        )
        opened = stack.enter_context(closing(choice.open(design, build_progress)))
        run = _with_counters(trainer.run(choice.checked(opened, design), progress), opened)
        if folder:
            run.write_results(folder.path)
    check_result(run, dataset)
    if hint := accuracy_warning(run, dataset):
        log.warning("%s", hint)
    return run


def _with_counters(run: Run, device: Device) -> Run:
    """Adds what only a chain can count: its links' errors, and its cycles."""
    if isinstance(device, ChainDevice):
        return replace(run, links=device.links.check(), arrivals=tuple(device.arrivals))
    return replace(run, links=device.links()) if isinstance(device, ReplicatedDevice) else run


def demo(*, progress: TrainingProgress | None = None, build_progress: CountProgress | None = None) -> Run:
    """Plan, generate and train `tiny` on two emulated boards, on the digits that come with the install."""
    with TemporaryDirectory() as folder:
        return train(
            generate("tiny", board="vc709", boards=2, out=folder),
            data="digits",
            epochs=12,
            lr=0.05,
            schedule="cosine",
            progress=progress,
            build_progress=build_progress,
        )

"""Implements `compare`."""

from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING

from gradchain.designing import AnyPath, Design, design_or_run
from gradchain.host.data import DataOptions, DataSource, load_data
from gradchain.host.data.options import PerChannel, Resize
from gradchain.host.health.divergence import had_diverged
from gradchain.host.run import Run
from gradchain.host.scales.peaks import OutOfRange
from gradchain.host.settings import Settings
from gradchain.host.start.column_scales import new_start
from gradchain.host.start.weights import equalised
from gradchain.host.training.preparation import as_in_training, check_trainable, seeded_policy
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.extras import require_extra
from gradchain.hwgen.support.progress import CountProgress

if TYPE_CHECKING:
    from gradchain.sim.comparison import Comparison


def compare(
    subject: Design | Run | AnyPath,
    *,
    data: DataSource,
    batch_size: int | None = None,
    seed: int | None = None,
    tolerance: float = defaults.TOLERANCE,
    resize: Resize | None = None,
    mean: PerChannel | None = None,
    std: PerChannel | None = None,
    label_column: str | None = None,
    standardise: bool = False,
    read_progress: CountProgress | None = None,
) -> "Comparison":
    """Compare each layer's activations, errors and gradients with fp32 PyTorch's, on one training batch.

    A design is taken as training would start it. A run is taken as its last checkpoint left it, with its
    exponents and its way of preparing the data.
    """
    require_extra("torch", "Comparing")
    if not isinstance(tolerance, Real) or not 0 <= tolerance < 1:
        raise InputError(f"tolerance is {tolerance!r}. Give a relative error of 0 or more and under 1.")
    options = DataOptions(
        resize=resize, mean=mean, std=std, label_column=label_column, standardise=standardise
    )
    subject = design_or_run(subject)
    if run := subject if isinstance(subject, Run) else None:
        if options != DataOptions():
            raise InputError(
                "A run prepares the data as it did in training. "
                "Leave out resize, mean, std, label_column and standardise."
            )
        network, precision, settings = run.network, run.precision, run.settings
        options = replace(run.checkpoint.record.recipe.options, holdout=None)
    else:
        assert isinstance(subject, Design)
        network, precision = subject.manifest.network, subject.manifest.precision
        settings = Settings(batch_size=subject.manifest.batch_size)
    check_trainable(network)
    chosen = Settings(
        batch_size=settings.batch_size if batch_size is None else batch_size,
        seed=settings.seed if seed is None else seed,
        lag=0,
    )
    recipe = run.checkpoint.record.recipe if run else None
    dataset = load_data(data, network, options, progress=read_progress, like=recipe)
    if run and recipe:
        dataset, weights = as_in_training(dataset, recipe), run.device_weights()
    else:
        assert isinstance(subject, Design)
        start = new_start(network, dataset, subject.weights(), chosen)
        dataset, weights = as_in_training(dataset, start), start.weights
    weights = equalised(network, weights)
    policy = seeded_policy(network, precision, dataset, chosen, weights)
    if run:
        policy.restore(run.checkpoint.record.policy)
    batch = dataset.first(chosen.batch_size, chosen.seed)
    try:
        header = policy.training_header(len(batch), 0, batch.peak(), batch.target_peak())
    except OutOfRange as cause:
        raise had_diverged(cause) from None

    from gradchain.sim.comparison import compare_batch

    states = run.states if run else policy.initial_state
    return compare_batch(network, precision, header, states, weights, batch, float(tolerance))

"""Implements `approximate`, which puts a small network in the place of a function, as Tensorox does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from gradchain.designing import AnyPath, Design, generate
from gradchain.devices import DeviceChoice, DeviceName
from gradchain.host.data import DataOptions, load_data
from gradchain.host.data.function import SampledFunction, Table
from gradchain.host.run import Run
from gradchain.host.settings import Settings
from gradchain.host.training import loop
from gradchain.hwgen.design.folder import DesignFolder
from gradchain.hwgen.graph import Dense, Layer, Network, ReLU
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.plan.request import PlanOptions, make_request
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError, RunError
from gradchain.hwgen.support.paths import user_path
from gradchain.predicting import predict
from gradchain.running import train
from gradchain.sim.reference import ReferenceDevice

# The widths of the hidden layers. They are tried in the order of their multiplications.
_ONE_LAYER = ((4,), (8,), (16,), (32,))
_TWO_LAYERS = ((8, 8), (16, 8), (16, 16), (32, 16), (32, 32), (64, 32), (64, 64), (128, 64))
_SHAPES = ((), *_ONE_LAYER, *_TWO_LAYERS)
_BATCH, _RATE = 128, 0.05
_CHECKED = 32768  # inputs on which an error is measured
_MARGIN = 3  # standard errors, so that the error holds on fresh inputs too


class Trial(NamedTuple):
    hidden: tuple[int, ...]
    error: float  # infinite if training diverged


@dataclass(frozen=True)
class Approximation:
    """Call it as the function is called. Outside the domain its values mean nothing."""

    design: Design  # forward-only, with the trained weights
    run: Run
    hidden: tuple[int, ...]
    error: float  # on inputs that neither training nor the search saw
    trials: tuple[Trial, ...]
    _function: SampledFunction = field(repr=False)
    _scratch: TemporaryDirectory[str] | None = field(repr=False)  # holds the design, if it has no folder

    def __call__(self, *inputs: ArrayLike, device: DeviceName = "reference") -> Any:
        """Every device gives the same bits. The reference starts soonest."""
        rows, shape = self._function.rows(inputs)
        if not len(rows):
            return np.empty(shape + self._function.result_shape)
        values = predict(self.design, rows, device=device).values
        return values.reshape(shape + self._function.result_shape)[()]


def approximate(
    function: Callable[..., ArrayLike],
    domain: Sequence[tuple[float, float]] | tuple[float, float],
    *,
    error: float = 0.05,
    out: AnyPath | None = None,
    device: DeviceName = defaults.DEVICE,
    samples: int = 32768,
    steps: int = 1500,
    seed: int = 0,
    progress: Callable[[Trial], None] | None = None,
    **options: Unpack[PlanOptions],
) -> Approximation:
    """Find the smallest shallow network that stands in for `function`, train it, and make its design.

    `domain` has each input's lowest and highest value. `function` takes an array for each input, or else
    one array with a row for each sample. `error` bounds the mean absolute error, as a share of the mean
    absolute value. The search runs on the reference, and `device` trains the winner, to the same bits.
    The other options are `generate`'s, for the forward-only design in `out`; `precision` is int16 by default.
    """
    if not isinstance(error, Real) or not 0 < error < 1:
        raise InputError(f"error is {error!r}. Give a share above 0 and under 1, as 0.05.")
    if not isinstance(samples, Integral) or samples < _BATCH:
        raise InputError(f"samples is {samples!r}. Give a whole number of {_BATCH} or more.")
    if DeviceChoice(device).is_cards:
        raise InputError("Cards need a build first. Approximate on the emulator, and then build the design.")
    destination = None if out is None else DesignFolder(user_path(out))
    settings = Settings(
        steps=steps, lr=_RATE, schedule="cosine", seed=seed, batch_size=_BATCH, lag_warmup=defaults.LAG_WARMUP
    )
    options["precision"] = options.get("precision") or defaults.PRECISION
    sampled, random = SampledFunction(function, domain), np.random.RandomState(settings.seed)
    taught, checked, fresh = (sampled.draw(random, count) for count in (samples, _CHECKED, _CHECKED))
    if not checked[1].any():
        raise InputError("The function is 0 all over the domain, so no error is a share of it.")
    sizes = taught[0].shape[1], taught[1].shape[1]
    networks = sorted(
        (_network(sampled.name, *sizes, hidden) for hidden in _SHAPES), key=lambda n: n.operations
    )
    precision = make_request(networks[0], **options).precision  # which refuses bad options before the search

    network, trials = _search(
        networks, lambda tried: _try(tried, precision, settings, taught, checked), error, progress
    )
    with TemporaryDirectory(prefix="gradchain-") as folder:
        for_training: PlanOptions = {**options, "batch_size": _BATCH, "lag": None, "dense_lag": None}
        design = generate(network, out=folder, **for_training)
        run = train(design, data=taught, device=device, holdout=0, standardise=True, **vars(settings))
    if destination:
        destination.check_unchanged()
    scratch = None
    if out is None:
        scratch = TemporaryDirectory(prefix="gradchain-")
        out = scratch.name
    design = generate(run, out=out, **options)
    reached, _ = _error(predict(design, fresh[0], device="reference").values, fresh[1])
    return Approximation(design, run, trials[-1].hidden, reached, tuple(trials), sampled, scratch)


def _search(
    networks: Sequence[Network],
    measure: Callable[[Network], tuple[float, float]],
    error: float,
    progress: Callable[[Trial], None] | None,
) -> tuple[Network, list[Trial]]:
    """Returns the first network that meets the error, and every trial up to it."""
    trials: list[Trial] = []
    for network in networks:
        mean, doubt = measure(network)
        *hidden, _ = (node.output.channels for node in network.nodes if node.weighted)
        trials.append(Trial(tuple(hidden), mean))
        if progress:
            progress(trials[-1])
        if mean + _MARGIN * doubt <= error:
            return network, trials
    best = min(trials, key=lambda trial: trial.error)
    raise RunError(
        f"No network of up to two hidden layers meets an error of {error:.3g}: the best, with "
        f"{list(best.hidden)} hidden units, reached {best.error:.3g}. Allow a larger error, narrow the "
        "domain, or give more steps."
    )


def _network(name: str, inputs: int, outputs: int, hidden: tuple[int, ...]) -> Network:
    layers: list[Layer] = []
    for width in hidden:  # named as in a torch.nn.Sequential
        layers += [Dense(str(len(layers)), width), ReLU(str(len(layers) + 1))]
    return Network(name, (inputs, 1, 1), (*layers, Dense(str(len(layers)), outputs)), "mse")


def _try(
    network: Network,
    precision: Precision,
    settings: Settings,
    taught: tuple[Table, Table],
    checked: tuple[Table, Table],
) -> tuple[float, float]:
    data = load_data(taught, network, DataOptions(holdout=0, standardise=True))
    try:
        run = loop.train(ReferenceDevice(network, precision), network, precision, data, settings)
    except RunError:
        return math.inf, 0
    return _error(predict(run, checked[0], device="reference").values, checked[1])


def _error(values: Table, targets: Table) -> tuple[float, float]:
    """Returns the mean absolute error over the mean absolute target, and that ratio's standard error."""
    misses, sizes = np.abs(values - targets).mean(axis=1), np.abs(targets).mean(axis=1)
    ratio = float(misses.mean() / sizes.mean())
    return ratio, float((misses - ratio * sizes).std() / sizes.mean() / math.sqrt(len(misses)))

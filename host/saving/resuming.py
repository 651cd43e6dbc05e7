"""Decides whether a run may go on from a checkpoint."""

import struct
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from gradchain.host.saving.checkpoint import Recipe, RunRecord
from gradchain.host.settings import Settings
from gradchain.hwgen.graph import Network
from gradchain.hwgen.protocol.batch import Reals
from gradchain.hwgen.support import defaults
from gradchain.hwgen.support.errors import InputError

_LENGTH = ("epochs", "steps")


def with_rate(checksum: int, rate: float) -> int:
    return zlib.crc32(struct.pack("<d", rate), checksum)


def with_saved_length(settings: Settings, saved: RunRecord) -> Settings:
    """A run that is not told how long to go on keeps the length that it had."""
    if settings.epochs is None and settings.steps is None:
        length: dict[str, Any] = {name: saved.recipe.settings[name] for name in _LENGTH}
        return replace(settings, **length)
    return settings


def with_saved_warmup(settings: Settings, saved: RunRecord) -> Settings:
    """The default does not bring a warm-up of the lag into a run that began with none, as format 1 did."""
    then = saved.recipe.settings.get("lag_warmup", 0)
    goes_without = not then and settings.lag_warmup == defaults.LAG_WARMUP
    return replace(settings, lag_warmup=0) if goes_without else settings


def check_same_run(folder: Path, saved: RunRecord, recipe: Recipe, settings: Settings) -> None:
    found = list(_differences(saved.recipe, recipe)) or list(_length_differences(saved, recipe, settings))
    _refuse(folder, found)


def check_same_frozen(folder: Path, then: Mapping[str, Reals], now: Mapping[str, Reals]) -> None:
    """The checkpoint would silently overrule the design. Trained weights are expected to differ."""
    changed = [name for name, values in now.items() if not np.array_equal(then[name], values)]
    _refuse(folder, [f"the frozen {name} has other values" for name in changed[:1]])


def _refuse(folder: Path, found: list[str]) -> None:
    if found:
        raise InputError(
            f"Cannot resume {folder}: {'; '.join(found)}. "
            "Give what the run began with, or start a new run in another folder."
        )


def _differences(then: Recipe, now: Recipe) -> Iterator[str]:
    yield from _network_difference(then.network, now.network)
    yield from _changed({"precision": then.precision}, {"precision": now.precision})
    settings = {"lag_warmup": 0, **then.settings}
    yield from _changed({k: v for k, v in settings.items() if k not in _LENGTH}, now.settings)
    if options := list(_changed(asdict(then.options), asdict(now.options))):
        yield from options  # the samples may differ for that reason alone
        return
    for old, new in zip_longest(then.class_names or (), now.class_names or ()):
        if old != new:
            yield f"a class was {_shown(old)} and is now {_shown(new)}"
            break
    for part in {**then.fingerprint, **now.fingerprint}:
        before, after = then.fingerprint.get(part), now.fingerprint.get(part)
        # Format 1 did not match test labels to numbered classes by name. They decide no trained bit.
        renumbered = part == "the test labels" and then.pixel_bits is None and then.class_names
        if before != after and not renumbered:
            digest = isinstance(before or after, str)
            yield f"{part} differ" if digest else f"{part} was {_shown(before)} and is now {_shown(after)}"


def _network_difference(then: Network, now: Network) -> Iterator[str]:
    """Yields the first difference. The network's name decides nothing."""
    for old, new in zip_longest(then.layers, now.layers):
        if old != new:
            yield f"the network had {old or 'no layer'} where it now has {new or 'none'}"
            return
    yield from _changed(asdict(replace(then, name=now.name)), asdict(now))


def _length_differences(saved: RunRecord, recipe: Recipe, settings: Settings) -> Iterator[str]:
    at = saved.position
    if settings.steps is not None and settings.steps < at.step:
        yield f"steps is {settings.steps:,}, but it has made {at.step:,}"
    elif settings.epochs is not None and settings.epochs < (begun := len(at.epochs) + bool(at.tally.count)):
        yield f"epochs is {settings.epochs:,}, but it has reached epoch {begun:,}"
    elif settings.schedule == "cosine" and recipe.steps != saved.recipe.steps:
        yield f"its cosine schedule spans {saved.recipe.steps:,} steps, and would now span {recipe.steps:,}"
    elif callable(settings.schedule):
        checksum = 0
        for step in range(at.step):
            checksum = with_rate(checksum, settings.rate(step, recipe.steps))
        if checksum != at.rates:
            yield f"the schedule gives other rates for the {at.step:,} steps that it has made"


def _changed(then: Mapping[str, object], now: Mapping[str, object]) -> Iterator[str]:
    for name, value in then.items():
        if value != now.get(name):
            yield f"{name} was {_shown(value)} and is now {_shown(now.get(name))}"


def _shown(value: object) -> str:
    return "none" if value is None else repr(value)

"""Describes a chain that has stopped by naming its streams, with the likeliest cause first."""

from collections.abc import Set

from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.wording import first_few

_MOST_NAMED = 16


def working_streams(manifest: Manifest) -> set[str]:
    """Returns the streams that move only when training does, unlike the links' own."""
    return {stream for kernel in manifest.kernels if not kernel.is_link for stream in kernel.ports.values()}


def describe_deadlock(manifest: Manifest, holding: Set[str], full: Set[str]) -> str:
    depths = {stream.name: stream.depth for stream in manifest.streams}
    backed_up: list[str] = []  # back-pressure starts here
    behind: list[str] = []  # full only because a later stream is
    missing, untaken = [], []
    for kernel in manifest.kernels:
        inputs = kernel.inputs.values()
        blocked = not full.isdisjoint(kernel.outputs.values())
        for name in inputs:
            if name in full:
                (behind if blocked else backed_up).append(f"{name} full ({depths[name]}/{depths[name]})")
            elif name in holding:
                untaken.append(f"{name} not read by {kernel.name}")
            elif not blocked and not holding.isdisjoint(inputs):
                missing.append(f"{name} empty")
    unanswered = [f"{name} empty" for name in manifest.to_host if name not in holding]
    return first_few([*backed_up, *missing, *behind, *untaken, *unanswered], _MOST_NAMED)


def describe_timeout(manifest: Manifest, moving: Set[str]) -> str:
    names = sorted(moving & working_streams(manifest)) or sorted(moving)
    return f"still moving: {first_few(names, _MOST_NAMED) or 'nothing'}"

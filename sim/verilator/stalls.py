"""Words for a chain that has stopped: its streams by name, with the likeliest cause first."""

from collections.abc import Iterable, Set

from gradchain.hwgen.manifest import Manifest

_MOST_NAMED = 16


def working_streams(manifest: Manifest) -> set[str]:
    """Those that move only when training does, unlike the links' own."""
    return {
        stream
        for kernel in manifest.kernels
        if not kernel.template.startswith("link/")
        for stream in (*kernel.inputs.values(), *kernel.outputs.values())
    }


def describe_deadlock(manifest: Manifest, holding: Set[str], full: Set[str]) -> str:
    depths = {stream.name: stream.depth for stream in manifest.streams}
    backed_up: list[str] = []  # back-pressure starts here
    behind: list[str] = []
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
    return _some([*backed_up, *missing, *behind, *untaken, *unanswered])


def describe_timeout(manifest: Manifest, moving: Set[str]) -> str:
    names = sorted(moving & working_streams(manifest)) or sorted(moving)
    return f"still moving: {_some(names) or 'nothing'}"


def _some(items: Iterable[str]) -> str:
    listed = list(items)
    rest = len(listed) - _MOST_NAMED
    return ", ".join(listed[:_MOST_NAMED]) + (f" and {rest} more" if rest > 0 else "")

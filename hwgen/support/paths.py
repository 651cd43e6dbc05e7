"""Takes paths as users give them."""

import os
from pathlib import Path


def user_path(path: str | os.PathLike[str]) -> Path:
    """`~` means what it does to a shell. `Path.expanduser` raises for `~name` if there is no such user."""
    return Path(os.path.expanduser(path))


def nearest_existing(path: Path) -> Path:
    """Returns the path itself, or else what would have to hold it. A broken link counts as there."""
    return next(place for place in (path, *path.absolute().parents) if os.path.lexists(place))

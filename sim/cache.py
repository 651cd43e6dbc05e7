"""Where gradchain keeps what it can build or fetch again."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    """The folder named by GRADCHAIN_CACHE, or else the user's cache. It may not exist yet."""
    if chosen := os.environ.get("GRADCHAIN_CACHE"):
        return Path(chosen).expanduser().absolute()
    return platformdirs.user_cache_path("gradchain")

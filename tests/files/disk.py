"""What the tests of outputs share."""

import resource
from contextlib import contextmanager

from gradchain.hwgen.graph import Dense, Flatten, Network

SMALL, OTHER = (Network(name, (1, 8, 8), (Flatten("flat"), Dense(name, 10))) for name in ("small", "other"))


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@contextmanager
def room_for(size):
    """Beyond the limit on a file's size, the system cuts writes short and fails them, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

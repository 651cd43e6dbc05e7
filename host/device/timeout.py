"""Says how long the host waits for a silent chain or rank."""

import math
import os
from contextlib import suppress

from gradchain.hwgen.support.errors import InputError

VARIABLE = "GRADCHAIN_TIMEOUT"


def timeout_seconds(default: float = 60) -> float:
    if not (text := os.environ.get(VARIABLE)):
        return default
    with suppress(ValueError):
        if 1 <= (seconds := float(text)) < math.inf:
            return seconds
    raise InputError(f"{VARIABLE} is {text!r}. Set it to a number of seconds, 1 or more, or unset it.")

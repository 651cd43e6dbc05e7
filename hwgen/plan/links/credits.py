"""Says how a demux's buffer is shared among its channels. See "Credits" in docs/links.md."""

from collections.abc import Iterable

from gradchain.hwgen.protocol.links import BLOCK_DEPTH
from gradchain.hwgen.support.sizes import power_of_two

GRANTS_PER_REGION = 4  # a region is granted back a quarter at a time

_HEADROOM = 2  # a channel's credits let it run at this many times its rate
_MIN_REGION = 32  # flits; a smaller one would be granted back too often


def buffer_regions(rates: Iterable[float], round_trip: int) -> tuple[int, ...]:
    """Sizes them in flits. `rates` are in flits a cycle, fastest first, so each region is aligned."""
    full_rate = _covering(round_trip)
    regions = [min(full_rate, _covering(_HEADROOM * rate * round_trip)) for rate in rates]
    # What is left of the last block RAM lets channels run faster in bursts.
    spare = -sum(regions) % BLOCK_DEPTH
    for _ in range(full_rate.bit_length()):
        for c, region in enumerate(regions):
            if region <= spare and region < (regions[c - 1] if c else full_rate):
                regions[c], spare = 2 * region, spare - region
    return tuple(regions)


def _covering(in_flight: float) -> int:
    """One quarter may be empty but not yet granted, so the others must hold the flits in flight."""
    return power_of_two(max(_MIN_REGION, in_flight * GRANTS_PER_REGION / (GRANTS_PER_REGION - 1)))

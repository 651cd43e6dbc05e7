"""Holds the resources that a vendor's tools have routed to the plan."""

from collections.abc import Iterator

from gradchain.hwgen.manifest import BoardSummary

# The estimate is not exact, and the plan leaves out the link cores and the memory's interconnect.
_MARGIN = 1.1
_ALLOWANCE = {"dsp": 16, "bram": 16, "uram": 4, "lut": 20_000}  # besides, for small designs
TITLES = {"dsp": "DSP", "bram": "BRAM", "uram": "URAM", "lut": "LUT"}


def over_plan(used: dict[str, float], planned: BoardSummary) -> Iterator[str]:
    for key, count in used.items():
        allowed = getattr(planned, key)
        if count > _MARGIN * allowed + _ALLOWANCE[key]:
            yield f"{count:,.0f} {TITLES[key]}s are routed, and the plan has {allowed:,.0f}"

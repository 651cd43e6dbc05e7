"""Routes for the link tests."""

from gradchain.hwgen.kernels.stream import Stream
from gradchain.hwgen.manifest import LaneType
from gradchain.hwgen.plan.links.routes import Route


def route(name: str, source: int, sinks: list[int], lane_type: LaneType, lanes: int, beats: float) -> Route:
    """Its sink on board b is called `<name>_at<b>`."""
    ends = tuple(Stream(f"{name}_at{board}", board, lane_type, lanes, 4) for board in sinks)
    return Route(name, Stream(name, source, lane_type, lanes, 4), ends, beats)

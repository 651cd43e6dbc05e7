"""Turns the pipeline's timeline into a report's chart."""

import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize
from matplotlib.ticker import MaxNLocator

from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.report.colours import BACKWARD, FORWARD, INK, SIMULATED
from gradchain.hwgen.report.drawing import ROW, Canvas, chart
from gradchain.hwgen.report.page import Chart
from gradchain.sim.timed.timeline import Timeline

_PANELS = {
    "forward": ("Forward tiles", FORWARD),
    "backward": ("Backward tiles", BACKWARD),
    "gradient": ("Gradient tiles", BACKWARD),
    "update": ("Weight updates", SIMULATED),
}
_COLUMNS = 480
_TALLEST_PANEL, _GAP, _TOP, _BOTTOM = 16 * ROW, 30, 56, 14


def timeline_chart(manifest: Manifest, timeline: Timeline) -> Chart:
    titles = {node.name: node.layer.title for node in manifest.network.nodes}
    work = {role: layers for role in _PANELS if (layers := timeline.work(role))}
    # The chart starts just before the first sample, so that loading the weights takes no room.
    started = np.flatnonzero(sum(next(iter(work.values())).values()))[0]
    start = timeline.cycles[started - 1]
    edges = np.linspace(start, timeline.cycles[-1], _COLUMNS + 1)
    microseconds = (edges[-1] - start) / manifest.summary.clock_mhz
    unit, size = ("s", 1e6) if microseconds > 5e6 else ("ms", 1e3) if microseconds > 5e3 else ("µs", 1)
    end = microseconds / size
    results = [(cycle - start) / (edges[-1] - start) * end for cycle in timeline.results]
    heights = {role: min(len(layers) * ROW, _TALLEST_PANEL) for role, layers in work.items()}

    def draw(canvas: Canvas) -> None:
        top, left = _TOP, canvas.margin(titles[name] for layers in work.values() for name in layers)
        for role, layers in work.items():
            title, colour = _PANELS[role]
            names = [name for name in (titles if role == "forward" else reversed(titles)) if name in layers]
            worked = np.array([np.interp(edges, timeline.cycles, layers[name]) for name in names])
            busy = np.diff(worked) / np.diff(edges)
            axes = canvas.rows([titles[name] for name in names], top, heights[role], left)
            extent = (0, end, len(names) - 0.5, -0.5)
            axes.imshow(busy, _shades(colour), vmin=0, vmax=1, aspect="auto", extent=extent)
            axes.set_title(title, pad=5, y=1)
            axes.vlines(results, -0.5, len(names) - 0.5, INK, "--", lw=1, clip_on=False)
            axes.xaxis.set_major_locator(MaxNLocator(canvas.width // 90, steps=[1, 2, 5, 10]))
            axes.tick_params(labelbottom=False)
            tips = (f"{titles[name]}: {row.mean():.0%} busy" for name, row in zip(names, busy, strict=True))
            canvas.name_rows(axes, list(tips))
            top += heights[role] + _GAP
        axes.tick_params(labelbottom=True)
        axes.set_xlabel(f"Time from the first sample, in {unit}")
        shades = ScalarMappable(Normalize(0, 1), _shades("#55606c"))
        canvas.scale(shades, "Share of cycles at work", ticks=[0, 0.5, 1], format="{x:.0%}")

    note = (
        f"The first {len(results)} batches, from an empty pipeline. Samples run down the forward rows, and "
        "errors then down the rest, which begin at the last layer. A row is the mean of a layer's slices. "
        "At each dashed line a batch's result reaches the host. Updates at the very start are loading the "
        "weights, which takes longer from a real host."
    )
    height = _TOP + sum(heights.values()) + _GAP * len(heights) + _BOTTOM
    return chart("The pipeline over time", "simulated", draw, height, note, wide=True)


def _shades(colour: str) -> LinearSegmentedColormap:
    return LinearSegmentedColormap.from_list("busy", ["white", colour])

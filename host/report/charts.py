"""Draws the charts of a run."""

from functools import partial

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator, PercentFormatter
from numpy.typing import ArrayLike, NDArray

from gradchain.host.report.history import KINDS, History, Tensors
from gradchain.hwgen.report.colours import BACKWARD, FORWARD, PREDICTED, SIMULATED
from gradchain.hwgen.report.drawing import ROW, Canvas, chart, count_along, legend
from gradchain.hwgen.report.page import Chart

_LABEL = "measured"
_TALLEST_MAP, _ABOVE_MAP, _BELOW_MAP = 40 * ROW, 38, 42
_MOST_COLUMNS = 400
_SATURATION_COLUMNS = 40  # few enough that each is a rate, and not one batch's yes or no
_MOST_MARKERS = 40


def learning(history: History) -> list[Chart]:
    def draw(key: str, canvas: Canvas) -> None:
        axes = canvas.plot("Step")
        if steps := history.steps:
            values = [getattr(line, key) for line in steps]
            marker = "." if len(steps) <= _MOST_MARKERS else ""
            axes.plot(
                [line.step for line in steps], values, marker=marker, color=PREDICTED, lw=1, label="Batches"
            )
        for field, colour, label in ((key, FORWARD, "Epoch's mean"), (f"test_{key}", BACKWARD, "Test set")):
            if epochs := [epoch for epoch in history.epochs if getattr(epoch, field) is not None]:
                marker = "o" if len(epochs) <= _MOST_MARKERS else ""
                x, y = [epoch.steps for epoch in epochs], [getattr(epoch, field) for epoch in epochs]
                axes.plot(x, y, marker=marker, ms=4, lw=1.8, color=colour, label=label)
        axes.set_xlim(left=0)
        if history.classifies or not all(line.loss for line in history.steps):
            axes.set_ylim(bottom=0)
        else:
            axes.set_yscale("log")  # a squared error falls through several powers of ten
            axes.yaxis.set_major_formatter(lambda loss, _: f"{loss:g}")
            axes.minorticks_off()
        if key == "accuracy":
            axes.set_ylim(top=1.02)
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        legend(axes)

    keys = ("loss", "accuracy") if history.classifies else ("loss",)
    return [chart(key.title(), _LABEL, partial(draw, key), 270) for key in keys]


def pace(history: History) -> list[Chart]:
    steps = np.array([line.step for line in history.steps])
    # Results come in bunches, so one line's own rate means little.
    speeds = steps / np.cumsum(np.diff(steps, prepend=0) / [line.images_per_second for line in history.steps])

    def draw(values: ArrayLike, canvas: Canvas) -> None:
        axes = canvas.plot("Step")
        axes.plot(steps, values, marker="." if len(steps) <= _MOST_MARKERS else "", color=FORWARD, lw=1.4)
        axes.set_xlim(left=0)
        axes.set_ylim(0, 1.1 * np.max(values) or 1)

    note = "On the device that ran. An emulator's rate says nothing of a board's."
    return [
        chart("Learning rate", "", partial(draw, [line.lr for line in history.steps]), 180),
        chart("Samples/s, as a mean so far", _LABEL, partial(draw, speeds), 180, note),
    ]


def exponents(tensors: Tensors) -> list[Chart]:
    edges = _edges(tensors, _MOST_COLUMNS)
    lines = np.searchsorted(tensors.steps, edges[1:])

    def draw(rows: list[int], canvas: Canvas) -> None:
        table = tensors.exponents[rows]
        low, high = int(table.min()), int(table.max())
        tips = [f"from {row[0]} to {row[-1]}, between {row.min()} and {row.max()}" for row in table]
        image = _map(canvas, tensors, rows, table[:, lines], tips)
        image.set(cmap=colormaps["YlGnBu"].resampled(high - low + 1), norm=Normalize(low - 0.5, high + 0.5))
        canvas.scale(image, "Exponent", ticks=MaxNLocator(4, integer=True, min_n_ticks=1))

    return [
        chart(kind, _LABEL, partial(draw, rows), _height(rows), wide=True)
        for kind in KINDS
        if (rows := tensors.rows(kind))
    ]


def saturation(tensors: Tensors) -> list[Chart]:
    """Returns nothing, if no tensor ever saturated."""
    rows = np.flatnonzero(tensors.saturated.any(axis=1)).tolist()
    if not rows:
        return []
    edges = _edges(tensors, _SATURATION_COLUMNS)
    shares = np.array([_sums(tensors, row, edges) for row in tensors.saturated]) / np.diff(edges)

    def draw_kinds(canvas: Canvas) -> None:
        axes = canvas.plot("Step")
        for kind, colour in zip(KINDS, (FORWARD, BACKWARD, SIMULATED), strict=True):
            if own := tensors.rows(kind):
                axes.stairs(shares[own].mean(axis=0), edges, baseline=None, color=colour, lw=1.6, label=kind)
        axes.set_xlim(0, edges[-1])
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        legend(axes)

    def draw_tensors(canvas: Canvas) -> None:
        tips = [f"saturated in {tensors.saturated[row].sum():,} batches" for row in rows]
        image = _map(canvas, tensors, rows, shares[rows], tips)
        image.set(cmap="Reds", norm=PowerNorm(0.5, 0, 1))
        canvas.scale(image, "Share of batches", ticks=[0, 0.1, 0.5, 1], format="{x:.0%}")

    return [
        chart("Share of tensors that saturate in a batch", _LABEL, draw_kinds),
        chart("Tensors that saturated", _LABEL, draw_tensors, _height(rows), wide=True),
    ]


def _edges(tensors: Tensors, most: int) -> NDArray[np.float64]:
    """Returns the edges of even columns, in steps."""
    last = int(tensors.steps[-1])
    return np.linspace(0, last, min(last, most) + 1)


def _sums(tensors: Tensors, counts: NDArray[np.int64], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Each line's count is spread over its steps, so none is lost between columns."""
    return np.diff(np.asarray(np.interp(edges, [0, *tensors.steps], [0, *counts.cumsum()])))


def _height(rows: list[int]) -> float:
    return min(len(rows) * (ROW + 2), _TALLEST_MAP) + _ABOVE_MAP + _BELOW_MAP


def _map(canvas: Canvas, tensors: Tensors, rows: list[int], table: ArrayLike, tips: list[str]) -> AxesImage:
    names = [tensors.names[row].removesuffix(".master") for row in rows]
    height = canvas.height - _ABOVE_MAP - _BELOW_MAP
    axes = canvas.rows(names, _ABOVE_MAP, height, canvas.margin(tensors.names))
    image = axes.imshow(table, aspect="auto", extent=(0, int(tensors.steps[-1]), len(rows) - 0.5, -0.5))
    axes.set_xlabel("Step")
    if height >= ROW * len(rows):
        axes.hlines(np.arange(len(rows) - 1) + 0.5, *axes.get_xlim(), "white", lw=1)
    count_along(axes, canvas.width // 100)
    canvas.name_rows(axes, [f"{name}: {tip}" for name, tip in zip(names, tips, strict=True)])
    return image

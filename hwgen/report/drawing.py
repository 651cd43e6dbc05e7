"""Turns Matplotlib figures into SVG that can stand inside a page. A unit is one CSS pixel."""

import io
import math
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from xml.etree import ElementTree

import matplotlib.style
from markupsafe import Markup
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, MaxNLocator

from gradchain.hwgen.report import labels
from gradchain.hwgen.report.colours import FAINT, INK, RULE
from gradchain.hwgen.report.page import Chart, visible

NARROW, WIDE = 440, 1000
ROW = 14  # the height that a name needs
Box = tuple[float, float, float, float]  # left, right, and the two other sides

_POINTS_PER_INCH = 72
_PADDING = 6  # between a name and its row
_SVG, _HREF = "http://www.w3.org/2000/svg", "{http://www.w3.org/1999/xlink}href"
_STYLE = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "gradchain",
    "font.size": 12,
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "text.color": INK,
    "axes.edgecolor": "#aab4c0",
    "axes.labelcolor": FAINT,
    "axes.titlesize": 12,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": RULE,
    "xtick.color": FAINT,
    "ytick.color": FAINT,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.handlelength": 1.4,
    "legend.columnspacing": 1.2,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0,
    "image.interpolation": "none",
    "image.composite_image": False,
}


class Canvas:
    """Margins are fixed, because a layout engine would take most of a report's time."""

    def __init__(self, width: int, height: float) -> None:
        self.width, self.height = width, height
        self.figure = Figure((width / _POINTS_PER_INCH, height / _POINTS_PER_INCH))
        self.tips: list[str] = []

    def axes(self, top: float, height: float, left: float, right: float = 20) -> Axes:
        wide, high = self.width, self.height
        return self.figure.add_axes(
            (left / wide, 1 - (top + height) / high, 1 - (left + right) / wide, height / high)
        )

    def plot(self, x_label: str, y_label: str = "") -> Axes:
        """Returns the only axes, with room for a legend above them."""
        axes = self.axes(28, self.height - 70, 66)
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.grid(axis="y")
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_formatter(_tick)
        count_along(axes)
        return axes

    def rows(self, names: Sequence[str], top: float, height: float, left: float, right: float = 20) -> Axes:
        """Returns axes with a row for each name, from the top down. Names that would overlap are left out."""
        axes = self.axes(top, height, left, right)
        shown = range(0, len(names), math.ceil(ROW * len(names) / (height + 1)))
        axes.set_yticks(
            shown, [labels.shortened(names[row], left - _PADDING) for row in shown], size=labels.SIZE
        )
        axes.set_ylim(len(names) - 0.5, -0.5)
        return axes

    def margin(self, names: Iterable[str]) -> float:
        """Returns the left margin for `rows`."""
        return min(max(map(labels.width, names)) + 2 * _PADDING, max(self.width / 4, 150))

    def scale(self, colours: ScalarMappable, label: str, **options: Any) -> None:
        """Draws a colour bar, at the top right."""
        bar = self.axes(6, 8, self.width - 166, 18)
        self.figure.colorbar(colours, bar, orientation="horizontal", **options)
        bar.spines[:].set_visible(False)
        bar.tick_params(labelsize=11, length=2, pad=2)
        bar.text(-0.08, 0.5, label, transform=bar.transAxes, ha="right", va="center", color=FAINT)

    def boxes(
        self, axes: Axes, boxes: Iterable[Box], colours: Any, tips: Iterable[str] = ()
    ) -> PolyCollection:
        """Draws rectangles, each with the text that a pointer over it shows."""
        corners = [((x0, y0), (x1, y0), (x1, y1), (x0, y1)) for x0, x1, y0, y1 in boxes]
        drawn = PolyCollection(corners, facecolors=colours, linewidths=0, clip_on=False)
        first = len(self.tips)
        self.tips += tips
        drawn.set_urls([f"tip:{number}" for number in range(first, len(self.tips))])
        axes.add_collection(drawn, autolim=False)
        return drawn

    def name_rows(self, axes: Axes, tips: Sequence[str]) -> None:
        """Adds tool tips, so that a row whose name was left out or shortened can still be told."""
        left, right = axes.get_xlim()
        self.boxes(axes, ((left, right, row - 0.5, row + 0.5) for row in range(len(tips))), "none", tips)


def _tick(value: float, _: float) -> str:
    """Keeps it short enough for a fixed margin. A chart's two halves, up and down, both count from 0."""
    return f"{abs(value):,.6g}" if abs(value) < 10_000 else EngFormatter(sep="").format_eng(abs(value))


def count_along(axes: Axes, ticks: int = 5) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(ticks, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(_tick)


def legend(axes: Axes, handles: Sequence[Any] | None = None) -> None:
    axes.legend(handles=handles, loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.5)


def chart(
    title: str,
    label: str,
    draw: Callable[[Canvas], None],
    height: float = 230,
    note: str = "",
    wide: bool = False,
) -> Chart:
    return Chart(title, label, svg(draw, NARROW, height), svg(draw, WIDE, height) if wide else None, note)


def svg(draw: Callable[[Canvas], None], width: int, height: float) -> Markup:
    written = io.StringIO()
    # "default" sets aside the user's matplotlibrc, which might hand names to LaTeX.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        canvas = Canvas(width, height)
        draw(canvas)
        canvas.figure.savefig(written, format="svg", facecolor="white")
    return Markup(_for_a_page(ElementTree.fromstring(written.getvalue()), canvas.tips))


def _for_a_page(root: ElementTree.Element, tips: list[str]) -> str:
    """Drops its date, its styles for the whole document and its unused ids. Links become tool tips."""
    for element in root.iter():
        element.tag = element.tag.removeprefix(f"{{{_SVG}}}")
    for element in root.iter():
        element[:] = [child for child in element if child.tag not in ("metadata", "style")]
        element.tail = None
        if element.tag not in ("text", "title"):
            element.text = None
        if element.tag in ("g", "image"):
            element.attrib.pop("id", None)
        if outline := element.get("d"):
            element.set("d", " ".join(re.sub(r"(\.\d\d)\d+", r"\1", outline).split()))
        target = element.attrib.pop(_HREF, None)
        if element.tag == "a" and target:
            element.tag, element.attrib = "g", {"pointer-events": "all"}
            ElementTree.SubElement(element, "title").text = visible(tips[int(target.removeprefix("tip:"))])
        elif target:
            element.set("href", target)
    root.attrib = {
        "xmlns": _SVG,
        "viewBox": root.attrib["viewBox"],
        "role": "img",
        "stroke-linejoin": "round",
    }
    return ElementTree.tostring(root, encoding="unicode")

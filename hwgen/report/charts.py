"""Draws the charts of a plan."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.patches import Patch

from gradchain.hwgen.manifest import Manifest, PlacedSlice, Summary
from gradchain.hwgen.plan.scaling import SweepPoint
from gradchain.hwgen.report.boards import Resource, working_boards
from gradchain.hwgen.report.colours import BACKWARD, FAINT, FORWARD, INK, LIMIT, PREDICTED, SIMULATED
from gradchain.hwgen.report.drawing import ROW, Canvas, chart, count_along, legend
from gradchain.hwgen.report.page import Chart, figure

_TALLEST_MAP = 60 * ROW
_BAR = 0.4  # to each side of its place
_FEWEST_PLACES = 4  # so that one bar does not fill a chart


def layer_map(manifest: Manifest) -> Chart:
    summary = manifest.summary
    cells: dict[tuple[str, int, bool], list[PlacedSlice]] = defaultdict(list)
    # Normalisation has no tiles, and would double the rows.
    shown = [piece for piece in summary.slices if piece.work != "norm"] or summary.slices
    for piece in shown:
        cells[piece.layer, piece.board, piece.work in ("backward", "gradient")].append(piece)
    placed = {piece.layer for piece in shown}
    layers = {node.name: node.layer.title for node in manifest.network.nodes if node.name in placed}
    rows, boards = {layer: row for row, layer in enumerate(layers)}, len(working_boards(summary))
    height = min(len(layers) * (ROW + 8), _TALLEST_MAP)
    most = max(sum(piece.dsp for piece in pieces) for pieces in cells.values())
    boxes, colours, tips = [], [], []
    for (layer, board, backward), pieces in cells.items():
        dsps, edge = sum(piece.dsp for piece in pieces), rows[layer] + (0.44 if backward else -0.44)
        boxes.append((board - 0.47, board + 0.47, rows[layer], edge))
        colours.append(to_rgba(BACKWARD if backward else FORWARD, 0.3 + 0.7 * dsps / max(most, 1)))
        parts = ", ".join(piece.part or "whole" for piece in pieces)
        tips.append(f"{layers[layer]} {pieces[0].work} on board {board}: {parts}; {dsps:,} DSPs in tiles")

    def draw(canvas: Canvas) -> None:
        axes = canvas.rows(list(layers.values()), 28, height, canvas.margin(layers.values()))
        axes.set(xlim=(-0.5, boards - 0.5), xlabel="Board")
        count_along(axes, canvas.width // 55)
        axes.hlines([row + 0.5 for row in axes.get_yticks()], -0.5, boards - 0.5, "#eef1f5", lw=1, zorder=0)
        canvas.boxes(axes, boxes, colours, tips)
        legend(
            axes, [Patch(color=FORWARD, label="Forward"), Patch(color=BACKWARD, label="Backward, gradient")]
        )

    note = "A darker slice has more DSPs. Point at one for its layer and channels."
    return chart("Where each layer runs", "predicted", draw, height + 70, note, wide=True)


def resource_bars(summary: Summary, resource: Resource) -> Chart:
    budget = getattr(summary.budget, resource.key)
    used = [getattr(board.used, resource.key) for board in working_boards(summary)]

    def draw(canvas: Canvas) -> None:
        axes = canvas.plot("Board")
        _places(axes, len(used))
        axes.set_ylim(0, 1.06 * max(budget, *used))
        tips = (
            f"Board {n}: {figure(value)}, {value / budget:.0%} of the budget" for n, value in enumerate(used)
        )
        canvas.boxes(axes, ((n - _BAR, n + _BAR, 0, value) for n, value in enumerate(used)), PREDICTED, tips)
        legend(axes, [axes.axhline(budget, color=LIMIT, ls="--", lw=1.2, label=f"Budget, {figure(budget)}")])

    fullest = max(used)
    note = (
        f"Board {used.index(fullest)} is the fullest, at {fullest / budget:.0%} of its budget. "
        f"The mean is {sum(used) / len(used) / budget:.0%}."
    )
    return chart(resource.title, "predicted", draw, 190, note)


def link_traffic(summary: Summary, simulated: Mapping[str, float] | None) -> Chart:
    """`simulated` is the share of each wire's rate that is in use."""
    wires, rate = summary.wires, summary.wires[0].most_gbps
    cables = [min(wire.source, wire.sink) for wire in wires]
    signs = [wire.sink - wire.source for wire in wires]
    found = [simulated[wire.name] * wire.most_gbps for wire in wires] if simulated else []
    tips = [f"Board {wire.source} to {wire.sink}: {figure(wire.gbps)} Gb/s predicted" for wire in wires]
    tips = [f"{tip}, {figure(gbps)} simulated" for tip, gbps in zip(tips, found, strict=False)] or tips

    def draw(canvas: Canvas) -> None:
        axes = canvas.plot("Link between boards", "Gb/s")
        _places(axes, max(cables) + 1, canvas.width // 70)
        axes.xaxis.set_major_formatter(lambda cable, _: f"{cable:.0f}-{cable + 1:.0f}")
        axes.set_ylim(-1.1 * rate, 1.1 * rate)
        axes.locator_params("y", nbins=8)
        bars = (
            (x - _BAR, x + _BAR, 0, sign * w.gbps) for x, sign, w in zip(cables, signs, wires, strict=True)
        )
        canvas.boxes(axes, bars, [to_rgba(FORWARD if sign > 0 else BACKWARD, 0.75) for sign in signs], tips)
        keys = [
            Patch(color=FORWARD, alpha=0.75, label="Onward"),
            Patch(color=BACKWARD, alpha=0.75, label="Back"),
            axes.axhline(rate, color=LIMIT, ls="--", lw=1.2, label="Rate"),
        ]
        axes.axhline(-rate, color=LIMIT, ls="--", lw=1.2)
        if found:
            heights = [sign * gbps for sign, gbps in zip(signs, found, strict=True)]
            size = min(canvas.width / len(wires), 6)
            keys += axes.plot(cables, heights, "D", color=SIMULATED, ms=size, mec="white", mew=size / 10)
            keys[-1].set_label("Simulated")
        legend(axes, keys)

    busiest = max(wires, key=lambda wire: wire.gbps)
    note = (
        f"Bars are predicted, with framing and credits. The busiest is from board {busiest.source} to "
        f"{busiest.sink}, at {figure(busiest.gbps)} of {rate:g} Gb/s."
    ) + (" The simulation leaves credits out." if found else "")
    return chart(
        "Traffic on each link", "predicted simulated" if found else "predicted", draw, 280, note, True
    )


def scaling(manifest: Manifest, points: Sequence[SweepPoint]) -> list[Chart]:
    summary, own_rate = manifest.summary, manifest.surroundings.link_gbps
    counts = sorted({point.boards for point in points})
    curves: dict[float, list[SweepPoint]] = {point.link_gbps: [] for point in points}
    for point in points:
        curves[point.link_gbps] += [point] if point.images_per_second else []
    rates = {gbps: [point.images_per_second for point in fitting] for gbps, fitting in curves.items()}
    alike = [gbps for gbps in curves if gbps != own_rate and rates[gbps] == rates[own_rate]]
    note = "The ring is this design." + "".join(f" Links of {gbps:g} Gb/s give the same." for gbps in alike)
    if too_few := [point.boards for point in points if not point.images_per_second]:
        note += f" It does not fit on {max(too_few)}."

    def curve(key: str, title: str) -> Chart:
        own, proportional = getattr(summary, key), key == "images_per_second"

        def draw(canvas: Canvas) -> None:
            axes = canvas.plot("Boards")
            for gbps in (gbps for gbps in curves if gbps not in alike):
                axes.plot(
                    [point.boards for point in curves[gbps]],
                    [getattr(point, key) for point in curves[gbps]],
                    "o-",
                    color=FORWARD if gbps == own_rate else BACKWARD,
                    ms=4,
                    lw=2 if gbps == own_rate else 1.2,
                    zorder=3 if gbps == own_rate else 2,
                    label=f"{gbps:g} Gb/s",
                )
            top = 1.12 * max(own, *(getattr(point, key) for point in points))
            ends = (0, 1.05 * counts[-1])
            ideal = [own * boards / len(summary.boards) if proportional else own for boards in ends]
            axes.plot(ends, ideal, ":", color=FAINT, lw=1.2, label="Linear")
            axes.plot(len(summary.boards), own, "o", ms=11, mfc="none", mec=INK, zorder=4)
            axes.set(xlim=ends, ylim=(0, top or 1))
            legend(axes)

        return chart(title, "predicted", draw, note=note)

    return [curve("images_per_second", "Samples/s"), curve("gops_per_board", "GOPS per board")]


def _places(axes: Axes, count: int, ticks: int = 8) -> None:
    """Sets up an axis of things that are numbered from 0."""
    spare = max(_FEWEST_PLACES - count, 0) / 2 + 0.6
    axes.set_xlim(-spare, count - 1 + spare)
    count_along(axes, ticks)
    axes.set_xticks([tick for tick in axes.get_xticks() if 0 <= tick < count])

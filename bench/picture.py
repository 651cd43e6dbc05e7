"""Draws the README's picture, docs/chain.svg, from the plan of VGG-16 on eight U55C.

python bench/picture.py
"""

from collections import Counter
from functools import partial
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.patches import FancyBboxPatch, Patch

import gradchain
from gradchain.hwgen.graph import Dense
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.manifest import Summary
from gradchain.hwgen.report.boards import BoardView, working_boards
from gradchain.hwgen.report.colours import BACKWARD, FAINT, FORWARD, INK
from gradchain.hwgen.report.drawing import Canvas, svg

PICTURE = Path(__file__).parent.parent / "docs" / "chain.svg"
WIDTH, HEIGHT = 1000, 400
LEFT, PITCH, BOARD = 84, 117, 89
TOP, BOTTOM = 76, 326  # of a board's DSP budget
LINE = 12


def box(axes: Axes, x: float, y: float, width: float, height: float, colour: str) -> None:
    axes.add_patch(
        FancyBboxPatch((x, y), width, height, "round,pad=0,rounding_size=6", fc=colour, ec="#9aa7b5")
    )


def cable(axes: Axes, start: float, end: float, onward: str = "", back: str = "") -> None:
    middle = (TOP + BOTTOM) / 2
    for side, ends, colour, label in ((-1, (end, start), FORWARD, onward), (1, (start, end), BACKWARD, back)):
        style = {"arrowstyle": "-|>", "color": colour, "lw": 1.6, "shrinkA": 1, "shrinkB": 0}
        axes.annotate("", *((x, middle + 7 * side) for x in ends), arrowprops=style)
        axes.text(
            (start + end) / 2, middle + 20 * side, label, ha="center", va="center", size=11, color=FAINT
        )


def draw_board(canvas: Canvas, axes: Axes, board: BoardView, budget: int, names: dict[str, str]) -> None:
    x, y = LEFT + PITCH * board.number, float(TOP)
    write = partial(axes.text, x + BOARD / 2, ha="center", va="center")
    box(axes, x, TOP - 26, BOARD, BOTTOM - TOP + 32, "#f4f6f9")
    write(TOP - 12, f"Board {board.number}", weight="bold")
    for layer, pieces in board.slices.items():
        for forward in (True, False):
            if not (own := [piece for piece in pieces if (piece.work == "forward") == forward]):
                continue
            height = sum(piece.dsp for piece in own) / budget * (BOTTOM - TOP)
            block = (x + 5, x + BOARD - 5, y, y + max(height - 1.5, 0.6 * height))
            canvas.boxes(axes, [block], FORWARD if forward else BACKWARD).set_zorder(2)
            channels = sum(end - first for first, end in (piece.channels for piece in own))
            part = [f"{channels} of {own[0].of}"] if channels < own[0].of else []
            lines = [names[layer], *part][: int(height // LINE)]
            for row, line in enumerate(lines):
                write(
                    y + height / 2 + LINE * (row - (len(lines) - 1) / 2), line, color="white", size=11 - row
                )
            y += height
    stored = sum(store.bytes for stores in board.in_dram.values() for store in stores)
    box(axes, x, BOTTOM + 12, BOARD, 22, "white")
    write(BOTTOM + 24, f"{stored / 2**20:,.0f} MiB", size=11, color=FAINT)
    if board.onward and board.back:
        cable(axes, x + BOARD, x + PITCH, f"{board.onward.gbps:.0f}", f"{board.back.gbps:.0f}")


def draw(summary: Summary, names: dict[str, str], canvas: Canvas) -> None:
    axes = canvas.axes(0, HEIGHT, 0, 0)
    axes.set(xlim=(0, WIDTH), ylim=(HEIGHT, 0))
    axes.set_axis_off()
    axes.text(8, 26, f"Training VGG-16 on {len(summary.boards)} {summary.board}", size=17, weight="bold")
    keys = [Patch(color=FORWARD, label="Forward"), Patch(color=BACKWARD, label="Backward and gradient")]
    axes.legend(handles=keys, loc="upper right", ncols=2, borderaxespad=1)
    box(axes, 8, (TOP + BOTTOM) / 2 - 30, LEFT - 36, 60, "#f4f6f9")
    axes.text(LEFT / 2 - 10, (TOP + BOTTOM) / 2, "Host", ha="center", va="center", weight="bold", color=INK)
    axes.text(LEFT - 8, BOTTOM + 24, "In DRAM", ha="right", va="center", size=11, color=FAINT)
    cable(axes, LEFT - 28, LEFT)
    for board in working_boards(summary):
        draw_board(canvas, axes, board, summary.budget.dsp, names)
    caption = (
        "Each block is a slice of a layer's channels, as tall as its share of the board's DSPs. "
        "Arrows give each link's traffic in Gb/s. All figures are predicted."
    )
    axes.text(8, HEIGHT - 14, caption, color=FAINT)


def main() -> None:
    network, counts, names = builtin("vgg16"), Counter[str](), {}
    for node in (node for node in network.nodes if node.weighted):
        kind = "fc" if isinstance(node.layer, Dense) else "conv"
        counts[kind] += 1
        names[node.name] = f"{kind}{counts[kind]}"
    summary = gradchain.plan(network, board="u55c", boards=8, batch_size=256)
    PICTURE.write_text(f"{svg(partial(draw, summary, names), WIDTH, HEIGHT)}\n", encoding="utf-8")
    print(f"Wrote {PICTURE}, {PICTURE.stat().st_size:,} bytes.")


if __name__ == "__main__":
    main()

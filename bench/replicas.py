"""Prints docs/replicas.md's predicted rates of VGG-16 on 1,024 boards: by batch, and by `plan --split`.

python bench/replicas.py
"""

from collections.abc import Iterator

from cases import DEFAULTS, limit_kind
from common import Cells, print_table

import gradchain

BOARDS, REPLICAS = 1024, 16
BATCHES = (4096, 1024, 256)


def batch_rows() -> Iterator[Cells]:
    for batch in BATCHES:
        options = DEFAULTS | {"batch_size": batch}
        few = gradchain.plan("vgg16", **options)
        many = gradchain.plan("vgg16", **options | {"boards": BOARDS // REPLICAS, "replicas": REPLICAS})
        for plan in (few, many):
            chains = plan.replicas, len(plan.boards)
            share = f"{plan.gops_per_board / few.gops_per_board:.0%}"
            yield batch, *chains, plan.images_per_second, plan.gops_per_board, share, limit_kind(plan.limit)


def split_rows() -> Iterator[Cells]:
    for split in gradchain.split("vgg16", **DEFAULTS | {"boards": BOARDS, "batch_size": BATCHES[0]}):
        yield (
            split.replicas,
            split.boards,
            split.images_per_second,
            split.gops_per_board,
            limit_kind(split.limit),
        )


if __name__ == "__main__":
    figures = ["Replicas", "Boards in each", "Images/s", "GOPS per board"]
    print_table("By batch, predicted", ["Batch", *figures, "Of 15 boards'", "Limit"], batch_rows())
    print_table(f"`--split` at batch {BATCHES[0]:,}, predicted", [*figures, "Limit"], split_rows())

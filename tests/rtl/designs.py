"""Designs that are quick to lower and build."""

import gradchain
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network, ReLU

SMALL = Network("small", (1, 4, 4), (Conv("conv", 2, 3), ReLU("relu"), Flatten("flatten"), Dense("fc", 3)))
SMALLEST = Network("smallest", (1, 1, 4), (Flatten("flatten"), Dense("fc", 3, bias=False), ReLU("relu")))


def two_boards(out, **options):
    design = gradchain.generate(SMALL, boards=2, max_dsp=20, batch_size=4, out=out, **options)
    assert design.manifest.wires
    return design


def one_board(out, **options):
    return gradchain.generate(SMALLEST, precision="int8", max_dsp=30, batch_size=4, out=out, **options)


def edit(path, right, wrong):
    text = path.read_text()
    assert text.count(right) == 1
    path.write_text(text.replace(right, wrong))

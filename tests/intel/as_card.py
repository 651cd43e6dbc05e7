"""Drives the one-board design in the working folder as `--device intel` does, on Intel's emulator.

It is a program because the emulator's kernels end only with their process.
"""

import os
import sys
import traceback
from pathlib import Path

import numpy as np
import pyopencl as cl
import pytest

sys.path.insert(0, str(Path(__file__).parents[1] / "helpers"))

from equality import Shadowed, growing_data

from gradchain.host.cards.intel import IntelCards
from gradchain.host.cards.opening import open_cards
from gradchain.host.chain.device import ChainDevice
from gradchain.host.cluster.file import load_cluster
from gradchain.host.training.loop import Settings, train
from gradchain.hwgen.design.bitstreams import identity
from gradchain.hwgen.manifest import read_manifest
from gradchain.hwgen.support.errors import RunError

DESIGN = Path()
KEPT = []  # releasing a program would wait for its autorun kernels


class Emulated(IntelCards):
    def devices(self):
        return cl.get_platforms()[0].get_devices()

    def address(self, device):
        return "aclbitt_s10_pcie0"  # which `aocl program` would refuse


def build(manifest):
    hashed = identity(DESIGN, manifest, manifest.boards[0])
    options = f"-DGRADCHAIN_INTEL_EMULATOR -DGRADCHAIN_IDENTITY={hashed} -I include -I board0"
    context = cl.Context(Emulated(manifest).devices())
    KEPT.append(cl.Program(context, Path("board0/board0.cl").read_text()).build(options))
    Path("board0/board0.aocx").write_bytes(KEPT[0].binaries[0])
    Path("board0/board0.aocx.identity").write_text(hashed)


def drive(manifest):
    vendor = Emulated(manifest)
    cards = open_cards(DESIGN, manifest, vendor, load_cluster(None, 1))
    KEPT.extend(cards.running)
    streams, network = cards.streams(), manifest.network
    settings = Settings(batch_size=4, lag=manifest.lag, dense_lag=manifest.dense_lag, epochs=1)
    train(
        Shadowed(ChainDevice(manifest, streams), manifest),
        network,
        "int8",
        growing_data(network, 9),
        settings,
    )

    # Neither of these can end until the halt.
    streams.write("labels", np.zeros((100_000, 1), np.uint16))
    stuck = streams.read("reports", 5)
    assert not stuck.has_come()
    streams.close()
    stuck.wait()

    with pytest.raises(RunError, match="board0 still holds an earlier run"):
        vendor.identity(KEPT[0])


try:
    {"build": build, "train": drive}[sys.argv[1]](read_manifest(DESIGN))
except BaseException:
    traceback.print_exc()
    os._exit(1)
os._exit(0)

"""Writes designs and runs with the installed gradchain, for later releases to open.

Run it with a release's Python: `python write.py format1.tar.xz`. The archive also has that release's answers.
"""

import contextlib
import os
import sys
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from torch import nn

import gradchain
from gradchain.hwgen.graph import Dense, Network, ReLU

REFERENCE = {"device": "reference"}


class Interrupted(Exception):
    pass


def interrupt(progress):
    if progress.step == 10:
        raise Interrupted


def write_images(rng):
    labels = np.arange(320) % 3
    images = (rng.normal(128, 60, (3, 1, 6, 6))[labels] + rng.normal(0, 60, (320, 1, 6, 6))).clip(0, 255)
    images = images.astype(np.uint8)
    np.savez(
        "images.npz", x_train=images[:256], y_train=labels[:256], x_test=images[256:], y_test=labels[256:]
    )
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 3))
    options = {"input_shape": (1, 6, 6), "max_dsp": 200}
    gradchain.generate(net, out="design", boards=2, **options)
    run = gradchain.train("design", data="images.npz", epochs=2, out="finished", **REFERENCE)
    with contextlib.suppress(Interrupted):
        gradchain.train("design", data="images.npz", epochs=2, out="stopped", progress=interrupt, **REFERENCE)
    gradchain.generate(run, out="from_run", max_dsp=200)
    net.load_state_dict(run.state_dict())
    gradchain.generate(net, out="from_model", forward_only=True, **options)
    return {
        "finished": gradchain.predict(run, images[256:], **REFERENCE).values,
        "from_model": gradchain.predict("from_model", images[256:], mean=0.5, std=0.3, **REFERENCE).values,
    }


def write_table(rng):
    rows = rng.normal([0, 3, 0], [1, 0.05, 2], (200, 3)).round(4)
    table = np.column_stack([rows, rows @ [0.5, 0.1, -0.2]])
    np.savetxt("table.csv", table, "%.4f", ",", header="a,b,c,price", comments="")
    network = Network("prices", (3, 1, 1), (Dense("a", 8), ReLU("r"), Dense("b", 1)), loss="mse")
    gradchain.generate(network, out="table_design", max_dsp=64)
    run = gradchain.train("table_design", data="table.csv", epochs=2, out="table_run", **REFERENCE)
    return {"table_run": gradchain.predict(run, "table.csv", **REFERENCE).values}


def anonymous(entry):
    return entry.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    archive, rng = Path(sys.argv[1]).resolve(), np.random.default_rng(0)
    with TemporaryDirectory() as folder, contextlib.chdir(folder):
        np.savez("predicted.npz", **write_images(rng), **write_table(rng))
        with tarfile.open(archive, "w:xz") as packed:
            for name in sorted(os.listdir()):
                packed.add(name, filter=anonymous)

"""Prints docs/data.md's times and peak memory for reading each kind of data, at two sizes. No device runs.

python bench/data.py
"""

import gzip
import resource
import struct
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import Cells, mebibytes, print_table
from PIL import Image

from gradchain.host.data import load_data
from gradchain.hwgen.graph.builtin import builtin

BATCH = 32
SAMPLES = {"idx": 60_000, "idx.gz": 60_000, "npz": 60_000, "csv": 2_000, "png": 1_000}


def write(kind: str, count: int, folder: Path) -> None:
    """Random 28x28 images, with a black band that tells the class. `count` is a multiple of 1,000."""
    images = np.random.default_rng(0).integers(256, size=(1000, 28, 28), dtype=np.uint8)
    for label in range(10):
        images[label::10, 2 * label : 2 * label + 8] = 0
    images, labels = np.tile(images, (count // 1000, 1, 1)), (np.arange(count) % 10).astype(np.uint8)
    if kind == "npz":
        np.savez(folder / "set.npz", x_train=images, y_train=labels)
    elif kind == "csv":
        np.savetxt(folder / "set.csv", np.column_stack([labels, images.reshape(count, -1)]), "%d", ",")
    elif kind == "png":
        for number, (image, label) in enumerate(zip(images, labels, strict=True)):
            (folder / str(label)).mkdir(exist_ok=True)
            Image.fromarray(image).save(folder / f"{label}/{number}.png")
    else:
        for name, array in (("images", images), ("labels", labels)):
            content = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
            (folder / f"train-{name}.{kind}").write_bytes(
                gzip.compress(content, 0) if "gz" in kind else content
            )


def measure(folder: Path) -> Cells:
    start = time.process_time()
    data = load_data(next(folder.glob("set.*"), folder), builtin("lenet5"))
    opened = time.process_time()
    for batch in data.batches(BATCH):
        batch.peak()
        batch.quantised(-5, 8)
    rate = data.count / (time.process_time() - opened)
    return f"{opened - start:.1f}", round(rate, -3), mebibytes(resource.getrusage(resource.RUSAGE_SELF))


def rows() -> Iterator[Cells]:
    # Each call gets a new process, so that its peak memory is its own.
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:
        for kind, least in SAMPLES.items():
            for count in (least, 10 * least):
                with TemporaryDirectory() as folder:
                    pool.submit(write, kind, count, Path(folder)).result()
                    yield f"`.{kind}`", count, *pool.submit(measure, Path(folder)).result()


if __name__ == "__main__":
    headings = ["Source", "Samples", "CPU seconds to open", "Images a CPU second", "Peak memory, MiB"]
    print_table("Reading, measured", headings, rows())

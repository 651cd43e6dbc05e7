"""Prints docs/accuracy.md's table of examples/fine_tune.py's ResNet-18, at each precision and in PyTorch.

python bench/fine_tuning.py /usr/share/datasets/fashion-mnist
"""

import argparse
import runpy
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from accuracy import accuracy_in_pytorch, train_in_pytorch
from common import Cells, print_table
from PIL import Image

import gradchain
from gradchain.host.data import DataOptions, load_data
from gradchain.hwgen.graph.builtin import builtin

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "fine_tune.py"))
NORMALISATION = {key: EXAMPLE["IMAGENET"][key] for key in ("mean", "std")}
SIDE, TRAINING_IMAGES, TEST_IMAGES = 64, 2000, 1000
LAST_FROZEN = "layer4.0.add.output"


def first_images(folder: str) -> tuple[np.ndarray, ...]:
    """Enlarged, and in colour: images and labels to train on, and then to test on."""
    data = load_data(folder, builtin("lenet5"), DataOptions(shuffle=False))
    arrays = []
    for part in (data.first(TRAINING_IMAGES), next(data.test_batches(TEST_IMAGES))):
        images = [Image.fromarray(grey).resize((SIDE, SIDE)).convert("RGB") for grey in part.images[..., 0]]
        arrays += [np.stack(images), part.labels]
    return tuple(arrays)


def rows(data: tuple[np.ndarray, ...]) -> Iterator[Cells]:
    torch.manual_seed(0)
    net = EXAMPLE["pretrained"](10)
    for precision in ("int8", "int16"):
        with TemporaryDirectory() as folder:
            chain = {"board": "u55c", "boards": 2, "precision": precision}
            design = gradchain.generate(net, input_shape=(3, SIDE, SIDE), out=folder, **chain)
            error = gradchain.compare(design, data=data, **NORMALISATION)[LAST_FROZEN].total_error
            run = gradchain.train(design, data=data, device="reference", schedule="cosine", **NORMALISATION)
        yield precision, f"{error:.1%}", f"{run.test_accuracy:.1%}"
    net.eval().layer4[-1].train()  # the frozen layers keep their statistics
    dataset = load_data(data, run.network, DataOptions(**NORMALISATION))
    train_in_pytorch(net, dataset, run)
    yield "fp32 PyTorch", "", f"{accuracy_in_pytorch(net, dataset):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Fashion-MNIST's folder")
    headings = ["Precision", "Error of the frozen layers' output", "Test accuracy"]
    print_table("Fine-tuning, measured", headings, rows(first_images(parser.parse_args().data)))


if __name__ == "__main__":
    main()

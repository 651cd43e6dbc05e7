"""Prints the test accuracies at int8 of docs/accuracy.md, and fails if one is far below fp32 PyTorch's.

python bench/accuracy.py /usr/share/datasets/fashion-mnist [NETWORK ...]
"""

import argparse
import statistics
import sys
from collections.abc import Callable, Iterator, Sequence
from tempfile import TemporaryDirectory

import safetensors.torch
import torch
from common import Cells, print_table
from torch import Tensor, nn
from torch.nn import functional

import gradchain
from gradchain.host.data import Dataset, Samples, load_data

LARGEST_GAP = 0.005  # between the means
SEEDS = (0, 1, 2)


def unit(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def head(channels: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 10)]


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.body = nn.Sequential(*unit(inputs, outputs, 3, stride), nn.ReLU(), *unit(outputs, outputs, 3))
        self.shortcut = nn.Sequential(*unit(inputs, outputs, 1, stride)) if stride > 1 else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.body(x) + self.shortcut(x))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*unit(inputs, wide, 1), nn.ReLU6()] if expansion > 1 else []
        depthwise = [*unit(wide, wide, 3, stride, groups=wide), nn.ReLU6()]
        self.body, self.skips = nn.Sequential(*expand, *depthwise, *unit(wide, outputs, 1)), stride == 1

    def forward(self, x: Tensor) -> Tensor:
        return x + self.body(x) if self.skips else self.body(x)


def resnet() -> nn.Module:
    blocks = Residual(8, 16, 2), Residual(16, 32, 2), Residual(32, 32, 1)
    return nn.Sequential(*unit(1, 8, 3, 2), nn.ReLU(), *blocks, *head(32))


def mobilenet() -> nn.Module:
    blocks = InvertedResidual(12, 12, 2, 1), InvertedResidual(12, 16, 2, 3), InvertedResidual(16, 16, 1, 3)
    return nn.Sequential(*unit(1, 12, 3, 2), nn.ReLU6(), *blocks, *unit(16, 64, 1), nn.ReLU6(), *head(64))


MODULES = {"resnet": ("Small ResNet", resnet), "mobilenet": ("Small MobileNetV2", mobilenet)}
# Each one's data, if that is not Fashion-MNIST, its epochs and its learning rate.
BUILT_IN = {"tiny": ("digits", 10, 0.02), "lenet5": (None, 3, 0.01)}


def as_tensors(batch: Samples) -> tuple[Tensor, Tensor]:
    images = torch.tensor(batch.real(), dtype=torch.float32).permute(0, 3, 1, 2)
    return images.clone(memory_format=torch.contiguous_format), torch.tensor(batch.labels)


def train_in_pytorch(net: nn.Module, data: Dataset, run: gradchain.Run) -> None:
    """On the run's batches, at its learning rates."""
    settings = run.settings
    sgd = torch.optim.SGD(net.parameters(), 1, settings.momentum, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: settings.rate(step, run.steps))
    for epoch in range(len(run.epochs)):
        for images, labels in map(as_tensors, data.batches(settings.batch_size, settings.seed, epoch)):
            sgd.zero_grad()
            functional.cross_entropy(net(images), labels).backward()
            sgd.step()
            schedule.step()


@torch.no_grad()
def accuracy_in_pytorch(net: nn.Module, data: Dataset) -> float:
    batches = map(as_tensors, data.test_batches(250))
    hits = torch.cat([net.eval()(images).argmax(1) == labels for images, labels in batches])
    return hits.double().mean().item()


def beside_pytorch(make: Callable[[], nn.Module], seed: int, options: argparse.Namespace) -> list[float]:
    """The accuracies of fp32, of int8, and of int8's saved weights in PyTorch."""
    torch.manual_seed(seed)
    net, loaded = make(), make()
    with TemporaryDirectory() as folder:
        design = gradchain.generate(net, input_shape=(1, 28, 28), board="u55c", out=f"{folder}/design")
        recipe = {"epochs": 2, "schedule": "cosine", "seed": seed}
        run = gradchain.train(design, data=options.data, device=options.device, out=f"{folder}/run", **recipe)
        loaded.load_state_dict(safetensors.torch.load_file(f"{folder}/run/weights.safetensors"))
    data = load_data(options.data, run.network)
    train_in_pytorch(net, data, run)
    return [accuracy_in_pytorch(net, data), run.test_accuracy, accuracy_in_pytorch(loaded, data)]


def mean_and_each(scores: Sequence[float]) -> str:
    each = ", ".join(f"{100 * score:.2f}" for score in scores)
    return f"**{100 * statistics.mean(scores):.2f}** ({each})"


def module_rows(names: list[str], options: argparse.Namespace, missed: list[str]) -> Iterator[Cells]:
    for title, make in map(MODULES.get, names):
        columns = list(zip(*(beside_pytorch(make, seed, options) for seed in options.seeds), strict=True))
        fp32, *ours = map(statistics.mean, columns)
        if fp32 - min(ours) > LARGEST_GAP:
            missed.append(title)
        yield title, *map(mean_and_each, columns)


def built_in_row(name: str, options: argparse.Namespace) -> Cells:
    data, epochs, rate = BUILT_IN[name]
    recipe = {"data": data or options.data, "epochs": epochs, "lr": rate, "schedule": "cosine"}
    with TemporaryDirectory() as folder:
        design = gradchain.generate(name, out=folder)
        runs = [gradchain.train(design, device=options.device, seed=seed, **recipe) for seed in options.seeds]
    scores = mean_and_each([run.test_accuracy for run in runs])
    return f"`{name}`", f"`{data}`" if data else "Fashion-MNIST", epochs, f"{rate}", scores


def main() -> None:
    known = [*BUILT_IN, *MODULES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Fashion-MNIST's folder")
    parser.add_argument("--networks", nargs="+", choices=known, default=known)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--device", default="reference")
    options, missed = parser.parse_args(), []
    if names := [name for name in options.networks if name in BUILT_IN]:
        rows = (built_in_row(name, options) for name in names)
        print_table("Built-in networks, measured", ["Network", "Data", "`epochs`", "`lr`", "int8"], rows)
    if names := [name for name in options.networks if name in MODULES]:
        headings = ["Network", "fp32 PyTorch", "int8", "int8's saved weights in PyTorch"]
        print_table("Beside PyTorch, measured", headings, module_rows(names, options, missed))
    if missed:
        sys.exit(f"More than {100 * LARGEST_GAP} points below fp32: {', '.join(missed)}.")


if __name__ == "__main__":
    main()

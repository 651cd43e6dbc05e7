"""Prints docs/accuracy.md's tables, and fails if a recipe ends far from fp32 PyTorch with BatchNorm.

python bench/accuracy.py /usr/share/datasets/fashion-mnist [--only NAME ...]
"""

import argparse
import copy
import statistics
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import NamedTuple

import safetensors.torch
import torch
from common import Cells, print_table
from recipes import RECIPES, UNSTABLE, Arrays, Recipe
from torch import Tensor, nn
from torch.nn import functional

import gradchain
from gradchain.host.data import Dataset, Samples, load_data, standardising
from gradchain.host.settings import Settings

# Between the means over the seeds: in accuracy, and as a share of the squared error.
LARGEST_GAP, LARGEST_RELATIVE_GAP = 0.01, 0.1
# Between what each run reports and what its saved weights score.
LARGEST_SAVED_GAP, LARGEST_RELATIVE_SAVED_GAP = 0.005, 0.02
SEEDS, UNSTABLE_SEEDS = (0, 1, 2), range(24)


class Scores(NamedTuple):
    """They are accuracies or mean squared errors."""

    pytorch: float
    reported: float
    saved: float


def as_tensors(batch: Samples) -> tuple[Tensor, Tensor]:
    images = torch.tensor(batch.real(), dtype=torch.float32).permute(0, 3, 1, 2)
    images, labels = images.clone(memory_format=torch.contiguous_format), torch.tensor(batch.labels)
    return images.squeeze((2, 3)), labels.float() if labels.is_floating_point() else labels


def train_in_pytorch(net: nn.Module, data: Dataset, settings: Settings) -> None:
    """It gets the batches and the learning rates that a run does."""
    steps = settings.total_steps(data.count)
    sgd = torch.optim.SGD(net.parameters(), 1, settings.momentum, weight_decay=settings.weight_decay)
    schedule = torch.optim.lr_scheduler.LambdaLR(sgd, lambda step: settings.rate(step, steps))
    for epoch in range(settings.most_epochs):
        for images, labels in map(as_tensors, data.batches(settings.batch_size, settings.seed, epoch)):
            sgd.zero_grad()
            loss = functional.mse_loss if labels.is_floating_point() else functional.cross_entropy
            loss(net(images), labels).backward()
            sgd.step()
            schedule.step()


@torch.no_grad()
def score_in_pytorch(net: nn.Module, data: Dataset) -> float:
    pairs = [(net.eval()(images), labels) for images, labels in map(as_tensors, data.test_batches(250))]
    outputs, labels = map(torch.cat, zip(*pairs, strict=True))
    if labels.is_floating_point():
        return functional.mse_loss(outputs, labels).item()
    return (outputs.argmax(1) == labels).double().mean().item()


def generated(recipe: Recipe, net: nn.Module, arrays: Arrays, out: str) -> gradchain.Design:
    options = {"input_shape": arrays[0].shape[1:], "board": "u55c", "batch_size": recipe.batch_size}
    return gradchain.generate(net, out=out, **options, **recipe.design)


def beside_pytorch(recipe: Recipe, arrays: Arrays, seed: int, device: str) -> tuple[gradchain.Run, Scores]:
    torch.manual_seed(seed)
    net = recipe.model()
    loaded = copy.deepcopy(net)
    with TemporaryDirectory() as folder:
        design = generated(recipe, net, arrays, f"{folder}/design")
        run = gradchain.train(
            design, data=arrays, device=device, seed=seed, out=f"{folder}/run", **recipe.settings
        )
        loaded.load_state_dict(safetensors.torch.load_file(f"{folder}/run/weights.safetensors"))
    data = replace(load_data(arrays, run.network), normalisation=run.normalisation)
    saved = score_in_pytorch(loaded, data)
    if arrays[0].ndim == 2:  # Nobody would give PyTorch a table that is not standardised.
        data = replace(data, normalisation=standardising.of_inputs(data.train))
    train_in_pytorch(net, data, run.settings)
    reported = run.test_loss if run.network.real_targets else run.test_accuracy
    return run, Scores(score_in_pytorch(net, data), reported, saved)


def mean_and_each(scores: Sequence[float], *, real_targets: bool) -> str:
    mean, *each = (
        f"{x:.4f}" if real_targets else f"{100 * x:.2f}" for x in (statistics.mean(scores), *scores)
    )
    return f"**{mean}** ({', '.join(each)})"


def is_close(trials: Sequence[Scores], *, real_targets: bool) -> bool:
    pytorch, reported, _ = map(statistics.mean, zip(*trials, strict=True))
    saved_gap = max(abs(each.saved - each.reported) for each in trials)
    if real_targets:
        return (
            reported <= (1 + LARGEST_RELATIVE_GAP) * pytorch
            and saved_gap <= LARGEST_RELATIVE_SAVED_GAP * reported
        )
    return reported >= pytorch - LARGEST_GAP and saved_gap <= LARGEST_SAVED_GAP


def recipe_rows(options: argparse.Namespace, missed: list[str]) -> Iterator[Cells]:
    for recipe in (RECIPES[name] for name in options.only if name in RECIPES):
        arrays = recipe.data(options.data)
        runs, trials = zip(
            *(beside_pytorch(recipe, arrays, seed, options.device) for seed in options.seeds), strict=True
        )
        run, real_targets = runs[0], runs[0].network.real_targets
        if not is_close(trials, real_targets=real_targets):
            missed.append(recipe.title)
        columns = (mean_and_each(column, real_targets=real_targets) for column in zip(*trials, strict=True))
        yield recipe.title, recipe.batch_size, f"{run.settings.lr:g}", run.steps, run.precision, *columns


def stability_rows(options: argparse.Namespace) -> Iterator[Cells]:
    arrays = UNSTABLE.data(options.data)
    ways = {"The default": {}, "`--lag 0`": {"lag": 0}, "`--lag-warmup 0`": {"lag_warmup": 0}}
    scores: dict[str, list[float | None]] = {way: [] for way in ("fp32 PyTorch", *ways)}
    for seed in UNSTABLE_SEEDS:
        torch.manual_seed(seed)
        net, settings = UNSTABLE.model(), {"seed": seed, **UNSTABLE.settings}
        with TemporaryDirectory() as folder:
            design = generated(UNSTABLE, net, arrays, folder)
            for way, lags in ways.items():
                try:
                    run = gradchain.train(design, data=arrays, device=options.device, **settings, **lags)
                    scores[way].append(run.test_accuracy)
                except gradchain.RunError:
                    scores[way].append(None)
        data = load_data(arrays, design.manifest.network)
        train_in_pytorch(net, data, Settings(**settings))
        scores["fp32 PyTorch"].append(score_in_pytorch(net, data))
    for way, each in scores.items():
        # A run that fails as diverged counts as guessing.
        low, median, high = statistics.quantiles([10 if x is None else 100 * x for x in each])
        yield way, median, f"{low:.0f} to {high:.0f}", each.count(None)


def main() -> None:
    known = [*RECIPES, "stability"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="Fashion-MNIST's folder")
    parser.add_argument("--only", nargs="+", choices=known, default=known)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--device", default="reference")
    options, missed = parser.parse_args(), []
    headings = [
        "Recipe",
        "Batch",
        "`lr`",
        "Steps",
        "Precision",
        "fp32 PyTorch",
        "gradchain",
        "Its saved weights",
    ]
    print_table("Beside PyTorch, measured", headings, recipe_rows(options, missed))
    if "stability" in options.only:
        headings = ["Training", "Median accuracy", "Quartiles", "Failed runs"]
        print_table("At the edge of stability, measured", headings, stability_rows(options))
    if missed:
        sys.exit(f"Too far from fp32, or from their own saved weights: {'; '.join(missed)}.")


if __name__ == "__main__":
    main()

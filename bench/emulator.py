"""LeNet-5 on three emulated boards: accuracy and rate on Fashion-MNIST, beside fp32 PyTorch's rate.

python bench/emulator.py /usr/share/datasets/fashion-mnist
"""

import resource
import statistics
import sys
import time
from tempfile import TemporaryDirectory

import gradchain


def pytorch_rate() -> float:
    import torch  # late, so that it is not in the emulator's peak memory
    from torch import nn

    convolutions = (nn.Conv2d(1, 6, 5, padding=2), nn.Conv2d(6, 16, 5))
    layers = [layer for conv in convolutions for layer in (conv, nn.ReLU(), nn.MaxPool2d(2))]
    layers += [nn.Flatten(), nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 10)]
    net = nn.Sequential(*layers)
    optimiser = torch.optim.SGD(net.parameters(), lr=0.01, momentum=0.9)
    images, labels, steps = torch.randn(32, 1, 28, 28), torch.randint(10, (32,)), 1000
    start = time.perf_counter()
    for _ in range(steps):
        optimiser.zero_grad()
        nn.functional.cross_entropy(net(images), labels).backward()
        optimiser.step()
    return 32 * steps / (time.perf_counter() - start)


def main(data: str) -> None:
    with TemporaryDirectory() as folder:
        design = gradchain.generate("lenet5", board="vc709", boards=3, out=folder)
        runs = []
        for seed in range(3):
            runs.append(run := gradchain.train(design, data=data, epochs=3, schedule="cosine", seed=seed))
            print(
                f"seed {seed}: {run.test_accuracy:.2%} at {run.images_per_second:,.0f} images/s", flush=True
            )
    print(f"Mean accuracy {statistics.mean(run.test_accuracy for run in runs):.2%} (measured)")
    print(f"Peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024:,.0f} MB")
    print(f"PyTorch, fp32, on the same cores: {pytorch_rate():,.0f} images/s")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Prints a GPU's training rate and energy with PyTorch and cuDNN, for `H100` in performance.py.

pip install torchvision nvidia-ml-py
python bench/gpu.py

It runs nothing of gradchain's.
"""

import time

import pynvml
import torch
import torchvision
from common import Cells, print_table

BATCH, SECONDS = 256, 3
FORWARD_GMACS = {"alexnet": 0.714, "vgg16": 15.47, "vgg19": 19.63}
OPERATIONS_PER_MAC = 6  # two in each of the forward pass, the backward pass and the weight gradient


def captured_step(name: str) -> tuple[torch.cuda.CUDAGraph, object]:
    """In bf16 and channels last. The second result keeps the graph's tensors alive."""
    net = getattr(torchvision.models, name)().cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(net.parameters(), 1e-4, momentum=0.9, fused=True)
    images = torch.randn(BATCH, 3, 224, 224, device="cuda").to(memory_format=torch.channels_last)
    labels = torch.randint(1000, (BATCH,), device="cuda")

    def step() -> None:
        optimiser.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = torch.nn.functional.cross_entropy(net(images), labels)
        loss.backward()
        optimiser.step()

    # A capture must follow a warm-up on another stream.
    side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph):
        step()
    return graph, step


def row(name: str) -> Cells:
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    graph, _tensors = captured_step(name)

    def replay(steps: int = 5) -> int:
        for _ in range(steps):
            graph.replay()
        torch.cuda.synchronize()
        return steps * BATCH

    replay()
    images, millijoules, start = 0, pynvml.nvmlDeviceGetTotalEnergyConsumption(card), time.perf_counter()
    while (seconds := time.perf_counter() - start) < SECONDS:
        images += replay()
    joules = (pynvml.nvmlDeviceGetTotalEnergyConsumption(card) - millijoules) / 1000
    return name, images / seconds, images * FORWARD_GMACS[name] * OPERATIONS_PER_MAC / joules


if __name__ == "__main__":
    pynvml.nvmlInit()
    torch.backends.cudnn.benchmark = True
    title = f"{torch.cuda.get_device_name()}, measured"
    print_table(title, ["Network", "Images/s", "GOP/J"], map(row, FORWARD_GMACS))

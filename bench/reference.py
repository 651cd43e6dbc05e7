"""Prints docs/arithmetic.md's rates of the reference beside fp32 PyTorch: on one thread, and on any GPU.

python bench/reference.py [--batch-size 32] [--precision int8] [--seconds 2] [NETWORK ...]
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from common import Cells, print_table
from networks import mobilenet_like, vgg_like
from peer import LEARNING_RATE, pytorch_step
from threadpoolctl import threadpool_limits

from gradchain.host.data import Samples
from gradchain.host.scales.policy import SEED_SAMPLES, ScalePolicy
from gradchain.host.settings import Settings
from gradchain.host.start.weights import he_normal
from gradchain.hwgen.graph import Network
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.numbers import operand_bits
from gradchain.sim.reference import ReferenceDevice

Step = Callable[[], None]
STEPS_IN_A_TURN = 3

NETWORKS = {
    network.name: network
    for network in (
        builtin("lenet5"),
        vgg_like("vgg_a", (1, 28, 28), [[16, 16], [32, 32], [64, 64]], [128]),
        mobilenet_like("mobilenet_a", (1, 28, 28), 4, [(16, 1), (24, 2), (24, 1), (48, 2), (48, 1)]),
        # Held out: the reference is not tuned for these two.
        vgg_like("vgg_b", (3, 32, 32), [[40, 40], [72, 72], [136, 136]], [200]),
        mobilenet_like("mobilenet_b", (3, 32, 32), 6, [(20, 2), (20, 1), (36, 2), (36, 1), (60, 2), (60, 1)]),
    )
}


def reference_step(network: Network, count: int, precision: str, accelerator: str | None) -> Step:
    """On one random batch, with the scale policy and the samples' rounding, as in a run."""
    (channels, *sides), rng = network.input_shape, np.random.default_rng()
    batch = Samples(rng.standard_normal((count, *sides, channels)), rng.integers(network.classes, size=count))
    settings, first = Settings(batch_size=count, lr=LEARNING_RATE), batch.take(slice(SEED_SAMPLES))
    policy = ScalePolicy(network, precision, settings, he_normal(network, 0), first)
    device = ReferenceDevice(network, precision, accelerator=accelerator)
    device.load(policy.initial_state)

    def step() -> None:
        header = policy.training_header(count, settings.lr, batch.peak())
        samples = batch.quantised(header.exponents["input"], operand_bits(precision))
        device.submit(header, samples, batch.labels)
        policy.observe(device.result())

    return step


def median_seconds(steps: list[Step], seconds: float, clock: Callable[[], float]) -> list[float]:
    """They take turns, so that both meet the same load. The first turn warms up."""
    times = []
    while len(times) < 3 or np.sum(times[1:]) < seconds:
        times.append([])
        for step in steps:
            start = clock()
            for _ in range(STEPS_IN_A_TURN):
                step()
            times[-1].append(clock() - start)
    return list(np.median(times[1:], axis=0) / STEPS_IN_A_TURN)


def row(name: str, options: argparse.Namespace, accelerator: str | None) -> Cells:
    network, count = NETWORKS.get(name) or builtin(name), options.batch_size
    steps = [
        reference_step(network, count, options.precision, accelerator),
        pytorch_step(network, count, accelerator or "cpu"),
    ]
    clock = time.perf_counter if accelerator else time.process_time
    own, theirs = (count / each for each in median_seconds(steps, options.seconds, clock))
    return f"`{name}`", "x".join(map(str, network.input_shape)), own, theirs, f"{own / theirs:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", default=NETWORKS, help=f"built in, or {', '.join(NETWORKS)}")
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--precision", choices=("int8", "int16"), default="int8")
    parser.add_argument("--seconds", type=float, default=2)
    options = parser.parse_args()
    torch.set_num_threads(1)
    threadpool_limits(1)
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    places = {"One CPU thread": None}
    if torch.cuda.is_available():
        places[f"{torch.cuda.get_device_name()}, beside cuDNN"] = "cuda"
    else:
        print("There is no GPU, so nothing is compared with cuDNN.")
    for place, accelerator in places.items():
        rows = (row(name, options, accelerator) for name in options.networks)
        print_table(
            f"{place}, measured", ["Network", "Input", "Reference, images/s", "PyTorch", "Ratio"], rows
        )


if __name__ == "__main__":
    main()

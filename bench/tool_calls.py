"""The work of each row of tools.py. Imports are late, so that a row pays only for its own."""

import json
import os
import random
import sys
from contextlib import contextmanager
from pathlib import Path

from common import cpu_seconds

import gradchain

SEED = int(os.environ.get("BENCH_SEED", "0"))
BATCH = 32


@contextmanager
def timed(**result):
    """Look a function of gradchain up before this, since the first use imports it."""
    start = cpu_seconds()
    try:
        yield result
    finally:
        Path("result.json").write_text(json.dumps(result | {"call": cpu_seconds() - start}))


def command(*words: str) -> None:
    """A command is a thin call of a function, so one run times both."""
    from gradchain.cli import main

    name = next((word[2:] for word in words if word in ("--sweep", "--split")), words[0])
    if name in gradchain.__all__:
        function = getattr(gradchain, name)

        def timing(*arguments, **options):
            with timed() as result:
                answer = function(*arguments, **options)
                if name == "train" and not options.get("steps"):
                    result["images"] = answer.images
            return answer

        setattr(gradchain, name, timing)
    sys.argv[1:] = words
    main()


def _network(name: str):
    """A built-in one, or a small CNN of drawn widths."""
    from networks import vgg_like

    from gradchain.hwgen.graph.builtin import builtin

    if name != "drawn":
        return builtin(name)
    draw = random.Random(SEED).randint
    return vgg_like(name, (1, 28, 28), [[draw(6, 18)], [draw(12, 36)]], [draw(20, 60)])


def write_samples(count: str, folder: str) -> None:
    from data import write

    Path(folder).mkdir()
    write("npz", int(count), Path(folder))


def generate_drawn() -> None:
    gradchain.generate(_network("drawn"), boards=3, out="drawn.design")


def plan_drawn() -> None:
    from cases import DEFAULTS
    from networks import awkward

    draw, plan = random.Random(SEED).randint, gradchain.plan
    blocks = [[draw(least, 2 * least) for _ in range(draw(2, 3))] for least in (40, 80, 160, 300, 300)]
    network = awkward("drawn", draw(160, 224), blocks, [draw(1000, 4000), draw(1000, 4000)])
    with timed():
        plan(network, **DEFAULTS | {"boards": draw(8, 24)})


def plan_perceptron(depth: str, boards: str) -> None:
    from networks import perceptron

    network, plan = perceptron(int(depth)), gradchain.plan
    try:
        with timed():
            plan(network, boards=int(boards), precision="int8")
    except gradchain.InputError as refusal:
        print(refusal, file=sys.stderr)
        sys.exit(2)


def _images(count: int):
    import numpy as np

    return np.random.default_rng(SEED).integers(256, size=(count, 1, 28, 28), dtype=np.uint8)


def predict_lenet5(design: str, run: str, count: str) -> None:
    images, predict = _images(int(count)), gradchain.predict
    with timed(images=len(images)):
        predict(design, images, run=run)


def approximate_drawn() -> None:
    import numpy as np

    gain, approximate = np.random.default_rng(SEED).uniform(0.5, 1.5), gradchain.approximate
    with timed():
        approximate(lambda x, y: 2 + np.sin(gain * x) * y, [(-2, 2), (-1, 1)], seed=SEED)


def train_pytorch(name: str, steps: int = 200) -> None:
    from peer import pytorch_step

    step = pytorch_step(_network(name), BATCH)
    step()
    with timed(images=steps * BATCH):
        for _ in range(steps):
            step()


def predict_hls4ml(count: int = 500) -> None:
    """Its C simulation, with its default types and streams between the layers."""
    import hls4ml
    from peer import Peer
    from torch import nn

    net = nn.Sequential(*Peer(_network("lenet5")).layers).eval()
    config = hls4ml.utils.config_from_pytorch_model(net, (1, 28, 28), channels_last_conversion="internal")
    model = hls4ml.converters.convert_from_pytorch_model(
        net, hls_config=config, backend="Vitis", io_type="io_stream", output_dir="hls4ml.project"
    )
    model.compile()
    images = _images(count).reshape(count, 28, 28, 1) / 256
    with timed(images=count):
        assert model.predict(images).shape == (count, 10)


if __name__ == "__main__":
    name, *arguments = sys.argv[1:]
    (command if name == "gradchain" else globals()[name])(*arguments)

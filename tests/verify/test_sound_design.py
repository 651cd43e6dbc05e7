"""One test, because each worker would otherwise build and run the design again."""

import json
from xml.etree import ElementTree

from command_line import command
from placing import generate_with
from verify.small import EXAMPLE, generate

from gradchain.hwgen.graph import AvgPool, Conv, Dense, Dropout, Flatten, MaxPool, Network, ReLU
from gradchain.hwgen.plan.storage import Storage, Store

NETWORK = Network(
    "stored",
    (1, 16, 24),
    (
        Conv("conv1", 2, 3, 4, 1),
        ReLU("absorbed"),
        MaxPool("pool", 2),
        Conv("conv2", 3, (1, 2), bias=False),
        AvgPool("mean", (2, 1)),
        ReLU("relu"),
        Flatten("flatten"),
        Dropout("drop"),
        Dense("fc", 3, bias=False),
    ),
)
STORAGE = {
    "conv1": Storage(forward=Store("dram", 2), sums=Store("dram", 8)),
    "conv2": Storage(backward=Store("neighbour", 4), masters="dram", stash="neighbour"),
    "fc": Storage(),
}


def test_a_design_with_stores_and_the_example_kernel_passes_at_full_rate(tmp_path):
    design = generate_with(NETWORK, STORAGE, tmp_path, EXAMPLE, boards=2, batch_size=4, max_dsp=44)
    kernels, streams = design.manifest.kernels, {stream.name: stream for stream in design.manifest.streams}
    assert streams["samples"].lanes > 1  # several pixels in a beat
    assert any(it.content and it.content.tensor == "pool.live_winners" for it in streams.values())
    assert any("sign mask" in (tmp_path / kernel.file).read_text() for kernel in kernels)

    answer = json.loads(command("verify", tmp_path, "--seed", 7, "--json", status=0).stdout)
    assert (answer["failed"], answer["seed"]) == (0, 7)
    cases = list(ElementTree.parse(answer["junit"]).iter("testcase"))
    assert len(cases) == answer["passed"]
    benches = {case.get("classname") for case in cases}
    assert {"chain", "links", "link0to1_shims", "link0to1_monitor", "relu_forward_0"} <= benches
    assert {kernel.name for kernel in kernels if kernel.dram} < benches

    tiles = {kernel.name for kernel in kernels if kernel.template in ("kernels/convolve", "kernels/gradient")}
    assert answer["tile_use"].keys() == tiles
    streamed = {"conv1_forward_0", "conv1_gradient_0", "conv2_backward_0"}
    assert min(answer["tile_use"][name] for name in tiles - streamed) >= 0.98, answer["tile_use"]
    assert answer["link_payload"].keys() == {"link0to1", "link1to0"}
    assert all(0.9 <= share <= 24 / 25 + 0.001 for share in answer["link_payload"].values())

    generate(tmp_path)
    assert not (tmp_path / "verification" / "junit.xml").exists()

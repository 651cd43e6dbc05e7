"""One test, because each worker would otherwise build and run the design again."""

import json
from xml.etree import ElementTree

from verify.small import EXAMPLE, command, generate


def test_a_design_with_the_example_kernel_passes_at_full_rate(tmp_path):
    design = generate(tmp_path, templates=EXAMPLE)
    kernels = design.manifest.kernels
    assert any("sign mask" in (tmp_path / kernel.file).read_text() for kernel in kernels)

    answer = json.loads(command("verify", tmp_path, "--seed", 7, "--json", status=0).stdout)
    assert (answer["failed"], answer["seed"]) == (0, 7)
    cases = list(ElementTree.parse(answer["junit"]).iter("testcase"))
    assert len(cases) == answer["passed"]
    benches = {case.get("classname") for case in cases}
    assert {"chain", "links", "link0to1_shims", "link0to1_monitor", "relu_forward_0"} <= benches

    tiles = {kernel.name for kernel in kernels if kernel.template in ("kernels/convolve", "kernels/gradient")}
    assert answer["tile_use"].keys() == tiles
    assert min(answer["tile_use"].values()) >= 0.98
    assert answer["link_payload"].keys() == {"link0to1", "link1to0"}
    assert all(0.9 <= share <= 24 / 25 + 0.001 for share in answer["link_payload"].values())

    generate(tmp_path)
    assert not (tmp_path / "verification" / "junit.xml").exists()

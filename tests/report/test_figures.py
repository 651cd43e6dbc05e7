"""What a report draws from, against what is known some other way."""

import shutil
from collections import defaultdict
from importlib.resources import files

import pytest
from placing import generate_with

import gradchain
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.recorded import recorded_request
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.plan.summary import summarise
from gradchain.sim import timed
from gradchain.sim.timed.timeline import Timeline


@pytest.fixture(scope="module")
def replay(design):
    timeline = Timeline()
    return timed.simulate(design.path, design.manifest, timeline=timeline), timeline


def test_a_design_can_be_planned_again_without_its_board_file(tmp_path):
    board = shutil.copy(files("gradchain.hwgen.boards") / "u55c.toml", tmp_path / "mine.toml")
    options = {"max_dsp": 70, "clock_mhz": 211, "link_gbps": 7, "lag": 3, "on_chip": True, "boards": 2}
    design = gradchain.generate("tiny", board=board, out=tmp_path / "design", **options)
    board.unlink()
    request = recorded_request(design.manifest)
    assert request.on_chip
    assert summarise(make_plan(request)) == design.summary


def test_slices_cover_each_layer_once(design):
    channels = defaultdict(list)
    for piece in design.summary.slices:
        channels[piece.layer, piece.work, piece.of] += range(*piece.channels)
        assert 0 < piece.dsp < design.summary.boards[piece.board].dsp
    assert sorted(key[1:] for key in channels) == [
        ("backward", 4),
        ("forward", 4),
        ("forward", 10),
        ("gradient", 4),
    ]
    assert all(sorted(found) == list(range(whole)) for (_, _, whole), found in channels.items())


def test_stores_are_named_and_hold_what_they_must(tmp_path):
    network = builtin("tiny")
    first, *_, last = (node for node in network.nodes if node.weighted)
    storage = {stage[0].name: Storage() for stage in network.stages}
    storage[first.name] = Storage(stash="neighbour")
    storage[last.name] = Storage(forward=Store("dram", 2), sums=Store("dram", 2), masters="dram")
    stores = generate_with(network, storage, tmp_path, boards=2, max_dsp=60).summary.placed_stores
    sizes = {(store.layer, store.holds, store.in_dram): store.bytes for store in stores}
    least = {
        (first.name, "stash", False): first.input.size,
        (last.name, "weights", True): 2 * last.weight_count,
        (last.name, "sums", True): 4 * last.weight_count,
        (last.name, "masters", True): 10 * last.weight_count,
    }
    assert sizes.keys() == least.keys()
    assert all(sizes[key] >= least[key] for key in least)
    assert sizes[last.name, "weights", True] < 4 * last.weight_count


def test_predicted_traffic_covers_the_simulated(design, replay):
    """Only the plan charges for credits, which are much of what so small a design sends."""
    simulation, _ = replay
    for wire in design.summary.wires:
        assert wire.gbps / 2 < simulation.links[wire.name] * wire.most_gbps < wire.gbps
    assert len(design.summary.wires) == 2


def test_the_timeline_has_the_work_that_the_planner_counts(design, replay):
    simulation, timeline = replay
    assert [cycle - timeline.results[0] for cycle in timeline.results] == list(simulation.arrivals[:3])
    kernels = make_plan(recorded_request(design.manifest)).netlist.kernels
    tiles = [kernel for kernel in kernels if kernel.spec.template in ("kernels/convolve", "kernels/gradient")]
    assert len(tiles) == 5
    for tile in tiles:
        worked = timeline.work(tile.spec.traits.work)[tile.layer]
        two_batches = worked[-1] - worked[timeline.cycles.index(timeline.results[0])]
        assert two_batches == pytest.approx(2 * design.manifest.batch_size * tile.cycles, rel=0.1), tile.name

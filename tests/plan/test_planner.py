import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from graphs import random_graph
from networks import random_network

import gradchain
from gradchain.hwgen.boards import board_names, load_board
from gradchain.hwgen.graph import Conv, Dense, Flatten, MaxPool, Network, Norm, ReLU
from gradchain.hwgen.graph.builtin import builtin
from gradchain.hwgen.manifest import Content
from gradchain.hwgen.plan import planner
from gradchain.hwgen.plan.builders.regrouping import regroup
from gradchain.hwgen.plan.circuit import Circuit, signal
from gradchain.hwgen.plan.cost.totals import kernel_cost
from gradchain.hwgen.plan.latency import least_batch_cycles
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.scaling import sweep_around
from gradchain.hwgen.plan.search import pricing
from gradchain.hwgen.plan.stages import Pace
from gradchain.hwgen.plan.storage import Storage

WIDE = Network(
    "wide",
    (3, 32, 32),
    (
        Conv("conv1", 45, 3, padding=1),
        ReLU("relu1"),
        Conv("conv2", 70, 3, padding=1),
        MaxPool("pool1", 2),
        Conv("conv3", 97, 3, padding=1),
        MaxPool("pool2", 4),
        Flatten("flatten"),
        Dense("fc", 10),
    ),
)


def check_sound(plan):
    request, netlist = plan.request, plan.netlist
    assert all(total.fits(request.budget) for total in plan.resources)
    assert len(plan.resources) <= request.boards
    # Slices own every channel once.
    for stage, node in enumerate(plan.nodes):
        outputs = node.output.channels
        forward = outputs if node.weighted or isinstance(node.layer, Norm) else 1
        backward = node.input.channels if node.needs_backward else outputs * node.trains_weight
        for kind, count in (("forward", forward), ("backward", backward * node.weighted)):
            spans = [piece.channels for piece in plan.pieces if (piece.stage, piece.kind) == (stage, kind)]
            assert [channel for span in spans for channel in range(*span)] == list(range(count))
    # Every stream has one writer and one reader, on its own board.
    wires = netlist.links.wires
    written = Counter(s.name for s in (*netlist.from_host, *(wire.sink for wire in wires)))
    read = Counter(s.name for s in (*netlist.to_host, *(wire.source for wire in wires)))
    for kernel in netlist.kernels:
        written.update(stream.name for stream in kernel.outputs.values())
        read.update(stream.name for stream in kernel.inputs.values())
        assert {s.board for s in (*kernel.inputs.values(), *kernel.outputs.values())} == {kernel.board}
        assert kernel.cycles <= plan.period, kernel.name
    assert written == read
    assert set(written.values()) == {1}
    assert len({kernel.name for kernel in netlist.kernels} | set(written)) == len(netlist.kernels) + len(
        written
    )


@pytest.mark.parametrize("seed", range(60))
def test_random_plans_are_sound(seed):
    rng = np.random.default_rng(seed)
    options = {"boards": int(rng.integers(1, 9)), "max_dsp": int(rng.choice([150, 400, 2880]))}
    check_sound(plan := make_plan(make_request(random_network(rng), **options)))
    # Searches are given up on the strength of this.
    busiest = max(kernel.cycles for kernel in plan.netlist.kernels)
    used = replace(plan.request, boards=len(plan.resources))
    assert least_batch_cycles(used, busiest, plan.storage) <= plan.bound.cycles * (1 + 1e-9)


@pytest.mark.parametrize("seed", range(25))
def test_plans_of_random_graphs_are_sound(seed):
    rng = np.random.default_rng(seed)
    options = {"boards": int(rng.integers(1, 5)), "max_dsp": int(rng.choice([400, 2880]))}
    check_sound(make_plan(make_request(random_graph(rng), **options)))


@pytest.mark.parametrize("board", board_names())
def test_every_board_takes_a_plan(board):
    check_sound(make_plan(make_request(WIDE, board=board, boards=2)))


def test_the_rate_grows_with_the_chain():
    plans = [
        make_plan(make_request(WIDE, boards=n, max_dsp=600, batch_size=256, link_gbps=100)) for n in (1, 3, 7)
    ]
    for plan in plans:
        check_sound(plan)
        peak = 4 * 600 * 0.25  # GOPS: two products of two operations, for each DSP, at 250 MHz
        assert 0.7 * peak < plan.gops_per_board < 1.05 * peak


def test_two_int8_products_share_a_dsp():
    narrow, wide = (gradchain.plan(WIDE, max_dsp=800, precision=p) for p in ("int8", "int16"))
    assert narrow.images_per_second / wide.images_per_second == pytest.approx(2, rel=0.12)


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"max_dsp": 200}, "DSPs"),
        ({}, "stream width"),
        ({"lag": 0}, "lag"),
        ({"boards": 3}, "update"),
        ({"boards": 3, "link_gbps": 0.05, "max_dsp": 60}, "link"),
    ],
)
def test_the_limit_is_named(options, limit):
    assert gradchain.plan("lenet5", **options).limit.startswith(f"{limit}:")


def test_a_plan_says_when_fewer_boards_would_be_faster():
    one, three = gradchain.plan("lenet5"), gradchain.plan("lenet5", boards=3)
    assert all(board.dsp for board in three.boards)
    assert three.images_per_second < one.images_per_second
    assert three.limit.endswith("Fewer boards would be faster") and not one.notes
    assert f"With --boards 1 the predicted rate is {one.images_per_second:,.0f} samples/s" in three.notes[0]
    assert "Fewer" not in gradchain.plan("lenet5", boards=2, max_dsp=200).limit


def test_a_slow_link_is_not_crossed_without_need():
    summary = gradchain.plan("lenet5", boards=3, link_gbps=0.05)
    assert [board.dsp > 0 for board in summary.boards] == [True, False, False]


def board_file(folder, **changes):
    board = load_board("vc709").model_dump(exclude_none=True) | changes
    (folder / "mine.toml").write_text("".join(f"{key} = {value!r}\n" for key, value in board.items()))
    return folder / "mine.toml"


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"bram": 1}, "does not fit"), ({"dram_gib": 0}, "no size"), ({"clock_mhz": 250e6}, "clock_mhz")],
)
def test_board_refusals(changes, message, tmp_path):
    with pytest.raises(gradchain.InputError, match=message):
        gradchain.plan("tiny", board=board_file(tmp_path, **changes))


def test_options_may_come_from_numpy_and_boards_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(board_file(tmp_path).parent))
    given = gradchain.plan("tiny", board="~/mine.toml", boards=np.int64(2), clock_mhz=np.float32(200))
    assert given == gradchain.plan("tiny", boards=2, clock_mhz=200)


def test_a_slow_host_port_buys_no_idle_multipliers(tmp_path):
    slow, fast = gradchain.plan("lenet5", board=board_file(tmp_path, host_gbps=0.1)), gradchain.plan("lenet5")
    assert slow.limit.startswith("host:")
    assert slow.boards[0].dsp < fast.boards[0].dsp / 4


def test_a_long_chain_leaves_boards_idle():
    summary = gradchain.plan("tiny", boards=200)
    assert len(summary.boards) == 200
    assert summary.boards[-1].dsp == 0
    assert summary.gops_per_board == pytest.approx(
        summary.images_per_second * builtin("tiny").operations / 200e9
    )


def test_idle_boards_do_not_slow_a_small_network():
    short, long = (gradchain.plan("tiny", boards=boards) for boards in (8, 1024))
    assert long.images_per_second > 0.9 * short.images_per_second


def test_a_perceptron_that_outgrows_ram_uses_dram():
    network = Network("mlp", (784, 1, 1), (Dense("hidden", 512), ReLU("relu"), Dense("fc", 10)))
    plan = make_plan(make_request(network))
    check_sound(plan)
    assert "dram" in plan.storage["hidden"].places


def test_a_sweep_gives_no_rate_where_dram_is_too_small(tmp_path):
    network = Network("dense", (1024, 1, 1), (Dense("fc", 1024),))
    board = board_file(tmp_path, dram_gib=1e-4)
    with pytest.raises(gradchain.InputError, match="GiB of DRAM"):
        gradchain.plan(network, board=board)
    points = sweep_around(make_request(network, board=board), lengths=(1,))
    assert {point.limit for point in points} == {"does not fit"}


def test_a_refusal_says_how_many_boards_would_do():
    layers = (
        *(Conv(f"conv{index}", 256, 3, padding=1) for index in range(3)),
        Flatten("flat"),
        Dense("fc", 10),
    )
    big = Network("big", (3, 4, 4), layers)
    with pytest.raises(
        gradchain.InputError, match="1 VC709 with --on-chip: there are too few RAM"
    ) as refusal:
        gradchain.plan(big, on_chip=True)
    enough = gradchain.plan(
        big, on_chip=True, boards=int(re.search(r"(\d+) boards would do", str(refusal.value))[1])
    )
    assert not any("DRAM" in where for name, where in enough.stores.items() if name != "fc")
    assert "DRAM" in gradchain.plan(big).stores["conv1"]


def perceptron(depth):
    layers = (layer for at in range(depth) for layer in (Dense(f"fc{at}", 32), ReLU(f"relu{at}")))
    return Network("perceptron", (32, 1, 1), (*layers, Dense("classes", 10)))


def test_a_deep_network_fits_the_boards_that_its_refusal_suggests():
    with pytest.raises(gradchain.InputError, match="too few LUTs") as refusal:
        gradchain.plan(perceptron(42), precision="int8")
    boards = int(re.search(r"Try (\d+) boards", str(refusal.value))[1])
    check_sound(make_plan(make_request(perceptron(42), boards=boards)))


def test_twins_share_a_price_that_is_close_to_their_own(monkeypatch):
    request = make_request(perceptron(40))
    pace = Pace(request, 64, {stage[0].name: Storage() for stage in request.network.stages}, 1)
    shared = pricing.Pricer(pace)
    monkeypatch.setattr(pricing, "stand_ins", lambda pace: {})
    alone, prices = pricing.Pricer(pace), set()
    for stage in range(40):
        quick, own = (pricer.price(stage, "backward", 32) for pricer in (shared, alone))
        assert (quick.dsp, quick.lut) == (own.dsp, pytest.approx(own.lut, rel=0.05))
        prices.add(id(quick))
    assert len(prices) <= 18


def test_a_regroup_takes_a_step_for_each_beat_and_each_word_that_starts_inside_one():
    for given, lanes, first in np.random.default_rng(0).integers(1, 13, size=(300, 3)).tolist():
        content = Content(tensor="x", channels=(0, 50), origin=0, positions=1)
        regroup(circuit := Circuit(), "y", signal("x", "int8_t", given, content), lanes, (first, 50))
        inside = [start for start in range(first + lanes, 50, lanes) if start % given]
        assert circuit.kernels[0].cycles == len(range(0, 50, given)) + len(inside)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_dsp": 3}, "conv1 does not fit on a VC709: its smallest slice needs 7 DSPs"),
        ({"board": "zedboard"}, "no board named 'zedboard'. Choose one of 520n"),
        ({"board": "missing.toml"}, "Cannot read the board file"),
        ({"boards": 0}, "number of boards is 0. Give a whole number from 1 to 1,024"),
        ({"boards": 10**9}, "from 1 to 1,024"),
        ({"batch_size": 70000}, "batch size is 70000"),
        ({"lag": 33}, "lag is 33. Give a whole number from 0 to 32"),
        ({"precision": "fp32"}, "Choose auto, int8 or int16"),
        ({"clock_mhz": float("nan")}, "clock is nan"),
        ({"clock_mhz": 250e6}, "Give it in MHz"),
        ({"clock_mhz": "250"}, "clock is '250'"),
        ({"link_gbps": 0}, "link rate is 0"),
        ({"max_dsp": 4000}, "from 1 to 3,600"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(gradchain.InputError, match=message):
        gradchain.plan("tiny", **options)


def test_a_sweep_gives_the_plans_own_figures():
    points = gradchain.sweep("lenet5", boards=4, max_dsp=100, link_gbps=0.4)
    assert {point.boards for point in points} == {1, 2, 4, 8, 16}
    slow, *_, fast = (point for point in points if point.boards == 4)
    assert slow.limit.startswith("link")
    assert slow.images_per_second < fast.images_per_second
    alone = gradchain.plan("lenet5", boards=4, max_dsp=100, link_gbps=fast.link_gbps)
    assert fast.images_per_second == pytest.approx(alone.images_per_second, rel=0.02)


@pytest.mark.parametrize(("model", "gop"), [("alexnet", 4.145), ("vgg16", 92.648), ("vgg19", 117.619)])
def test_operations_are_counted_as_pytorch_counts_them(model, gop):
    assert round(builtin(model).operations / 1e9, 3) == gop


@pytest.mark.parametrize(("board", "boards"), [("vc709", 15), ("u55c", 3)])
def test_vgg16_fits_and_keeps_the_multipliers_busy(board, boards):
    plan = make_plan(
        make_request(builtin("vgg16"), board=board, boards=boards, batch_size=256, link_gbps=125)
    )
    check_sound(plan)
    request = plan.request
    assert plan.gops_per_board > 0.8 * 4 * request.budget.dsp * request.hertz / 1e9
    dies = Counter()
    for kernel in plan.netlist.kernels:
        dies[kernel.board, kernel.die] += kernel_cost(kernel).dsp
    assert max(dies.values()) <= request.budget.dsp / request.board.dies
    assert any(total.uram for total in plan.resources) == (board == "u55c")


def test_a_sum_is_sized_by_the_products_that_it_can_hold():
    for model in ("alexnet", "vgg16"):
        assert make_request(builtin(model), precision="int16").bits == 16
    wide = Network("wide", (3000, 7, 7), (Flatten("flatten"), Dense("fc", 2)))
    with pytest.raises(gradchain.InputError, match="147,000 products needs more than 47 bits"):
        make_request(wide, precision="int16")


def test_a_chain_far_longer_than_its_links_can_feed_is_not_searched_whole(monkeypatch):
    searched, search = [], planner.best_plan
    monkeypatch.setattr(planner, "best_plan", lambda r, *rest: searched.append(r.boards) or search(r, *rest))
    long = gradchain.plan("lenet5", boards=1024, link_gbps=0.05, max_dsp=60)
    assert max(searched) == 128 and len(long.boards) == 1024 and long.limit.startswith("link")
    short = gradchain.plan("lenet5", boards=128, link_gbps=0.05, max_dsp=60)
    assert long.images_per_second == short.images_per_second

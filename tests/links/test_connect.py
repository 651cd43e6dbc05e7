"""The links as the planner sees them."""

import zlib
from collections import Counter
from itertools import accumulate
from random import Random

import pytest
from links.routes import route

from gradchain.hwgen.kernels.crc import CRC_TAPS
from gradchain.hwgen.plan.cost.totals import storage_cost
from gradchain.hwgen.plan.links.builder import connect
from gradchain.hwgen.plan.links.routes import Links, Route
from gradchain.hwgen.plan.resources import Resources
from gradchain.hwgen.protocol import links as protocol
from gradchain.hwgen.render import TEMPLATES
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.compiler import find_compiler


def links_for(*routes: Route, boards: int = 5, wire_latency: int = 130) -> Links:
    return connect(routes, boards=boards, samples_per_cycle=0.001, wire_latency=wire_latency)


def test_links_end_at_the_last_board_that_a_route_reaches() -> None:
    assert links_for().kernels == links_for().from_host == ()
    links = links_for(route("x", 2, [0], "int8_t", 4, 10))
    assert [wire.name for wire in links.wires] == ["link0to1", "link1to0", "link1to2", "link2to1"]
    assert [wire.name for wire in links.wires] == [protocol.wire_name(number) for number in range(4)]


def test_a_broadcast_crosses_each_link_once() -> None:
    def words(*sinks: int) -> list[float]:
        links = links_for(route("x", 0, list(sinks), "int8_t", 16, 800))
        return [wire.words_per_sample for wire in links.wires[::2]]

    assert words(1, 2, 4) == words(4) == [pytest.approx(800 / 4 * 25 / 24)] * 4


def test_ethernet_costs_a_packet_for_every_22_words() -> None:
    routes = [route("x", 0, [1], "int8_t", 64, 2200)]
    wire = connect(routes, boards=2, samples_per_cycle=0.001, wire_latency=300, link="ethernet").wires[0]
    assert wire.words_per_sample * 64 == pytest.approx(100 * 1538)  # a full packet's time on the cable


def test_random_routes_give_a_closed_netlist_and_aligned_regions() -> None:
    random = Random(1)
    routes = []
    for number in range(200):
        source, *sinks = random.sample(range(5), random.randint(2, 4))
        routes.append(
            route(f"x{number}", source, sinks, "int8_t", random.randint(1, 64), random.random() ** 9 * 300)
        )
    links = links_for(*routes)
    written = [route.source for route in routes] + [wire.sink for wire in links.wires] + [*links.from_host]
    read = [sink for route in routes for sink in route.sinks] + [wire.source for wire in links.wires]
    read += links.to_host
    for kernel in links.kernels:
        written += kernel.outputs.values()
        read += kernel.inputs.values()
        assert {port.board for port in (*kernel.inputs.values(), *kernel.outputs.values())} == {kernel.board}
        regions = kernel.spec.traits.regions
        assert all(end % region == 0 for end, region in zip(accumulate(regions), regions, strict=True))
    assert Counter(written) == Counter(read)
    assert len({stream.name for stream in written}) == len(written)
    assert len({kernel.name for kernel in links.kernels}) == len(links.kernels)


def test_slow_channels_share_their_ram() -> None:
    def cost(count: int) -> Resources:
        links = links_for(*(route(f"x{n}", 0, [1], "int8_t", 64, 1) for n in range(count)))
        return sum(map(storage_cost, links.kernels), Resources())

    assert 0 < cost(100).bram - cost(1).bram < 25


def test_the_planner_and_the_kernels_agree_on_the_protocol(tmp_path) -> None:
    alike = "WORD FRAME DATAGRAM NEWS_LANES FAULT_LANES COMMAND_LANES REPORT_LANES ALARM_DEAD ALARM_STRANGER"
    in_c = {name: name for name in alike.split()}
    in_c |= {"MAX_CHANNELS": "CREDIT_CHANNEL", "GRANTS_PER_LANE": "32 / GRANT_BITS"}
    checks = "".join(f"static_assert({c} == {getattr(protocol, name)});\n" for name, c in in_c.items())
    (tmp_path / "check.cpp").write_text(f'#include <stdint.h>\n#include "link.h"\n{checks}')
    flags = ["-std=c++17", "-fsyntax-only", f"-I{TEMPLATES / 'include'}"]
    find_compiler().run([*flags, "check.cpp"], tmp_path, "the protocol's constants")


def test_the_crc_is_ethernets() -> None:
    word = Random(1).randbytes(64)
    lanes = [int.from_bytes(word[at : at + 4], "little") for at in range(0, 64, 4)]
    lanes[0] ^= 0xFFFFFFFF
    ones = [
        sum((lane & taps[b]).bit_count() for lane, taps in zip(lanes, CRC_TAPS, strict=True))
        for b in range(32)
    ]
    assert sum(count % 2 << b for b, count in enumerate(ones)) == zlib.crc32(word) ^ 0xFFFFFFFF


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (route("x", 1, [1], "int8_t", 1, 1), "different boards"),
        (route("x", 1, [5], "int8_t", 1, 1), "different boards"),
        (route("x", 0, [1], "int8_t", 65, 1), "512 bits a beat"),
        (route("x", 0, [1], "int64_t", 1, 1), "32 a lane"),
        (
            Route("x", route("x", 0, [1], "bool", 1, 1).source, route("y", 0, [1], "bool", 2, 1).sinks, 1),
            "lanes of x",
        ),
    ],
)
def test_a_malformed_route_is_refused(bad: Route, message: str) -> None:
    with pytest.raises(ValueError, match=message):
        links_for(bad)


def test_what_a_link_cannot_number_is_refused() -> None:
    with pytest.raises(InputError, match="latency of 9000 cycles"):
        links_for(route("x", 0, [1], "int8_t", 1, 1), wire_latency=9000)
    with pytest.raises(InputError, match="link0to1 would need 128 fast channels"):
        links_for(*(route(f"x{n}", 0, [1], "int8_t", 64, 100) for n in range(127)))

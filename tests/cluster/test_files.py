"""The cluster file, and which rank gets which board."""

from itertools import pairwise, product

import pytest

from gradchain.devices import DeviceChoice
from gradchain.host.cluster.file import Cluster, Place, load_cluster
from gradchain.host.cluster.shares import Share, divide
from gradchain.hwgen.support.errors import InputError
from gradchain.sim.emulator.network import EmulatedBoards

TWO = """
[[board]]
host = "node1"
card = 1
next = "10.0.0.1"
[[board]]
host = "node2"
card = "0000:3b:00.1"
previous = "10.0.0.2:6000"
"""


def load(folder, text, encoding="utf-8"):
    (folder / "cluster.toml").write_text(text, encoding)
    return load_cluster(folder / "cluster.toml", 2)


def on(*hosts):
    return Cluster(tuple(Place(host=host) for host in hosts))


def test_a_file_from_windows_gives_each_end_its_peer(tmp_path):
    cluster = load(tmp_path, TWO.replace("\n", "\r\n") + "[[board]]", "utf-8-sig")
    assert [place.card for place in cluster.places] == [1, "0000:3b:00.1"]
    assert [*map(str, cluster.card_ends(1)["previous"])] == ["10.0.0.2:6000", "10.0.0.1:50000"]


def test_cards_default_to_a_subnet_for_each_cable():
    ends = [load_cluster(None, 100).card_ends(board) for board in range(100)]
    for near, far in pairwise(ends):
        assert near["next"] == far["previous"][::-1]
        assert int(near["next"].own.ip) >> 8 == int(near["next"].peer.ip) >> 8
    assert len({end.own.mac for own in ends for end in own.values()}) == 198


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("card = 1", "card 1", "is not TOML"),
        ("card = 1", "cart = 1", "board 0 cart: Extra inputs"),
        ("card = 1", "card = true", "board 0 card: "),
        ("10.0.0.1", "node1", "'node1' is not an IPv4 address"),
        ("10.0.0.1", "0.0.0.0", "not the address of one port"),
        ("6000", "70000", "a port is 1 to 65535"),
        ("10.0.0.2:6000", "10.0.0.1", "board 1 takes address 10.0.0.1:50000, which board 0 has"),
        ('"node2"\ncard = "0000:3b:00.1"', '"node1"\ncard = 1', "board 1 takes card 1"),
        ('host = "node2"', "", "some boards name a host and others do not"),
        ("previous =", "next =", "board 0 has a `next` address, but board 1 no `previous`"),
        (TWO, "[[board]]", "lists 1 boards, and the design has 2"),
        (TWO, "format = 2" + TWO, "format: Input should be 1"),
    ],
)
def test_a_faulty_file_is_refused(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, TWO.replace(right, wrong))


def test_ranks_get_even_runs_of_neighbours():
    for boards, ranks in product(range(1, 20), repeat=2):
        owners = divide(load_cluster(None, boards), ["here"] * ranks).ranks
        sizes = [owners.count(rank) for rank in range(min(boards, ranks))]
        assert list(owners) == sorted(owners) and sum(sizes) == boards and max(sizes) - min(sizes) <= 1


def test_boards_go_to_the_ranks_on_their_hosts():
    assert divide(on("a", "b.site", "B", "a", "a"), ["a.site", "b", "a.site"]).ranks == (0, 1, 1, 0, 2)
    with pytest.raises(InputError, match="board 1 on c, but the processes run on a, b"):
        divide(on("a", "c"), ["a", "b"])
    with pytest.raises(InputError, match="Rank 0 feeds board 0, but it runs on a"):
        divide(on("b", "a"), ["a", "b"])


def test_emulated_boards_on_two_hosts_need_addresses(design):
    share = Share(divide(load_cluster(None, 3), ["a", "b"]), 0, None)
    with pytest.raises(InputError, match="Boards 1 and 2 are emulated on a and b"):
        EmulatedBoards(design.path, design.manifest, share, exact=False)


def test_a_device_without_boards_refuses_a_cluster_file(tmp_path):
    with pytest.raises(InputError, match="the device is reference"):
        DeviceChoice("reference", cluster=tmp_path)


def test_ranks_that_share_a_host_get_different_cards():
    cluster = divide(load_cluster(None, 4), ["a", "b", "a", "c"]).with_cards()
    assert [place.card for place in cluster.places] == [0, None, 1, None]
    with pytest.raises(InputError, match="Give board 1 a card"):
        divide(Cluster((Place(card=0), Place())), ["a", "a"]).with_cards()

"""Reads the cluster file, which has each board's host, card and addresses. See docs/clusters.md."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PlainValidator, ValidationError

from gradchain.hwgen.manifest import Record
from gradchain.hwgen.support.errors import InputError
from gradchain.hwgen.support.files import read_toml

Side = Literal["previous", "next"]  # the neighbour that one of a board's ports faces

DEFAULT_PORT = 50_000
LOOPBACK = IPv4Address("127.0.0.1")
_CARD_ADDRESSES = IPv4Address("10.71.0.0")  # a /24 for each cable, as VNx looks for peers in its own /24


class Address(NamedTuple):
    ip: IPv4Address
    port: int

    def __str__(self) -> str:
        return f"{self.ip}:{self.port}"

    @property
    def mac(self) -> int:
        """Returns a locally administered Ethernet address that is as unique as the IP address."""
        return 0x0200 << 32 | int(self.ip)


def _address(text: object) -> Address:
    match = re.fullmatch(r"([0-9.]+)(?::([0-9]{1,5}))?", text) if isinstance(text, str) else None
    if not match:
        raise ValueError(f'{text!r} is not an IPv4 address with an optional port, such as "10.0.0.1:50000"')
    address = Address(IPv4Address(match[1]), int(match[2] or DEFAULT_PORT))
    if address.ip.is_unspecified or address.ip.is_multicast or address.ip.is_reserved:
        raise ValueError(f"{address.ip} is not the address of one port")
    if not 0 < address.port <= 0xFFFF:
        raise ValueError(f"a port is 1 to 65535, not {address.port}")
    return address


_Address = Annotated[Address, PlainValidator(_address)]


class Place(Record, strict=True):
    """Says where one board is. Whatever is left out has a default."""

    host: str | None = Field(default=None, min_length=1)
    card: NonNegativeInt | str | None = None  # its index on the host, or its PCI address
    previous: _Address | None = None  # of the port that faces the previous board
    next: _Address | None = None
    previous_via: _Address | None = None  # a relay or a NAT that stands in for that neighbour
    next_via: _Address | None = None


class _File(Record):
    format: Literal[1] = 1
    board: tuple[Place, ...]


class End(NamedTuple):
    """Describes one end of an Ethernet link, which sends to `peer` and takes datagrams from nowhere else."""

    own: Address
    peer: Address


def sides(board: int, boards: int) -> dict[Side, int]:
    """Returns a board's neighbours, by the side that they are on."""
    both: dict[Side, int] = {"previous": board - 1, "next": board + 1}
    return {side: neighbour for side, neighbour in both.items() if 0 <= neighbour < boards}


def far_end(board: int, side: Side) -> tuple[int, Side]:
    """Returns the port that this one's cable leads to."""
    return (board + 1, "previous") if side == "next" else (board - 1, "next")


@dataclass(frozen=True)
class Cluster:
    places: tuple[Place, ...]  # of the boards that have work, in the chain's order

    def address(self, board: int, side: Side) -> Address | None:
        return self.places[board].previous if side == "previous" else self.places[board].next

    def via(self, board: int, side: Side) -> Address | None:
        return self.places[board].previous_via if side == "previous" else self.places[board].next_via

    def card_ends(self, board: int) -> dict[Side, End]:
        """Returns the settings of a card's network ports. The defaults suit cables from card to card."""

        def own(board: int, side: Side) -> Address:
            cable, last = (board, 1) if side == "next" else (board - 1, 2)
            return self.address(board, side) or Address(_CARD_ADDRESSES + 256 * cable + last, DEFAULT_PORT)

        return {
            side: End(own(board, side), self.via(board, side) or own(*far_end(board, side)))
            for side in sides(board, len(self.places))
        }


def load_cluster(path: Path | None, boards: int) -> Cluster:
    """Returns the first `boards` boards of a file. With no file, every board has its defaults."""
    return load_clusters(path, boards, 1)[0]


def load_clusters(path: Path | None, boards: int, replicas: int) -> list[Cluster]:
    """Returns the next `boards` boards for each replica."""
    if path is None:
        return [Cluster((Place(),) * boards)] * replicas
    total = boards * replicas
    try:
        places = _File.model_validate(read_toml(path, "cluster")).board
    except ValidationError as error:
        problems = "; ".join(
            f"{' '.join(map(str, problem['loc'][:3]))}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()
        )
        raise InputError(
            f"{path} does not describe a cluster ({problems}). Give each board a [[board]] table, "
            f"whose keys are: {', '.join(Place.model_fields)}."
        ) from None
    if len(places) < total:
        raise InputError(
            f"{path} lists {len(places)} boards, and the design has {total}. Add a [[board]] table for each."
        )
    if problems := "; ".join(_conflicts(Cluster(places[:total]), boards)):
        raise InputError(f"{path} cannot be followed: {problems}. Correct the file.")
    return [Cluster(places[first : first + boards]) for first in range(0, total, boards)]


def _conflicts(cluster: Cluster, length: int) -> Iterator[str]:
    """Yields the conflicts among the boards of all replicas, each of which has `length`."""
    places = cluster.places
    if len({place.host is None for place in places}) > 1:
        yield "some boards name a host and others do not"
    owners: dict[tuple[str | None, str], int] = {}
    for board, place in enumerate(places):
        claims = [] if place.card is None else [(place.host, f"card {place.card}")]
        for side in sides(board % length, length):
            neighbour, facing = far_end(board, side)
            if address := cluster.address(board, side):
                claims.append((place.host if address.ip.is_loopback else None, f"address {address}"))
                if not cluster.address(neighbour, facing):
                    yield f"board {board} has a `{side}` address, but board {neighbour} no `{facing}`"
        for claim in claims:
            if claim in owners:
                yield f"board {board} takes {claim[1]}, which board {owners[claim]} has already"
            owners[claim] = board

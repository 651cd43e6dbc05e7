"""Says what a store's memory owes for any requests, and makes benches that give movers their own."""

from collections.abc import Iterator

import numpy as np

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.rtl.buses import PAGE_BYTES
from gradchain.sim.verify.benches import Bench, Words
from gradchain.sim.verify.topology import Topology

_REQUESTS = 60


def fetched_words(requests: Integers, written: Integers) -> Words:
    """A read sees every earlier write and no later one. Words that were never written may be anything."""
    latest: dict[int, int] = {}  # by address, the number of the word last written there
    numbers: list[int] = []
    count = 0
    for address, length, is_write in requests.tolist():
        places = range(address, address + length)
        if is_write:
            latest.update(zip(places, range(count, count + length), strict=True))
            count += length
        else:
            numbers += [latest.get(place, len(written)) for place in places]
    found = np.minimum(np.array(numbers, np.int64), len(written))
    beats = np.pad(written, ((0, 1), (0, 0)))[found]
    return Words(beats, care=np.broadcast_to(found[:, None] < len(written), beats.shape))


def mover_benches(topology: Topology, random: np.random.Generator, *, refuse_write: bool) -> Iterator[Bench]:
    """Bursts that overlap and cross 4 KB, and then one that runs off the end, which the memory refuses."""
    for kernel in topology.manifest.kernels:
        if kernel.dram:
            yield _mover_bench(topology, kernel, random, refuse_write)


def _mover_bench(topology: Topology, mover: Kernel, random: np.random.Generator, refuse_write: bool) -> Bench:
    assert mover.dram
    word, words = topology.streams[mover.inputs["written"]], mover.dram.words
    burst, page = min(mover.dram.burst, words), PAGE_BYTES * 8 // topology.drams[mover.name].bits
    # Half are short, so that several are under way at once.
    lengths = random.integers(1, 1 + random.choice([min(3, burst), burst], _REQUESTS))
    middles = np.repeat([min(page, words), words], _REQUESTS // 2)
    addresses = np.clip(middles - random.integers(2 * burst, size=_REQUESTS) + burst // 2, 0, words - lengths)
    sound = np.stack([addresses, lengths, random.integers(2, size=_REQUESTS)], axis=1)
    last = words - 1
    # The write waits for the read before it, and so for all: an error drops the words still under way.
    ending = [[last, 1, 0], [last, 2, 1], [last, 1, 0]] if refuse_write else [[last, 2, 0]]
    requests = np.concatenate([sound, ending])
    count = int(requests[:, 1] @ requests[:, 2])
    lane = np.iinfo(word.dtype) if word.type != "bool" else None
    least, most = (lane.min, lane.max) if lane else (0, 1)
    written = random.integers(least, most, (count, word.lanes), endpoint=True)
    fetched = fetched_words(requests, written)
    return Bench(
        mover.name,
        (mover,),
        {mover.inputs["requests"]: Words(requests), word.name: Words(written)},
        {mover.outputs["fetched"]: fetched.first(len(fetched.beats) - 1)},
        refused=True,
    )

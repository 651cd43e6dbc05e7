"""Gives the words of a replica's exchange. The others add zero, so the totals repeat its own sums."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gradchain.hwgen.manifest import Kernel
from gradchain.hwgen.plan.recorded import recorded_request
from gradchain.hwgen.protocol.batch import Integers
from gradchain.hwgen.protocol.beats import to_beats
from gradchain.hwgen.protocol.commands import SUMS, TOTALS
from gradchain.hwgen.reference import Trace
from gradchain.sim.verify.benches import Words
from gradchain.sim.verify.topology import Topology


class _Traffic(NamedTuple):
    words: Integers  # by batch, word and lane
    rounds: Integers  # in which each word moves


_PATIENT_ROUND = 2**40  # later than any other


def exchange_words(topology: Topology, traces: Sequence[Trace]) -> dict[str, Words]:
    """`traces` are those of the training batches."""
    if not topology.manifest.replication:
        return {}
    request, streams = recorded_request(topology.manifest), topology.streams
    copies: dict[str, list[str]] = {}
    for name, stream in streams.items():
        if not stream.content:
            copies.setdefault(topology.original(name), []).append(name)
    found: dict[str, Words] = {}

    def packed(export: Kernel, unpacker: Kernel) -> _Traffic:
        sums, lanes = streams[export.inputs["sums"]], streams[SUMS].lanes
        assert sums.content and export.layer
        values = np.stack(
            [to_beats(trace[sums.content.tensor], sums.content, sums.lanes).ravel() for trace in traces]
        )
        narrow = streams[unpacker.outputs["sums"]].type == "int32_t"
        values = np.pad(values, ((0, 0), (0, -values.shape[1] % (lanes if narrow else lanes // 2))))
        pairs = values[:, ::2] + (values[:, 1::2] << 32) if narrow else values
        words = pairs.astype("<i8").view("<u4").reshape(len(traces), -1, lanes)
        node = request.network.by_name[export.layer]
        return _Traffic(
            words, np.arange(words.shape[1]) + _PATIENT_ROUND * (request.lag_of(node) > request.lag)
        )

    def follow(leaving: str, returning: str) -> _Traffic:
        leaving = topology.original(leaving)
        writer = topology.writers[leaving]
        readers = (topology.readers[name] for name in copies[returning] if name in topology.readers)
        reader = next(kernel for kernel in readers if not kernel.is_link)
        if writer.transport == "export":
            traffic = packed(writer, reader)
        else:
            parts = list(map(follow, writer.inputs.values(), reader.outputs.values()))
            rounds = np.concatenate([part.rounds for part in parts])
            order = np.argsort(rounds, kind="stable")
            traffic = _Traffic(
                np.concatenate([part.words for part in parts], axis=1)[:, order], rounds[order]
            )
        for name in (*copies[leaving], *copies[returning]):
            found[name] = Words(traffic.words.reshape(-1, traffic.words.shape[-1]))
        return traffic

    follow(SUMS, TOTALS)
    return found

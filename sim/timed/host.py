"""Models the host: its commands, its ports and the exchange between replicas."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from gradchain.host.chain.command_encoder import CommandEncoder
from gradchain.hwgen.manifest import Kernel, Manifest, Replication
from gradchain.hwgen.numbers import Factor
from gradchain.hwgen.optimisers.sgd import SGDUpdate
from gradchain.hwgen.protocol.all_reduce import exchange_pieces, piece_delay, ring_share
from gradchain.hwgen.protocol.batch import Header, ParameterExponents
from gradchain.hwgen.protocol.beats import beat_count
from gradchain.hwgen.protocol.commands import (
    BATCHES_IN_FLIGHT,
    COMMANDS,
    LABELS,
    OUTPUTS,
    REPORTS,
    SAMPLES,
    SUMS,
    TOTALS,
    Operation,
)
from gradchain.sim.timed.library import IDENTITY, Bound
from gradchain.sim.timed.model import End, Model, Reason
from gradchain.sim.timed.program import Commands
from gradchain.sim.timed.routing import add_collectors, add_dispatchers

HOST, TO_HOST, ALL_REDUCE = "host", "port to the host", "all-reduce"


class Host:
    """Loads the weights and then trains, as `ChainDevice` and `train` do, but takes no time itself.

    The loaded values appear at each update kernel without crossing the chain, since only training is timed.
    """

    def __init__(self, model: Model, batches: int) -> None:
        manifest = model.manifest
        self._model, self._batches = model, batches + BATCHES_IN_FLIGHT  # the last timed has successors
        encoder = CommandEncoder(manifest)
        self._start = [
            encoder.banks(Operation.LOAD),
            encoder.banks(Operation.SEND_OLDER, swap=True),
            encoder.banks(Operation.SEND_NEWER),
        ]
        header = _header(manifest)
        self._count, self._batch = header.count, encoder.batch(header)
        self._sent = np.concatenate(self._start + [self._batch] * self._batches)
        self._reporters = len(encoder.reporting)
        self._addresses = {kernel.name: address for address, kernel in enumerate(manifest.commanded())}
        self._loaded = {
            address: beat_count(content, lanes) * lanes
            for address, (_, content, lanes) in encoder.owners.items()
        }
        self.listener = model.process(HOST)
        self._add_ports()
        if manifest.replication:
            self._add_exchange(manifest.replication)
        add_dispatchers(model, self._sent[:, -1], self._loaded)
        add_collectors(model, len(self._start) + self._batches)

    def reports_after(self, batches: int) -> int:
        """Returns the listener's steps when so many batches have their results."""
        return (len(self._start) + batches) * self._reporters

    def commands(self, kernel: Kernel) -> Commands:
        if not kernel.endpoint:
            return ()
        address = self._addresses[kernel.name]
        beats = self._sent[self._sent[:, -1] == address, : len(kernel.endpoint.fields)]
        runs = [(int.from_bytes(beat.astype("<u2").tobytes(), "little"), 1) for beat in beats]
        if address in self._loaded:
            runs.insert(1, (0, self._loaded[address]))
        return tuple(runs)

    def _add_ports(self) -> None:
        model, manifest = self._model, self._model.manifest
        model.readers[REPORTS] = End(self.listener)
        # Some beats come before the first batch, and some in each.
        ports = {COMMANDS: (sum(map(len, self._start)), len(self._batch))}
        for name in (SAMPLES, LABELS):
            if (stream := model.streams.get(name)) and stream.content:
                ports[name] = (0, self._count * beat_count(stream.content, stream.lanes))
        rate = model.bits_per_cycle(manifest.surroundings.host_gbps)
        if OUTPUTS in manifest.to_host:
            model.readers[OUTPUTS] = End(reader := model.process(HOST))
            model.share(HOST, rate, reader, model.beat_bits(OUTPUTS))
        for port, (first, each) in ports.items():
            process = model.process(HOST)
            model.writers[port] = End(process)
            # The first batches go at once, and then each batch's result lets another go.
            stairs = [
                (0, first + BATCHES_IN_FLIGHT * each, 1),
                (self.reports_after(0), 0, 1),
                (self._reporters, each, self._batches - BATCHES_IN_FLIGHT),
            ]
            model.bound(Bound(self.listener, process, model.engine.curve(stairs)), Reason("order"))
            model.share(HOST, rate, process, model.beat_bits(port))

    def _add_exchange(self, replication: Replication) -> None:
        """The other replicas are taken to keep in step with this one."""
        model, manifest, bits = self._model, self._model.manifest, self._model.beat_bits(SUMS)
        reader, adder, writer = (model.process(owner) for owner in (TO_HOST, ALL_REDUCE, HOST))
        model.readers[SUMS], model.writers[TOTALS] = End(reader), End(writer)
        port = model.bits_per_cycle(manifest.surroundings.host_gbps)
        model.share(TO_HOST, port, reader, bits)
        model.share(HOST, port, writer, bits)
        network = model.bits_per_cycle(replication.network_gbps)
        model.share(ALL_REDUCE, network, adder, bits * ring_share(replication.replicas))
        pieces = [(words, words, 1) for words in exchange_pieces(manifest.exchanged_words, bits)]
        whole_pieces = model.engine.curve(pieces * self._batches)
        delay = round(piece_delay(replication.replicas) * manifest.summary.clock_mhz * 1e6)
        model.bound(Bound(reader, adder, whole_pieces, IDENTITY, 0, delay), Reason("order"))
        model.bound(Bound(adder, writer, whole_pieces), Reason("order"))


def _header(manifest: Manifest) -> Header:
    """Returns a full training batch's header. Its exponents and factors change no kernel's timing."""
    zero = Factor(0, 0)
    header = Header(
        training=not manifest.network.forward_only,
        count=manifest.batch_size,
        first_sample=0,
        seed=0,
        lag=manifest.lag,
        dense_lag=manifest.dense_lag,
        exponents=defaultdict(int),
        parameters=defaultdict(lambda: ParameterExponents(0, 0, 0)),
        updates=defaultdict(lambda: SGDUpdate(0, zero, zero, zero, zero, zero, 0, 0)),
    )
    if not manifest.replication:
        return header
    # The first replica has the most samples, and the last the shortest lag.
    replicas = manifest.replication.replicas
    return replace(header.share(replicas - 1, replicas), count=header.share(0, replicas).count)

"""Gives the words that each stream must carry in a scenario. All come from the reference and the host."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradchain.host.chain.command_encoder import CommandEncoder
from gradchain.host.device.streams import Beats
from gradchain.hwgen.kernels.parameters import UpdateCommand
from gradchain.hwgen.manifest import Content, Stream
from gradchain.hwgen.protocol.batch import Integers, ParameterState
from gradchain.hwgen.protocol.beats import to_beats
from gradchain.hwgen.protocol.commands import COMMANDS, REPORT_LANES, REPORTS, Operation
from gradchain.hwgen.reference.rounding import peak, round_to_bank
from gradchain.hwgen.reference.step import bank_bits
from gradchain.hwgen.shifts import Shifts
from gradchain.sim.verify.benches import Words
from gradchain.sim.verify.exchange import exchange_words
from gradchain.sim.verify.scenarios import Round, Scenario
from gradchain.sim.verify.topology import Topology


def expected_words(topology: Topology, scenario: Scenario) -> dict[str, Words]:
    """Returns them by stream. Those that the reference cannot name, such as the links' own, are left out."""
    oracle = _Oracle(topology, scenario)
    return oracle.commands(scenario.sent[COMMANDS]) | oracle.reports() | oracle.tensors()


def preloaded_words(topology: Topology, scenario: Scenario) -> tuple[dict[str, Words], dict[str, Words]]:
    """Returns the words without the commands that load the parameters, and those commands by their port."""
    oracle, sent = _Oracle(topology, scenario), scenario.sent[COMMANDS]
    loading = (np.arange(len(sent)) < scenario.loading) & np.isin(sent[:, -1], list(oracle.owners))
    loads = {
        stream: words
        for stream, words in oracle.commands(sent[loading]).items()
        if len(words.beats) and topology.readers[stream].endpoint
    }
    return oracle.commands(sent[~loading]) | oracle.reports() | oracle.tensors(), loads


class _Oracle:
    def __init__(self, topology: Topology, scenario: Scenario) -> None:
        self._topology = topology
        manifest = topology.manifest
        self._commanded = manifest.commanded()
        self._addresses = {kernel.name: address for address, kernel in enumerate(self._commanded)}
        self.owners = CommandEncoder(manifest).owners
        self._shifts = Shifts(manifest.network, manifest.precision)
        self._bank_bits = bank_bits(manifest.network, manifest.precision)
        self._trained = manifest.network.trained
        self._rounds = [
            replace(round_, trace=round_.trace | dict(self._banks(round_))) for round_ in scenario.rounds
        ]

    def tensors(self) -> dict[str, Words]:
        trained = [round_.trace for round_ in self._rounds if round_.result and not _evaluates(round_)]
        found = exchange_words(self._topology, trained)
        for stream in self._topology.streams.values():
            if content := stream.content:
                stashed = self._is_stashed(stream)
                values = [
                    round_.trace[content.tensor]
                    for round_ in self._rounds
                    if content.tensor in round_.trace and not (stashed and _evaluates(round_))
                ]
                if values:
                    found[stream.name] = _words(values, content, stream)
        return found

    def commands(self, sent: Beats) -> dict[str, Words]:
        """A stream carries the commands of the kernels that it leads to."""
        topology, addressed = self._topology, defaultdict(list)
        for address, kernel in enumerate(self._commanded):
            stream = kernel.inputs["command"]
            addressed[stream].append(address)
            while stream in topology.writers:
                copy = topology.copy(stream)
                stream = copy.source if copy else topology.writers[stream].inputs["commands"]
                addressed[stream].append(address)
        return {
            stream: Words(sent[np.isin(sent[:, -1], addresses), : topology.streams[stream].lanes])
            for stream, addresses in addressed.items()
        }

    def reports(self) -> dict[str, Words]:
        topology, found = self._topology, {}

        def answers(stream: str) -> list[Integers]:
            """Returns one for each round."""
            writer = topology.writers[stream]
            if copy := topology.copy(stream):
                rounds = answers(copy.source)
            elif writer.endpoint:
                rounds = [self._answer(self._addresses[writer.name], round_) for round_ in self._rounds]
            else:
                sources = map(answers, writer.inputs.values())
                rounds = [_one_answer(np.concatenate(parts)) for parts in zip(*sources, strict=True)]
            found[stream] = Words(np.concatenate(rounds))
            return rounds

        answers(REPORTS)
        return found

    def _operation(self, round_: Round) -> Operation:
        """Returns what the update kernels are told, or in a forward-only design the preloads."""
        told = self._trained or self._bank_bits
        updater = next(address for address, (name, *_) in self.owners.items() if name in told)
        commands = round_.commands[round_.commands[:, -1] == updater]
        lane = UpdateCommand.endpoint().fields.index("operation")
        return Operation(int(commands[0, lane])) if len(commands) else Operation.REST

    def _banks(self, round_: Round) -> Iterator[tuple[str, Integers]]:
        operation, header = self._operation(round_), round_.header
        for name, bits in self._bank_bits.items():
            state = round_.before[name]
            if name not in self._trained:
                if operation == Operation.LOAD:
                    yield f"{name}.bank", state.newer
            elif operation == Operation.SEND_OLDER:
                yield f"{name}.bank", state.older
            elif operation == Operation.SEND_NEWER:
                yield f"{name}.bank", state.newer
            elif operation == Operation.SEND_MASTER and header:
                shift = self._shifts.evaluation_bank(header, name)
                yield f"{name}.bank", round_to_bank(state.master, shift, bits)
            elif operation == Operation.UPDATE and header:
                updated, _ = header.updates[name].apply(state, round_.trace[f"{name}.gradient"], bits)
                yield f"{name}.bank", updated.newer

    def _answer(self, address: int, round_: Round) -> Integers:
        kernel = self._commanded[address]
        if address in self.owners:
            return self._owner_answer(address, round_)
        if kernel.work == "loss" and round_.result:
            return _report(round_.result.loss % 2**32, round_.result.loss >> 32, round_.result.correct)
        for stream in kernel.outputs.values():
            content = self._topology.streams[stream].content
            if content and (values := round_.trace.get(f"{content.tensor}.unsaturated")) is not None:
                return _report(peak(to_beats(values, content, 1)))
        return _report()

    def _owner_answer(self, address: int, round_: Round) -> Integers:
        name, content, lanes = self.owners[address]

        def owned(values: Integers) -> Integers:
            return to_beats(values, content, lanes).ravel()

        operation, state = self._operation(round_), round_.before[name]
        part = ParameterState(*map(owned, vars(state).values()))
        if operation == Operation.UPDATE and round_.header and name in self._trained:
            sums = owned(round_.trace[f"{name}.gradient"])
            _, peaks = round_.header.updates[name].apply(part, sums, self._bank_bits[name])
            return _report(*peaks.values())
        if operation == Operation.EXPORT:
            banks = part.older & 0xFFFF | part.newer << 16
            values = np.stack([part.master, part.velocity, banks, np.zeros_like(banks)], axis=1)
            return _one_answer(np.concatenate([values % 2**32, _report()]))
        return _report()

    def _is_stashed(self, stream: Stream) -> bool:
        """Says whether its tensor has come through a stash, which keeps nothing in evaluation."""
        assert stream.content
        topology, frontier, seen = self._topology, [stream.name], set()
        while frontier:
            name = topology.original(frontier.pop())
            content, writer = topology.streams[name].content, topology.writers.get(name)
            if name in seen or not writer or (content and content.tensor != stream.content.tensor):
                continue
            if writer.transport == "stash":
                return True
            seen.add(name)
            frontier += writer.inputs.values()
        return False


def _evaluates(round_: Round) -> bool:
    return round_.header is not None and not round_.header.training


def _words(values: list[Integers], content: Content, stream: Stream) -> Words:
    lanes = stream.lanes
    beats = np.concatenate([to_beats(each, content, lanes) for each in values])
    # This saves memory. A value that does not fit stays as it is, and so fails its bench.
    narrow = beats.astype(np.uint8 if stream.type == "bool" else stream.dtype)
    beats = narrow if np.array_equal(narrow, beats) else beats
    if not content.tiling:
        return Words(beats)
    # A tile's strips may reach past the image's width, and what they sum there means nothing.
    real = np.concatenate([to_beats(np.ones_like(each), content, lanes).any(axis=1) for each in values])
    return Words(beats, care=np.broadcast_to(real[:, None], beats.shape))


def _report(*lanes: int) -> Integers:
    return np.array([[*lanes, *[0] * (REPORT_LANES - len(lanes))]], np.int64)


def _one_answer(reports: Integers) -> Integers:
    """The last lane says whether more follows."""
    reports[:, -1] = np.arange(len(reports)) < len(reports) - 1
    return reports

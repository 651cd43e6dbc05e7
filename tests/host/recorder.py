"""The reference for `tiny`, remembering what it was asked and what it answered."""

from gradchain.hwgen.graph.builtin import builtin
from gradchain.sim.reference import ReferenceDevice

TINY = builtin("tiny")


class Recorder(ReferenceDevice):
    def __init__(self):
        super().__init__(TINY, "int8")
        self.batches, self.results, self.most_under_way = [], [], 0

    def submit(self, header, samples, labels):
        super().submit(header, samples, labels)
        self.batches.append((header, labels.tolist()))
        self.most_under_way = max(self.most_under_way, len(self.batches) - len(self.results))

    def result(self):
        self.results.append(super().result())
        return self.results[-1]

    @property
    def steps(self):
        """The header and the result of each training batch."""
        pairs = zip(self.batches, self.results, strict=True)
        return [(header, result) for (header, _), result in pairs if header.training]

"""Takes one batch through the graph, forward to the loss and back."""

from collections.abc import Callable, Mapping

from gradchain.hwgen.graph import SAMPLE, Network, Node
from gradchain.hwgen.graph.network import INPUT, LOSS_ERROR
from gradchain.hwgen.numbers import Precision
from gradchain.hwgen.protocol.batch import Header, Integers, ParameterState
from gradchain.hwgen.reference.arrays import Array, beside, cast, exact_type, integers, library, on_host
from gradchain.hwgen.reference.context import Banks, Calibrator, Context, Trace
from gradchain.hwgen.reference.requantising import Sums, round_errors, round_loss_errors, round_outputs
from gradchain.hwgen.shifts import Shifts


class Propagation:
    """Call `forward`, then in training `backward`. The sum of losses, hits and peaks build up here."""

    def __init__(
        self,
        network: Network,
        precision: Precision,
        header: Header,
        banks: Banks,
        statistics: Mapping[str, ParameterState],
        *,
        trace: Trace | None = None,
        calibrate: Calibrator | None = None,
    ) -> None:
        self._network = network
        self.statistics = dict(statistics)  # as the batch leaves them
        shifts = Shifts(network, precision)
        self._batch = Context(precision, shifts, header, banks, self.statistics, trace, calibrate)
        self._ways_back: dict[str, Callable[..., Sums | list[Array]]] = {}
        self.loss = self.correct = 0
        self.outputs: Integers | None = None  # of a forward-only network
        self.peaks, self.measured = self._batch.peaks, self._batch.measured

    def forward(self, samples: Array, labels: Integers) -> None:
        """`samples` are integers, where the banks are. `labels` are on the host."""
        self.propagate(samples)
        if self._network.forward_only:
            self.outputs = self._last
        else:
            self.take_loss(labels)

    def propagate(self, samples: Array) -> None:
        batch, nodes = self._batch, self._network.nodes
        outputs = {SAMPLE: cast(batch.record(INPUT, samples), exact_type(samples, batch.top**2))}
        last_readers = {source.name: node.name for node in nodes for source in node.sources}
        for node in nodes:
            inputs = [outputs[source.name] for source in node.sources]
            values, backward = node.layer.in_integers(node, batch, *inputs)
            _check_rounding(node, "output", values, declared=node.rounds_output)
            if isinstance(values, Sums):
                values = round_outputs(batch, node, values, inputs[0])
            outputs[node.name] = batch.record(node.output_tensor, values)
            for source in node.sources:
                if last_readers[source.name] == node.name:
                    outputs.pop(source.name, None)
            if node.learns and batch.header.training:
                self._ways_back[node.name] = backward
        self._logits = outputs[nodes[-1].name]
        self._last = on_host(integers(self._logits)).reshape(len(samples), -1)

    def backward(self) -> dict[str, Array]:
        """Returns each parameter's gradient, summed over the batch."""
        batch, logits = self._batch, self._logits
        sums = beside(logits, self._loss_errors, library(logits).float64).reshape(logits.shape)
        last = batch.record(LOSS_ERROR, round_loss_errors(batch, sums, logits))
        sent: dict[tuple[str, int], Array] = {}  # by reader and port
        for node in reversed(self._network.nodes):
            if node.learns:
                returned = [sent.pop(reader) for reader in node.readers] or [last]
                errors = self._ways_back.pop(node.name)(*returned)
                _check_rounding(node, "error", errors, declared=node.rounds_error)
                if isinstance(errors, Sums):
                    errors = [round_errors(batch, node, errors, returned[0])]
                for port, error in enumerate(errors):
                    sent[node.name, port] = batch.record(node.error_for(port), error)
        return {name: batch.record(f"{name}.gradient", sums) for name, sums in batch.gradients.items()}

    def take_loss(self, labels: Integers) -> None:
        batch, logits, criterion = self._batch, self._last, self._network.criterion
        losses, self._loss_errors = criterion.in_integers(
            logits, batch.shifts.logit_exponent(batch.header), labels
        )
        if criterion.traits.scores_hits:
            self.correct = int((logits.argmax(axis=1) == labels).sum())
        self.loss = int(batch.record("loss", losses).sum())


def _check_rounding(node: Node, tensor: str, result: object, *, declared: bool) -> None:
    if isinstance(result, Sums) != declared:
        raise TypeError(
            f"{type(node.layer).__name__}.rounding says {declared} for its {tensor}. "
            "Make in_integers give Sums exactly where the layer rounds."
        )

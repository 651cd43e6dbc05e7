"""What the tests of each kind of data share."""

from gradchain.host.data import DataOptions, load_data
from gradchain.host.data.split import Traversal
from gradchain.hwgen.graph import Dense, Flatten, Network

_ALL = 10**6


def taking(*shape, classes=3):
    return Network("net", shape, (Flatten("flatten"), Dense("fc", classes)))


def load(source, network, test=None, **options):
    return load_data(source, network, DataOptions(**options), test)


def whole(data):
    """The training set in its own order, and the test set."""
    train = next(data.train.batches(Traversal(_ALL)))
    return type(train)(train.images, train.labels, data.normalisation), next(data.test_batches(_ALL), None)

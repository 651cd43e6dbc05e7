"""Training and test data: read, checked against the network, and quantised a batch at a time."""

from gradchain.host.data.dataset import Dataset, DataSource, load_data
from gradchain.host.data.samples import Normalisation, Samples

__all__ = ["DataSource", "Dataset", "Normalisation", "Samples", "load_data"]

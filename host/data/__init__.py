"""Reads training and test data, checks it against the network, and serves it a batch at a time."""

from gradchain.host.data.dataset import Dataset, load_data
from gradchain.host.data.options import DataOptions
from gradchain.host.data.samples import Normalisation, Samples
from gradchain.host.data.sources import DataSource

__all__ = ["DataOptions", "DataSource", "Dataset", "Normalisation", "Samples", "load_data"]

"""Names layers and tensors as people are shown them. Files and JSON keep the plain names."""

from gradchain.hwgen.graph import Network


def titled(network: Network, name: str) -> str:
    """Puts a layer's title into its name or a tensor's: `3.weight` may become `Dense 3.weight`."""
    layer = name
    while layer and layer not in network.by_name:
        layer = layer.rpartition(".")[0]
    return network.by_name[layer].layer.title + name.removeprefix(layer) if layer else name

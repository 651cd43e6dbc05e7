"""Holds the starting weights in a design's folder."""

import json
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors.numpy
from safetensors import safe_open

from gradchain.hwgen.design.checksums import check_unchanged, with_files
from gradchain.hwgen.importers.model import Imported, StateLayout
from gradchain.hwgen.manifest import Manifest
from gradchain.hwgen.support.errors import InputError

WEIGHTS_FILE = "starting_weights.safetensors"
FORMAT = 1
_UNUSED = "unused:"


def with_weights(files: Mapping[str, str | bytes], imported: Imported) -> Mapping[str, str | bytes]:
    if imported.weights is None:
        return files
    tensors = imported.weights | {_UNUSED + key: values for key, values in imported.layout.unused.items()}
    # One entry, because safetensors writes several in no fixed order.
    metadata = {"gradchain": json.dumps({"format": FORMAT, "keys": imported.layout.keys})}
    packed = {name: np.asarray(values, order="C") for name, values in tensors.items()}
    return with_files(files, {WEIGHTS_FILE: safetensors.numpy.save(packed, metadata)})


def read_imported(design: Path, manifest: Manifest) -> Imported:
    network, path = manifest.network, design / WEIGHTS_FILE
    if WEIGHTS_FILE not in manifest.files:
        return Imported(network)
    remedy = "Generate the design again from the model."
    check_unchanged(design, manifest, WEIGHTS_FILE, remedy)
    with safe_open(path, "numpy") as file:
        described = json.loads(file.metadata()["gradchain"])
        if described["format"] != FORMAT:
            raise InputError(f"{path} has format {described['format']}, not {FORMAT}. {remedy}")
        tensors = {name: file.get_tensor(name) for name in sorted(file.keys())}
    weights = {name: tensors.pop(name) for name in network.parameters | network.buffers}
    unused = {name.removeprefix(_UNUSED): values for name, values in tensors.items()}
    keys = {name: tuple(keys) for name, keys in described["keys"].items()}
    return Imported(network, weights, StateLayout(keys, unused))

import warnings

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.fixture
def export(tmp_path):
    def write(module, shape, batch=2, dtype=None, **options):
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                module,
                (torch.randn(batch, *shape, dtype=dtype),),
                tmp_path / "m.onnx",
                verbose=False,
                **options,
            )
        return tmp_path / "m.onnx"

    return write


@pytest.fixture
def written(tmp_path):
    """A file from the body of a graph in ONNX's text form, which maps x to y."""

    def write(body, shape="N,1,6,6", opset=17, producer="", **weights):
        header = f'<ir_version: 8, opset_import: ["" : {opset}]>'
        model = onnx.parser.parse_model(f"{header} g (float[{shape}] x) => (float[?,?] y) {{ {body} }}")
        model.producer_name, rng = producer, np.random.default_rng(0)
        for name, sizes in weights.items():
            model.graph.initializer.append(
                numpy_helper.from_array(rng.standard_normal(sizes, np.float32), name)
            )
        onnx.save(model, tmp_path / "m.onnx")
        return tmp_path / "m.onnx"

    return write

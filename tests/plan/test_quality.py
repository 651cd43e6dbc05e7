"""Holds the planner to the rates and resources that it predicted for some varied plans.

A change that moves a figure must improve it, or say in its commit why not. To rewrite the table:

    PYTHONPATH=tests/helpers .venv/bin/python tests/plan/test_quality.py
"""

import tomllib
from pathlib import Path

import pytest
from assorted import EVERY_LAYER, RESIDUAL

import gradchain

TABLE = Path(__file__).with_name("quality.toml")
RESOURCES = ("dsp", "bram", "uram", "lut")
PLANS = {
    "few_dsps": ("tiny", {"boards": 2, "max_dsp": 64}),
    "replicas": ("tiny", {"boards": 2, "max_dsp": 64, "replicas": 2}),
    "intel": ("lenet5", {"board": "520n"}),
    "int16": ("lenet5", {"boards": 3, "precision": "int16"}),
    "forward_only": ("lenet5", {"forward_only": True}),
    "every_layer": (EVERY_LAYER, {"precision": "int8"}),
    "branches": (RESIDUAL, {"precision": "int8", "board": "u250"}),
    "dram": ("alexnet", {"batch_size": 256, "board": "u55c"}),
    "dram_chain": ("alexnet", {"boards": 2, "batch_size": 256, "board": "u250"}),
    "deep": ("resnet18", {"boards": 4, "batch_size": 256, "board": "u55c"}),
    "long_chain": ("vgg16", {"boards": 15, "batch_size": 256, "link_gbps": 125}),
}


def figures(name):
    network, options = PLANS[name]
    plan = gradchain.plan(network, **options)
    totals = {key: sum(getattr(board, key) for board in plan.boards) for key in RESOURCES}
    return {"rate": round(plan.images_per_second, 1), "period": plan.period, **totals}


@pytest.mark.parametrize("name", PLANS)
def test_a_plan_is_as_good_as_the_table_says(name):
    assert figures(name) == tomllib.loads(TABLE.read_text())[name], __doc__


if __name__ == "__main__":
    rows = ["# Predicted samples a second, cycles a sample and resources. Written by test_quality.py."]
    for name in PLANS:
        rows.append(f"{name} = {{ {', '.join(f'{key} = {value}' for key, value in figures(name).items())} }}")
    TABLE.write_text("\n".join(rows) + "\n")

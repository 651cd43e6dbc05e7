"""Small designs that have everything a project can have: cables, dies and stores in DRAM."""

import subprocess
import sys
from dataclasses import replace

from gradchain import Design
from gradchain.hwgen.design.folder import write_design
from gradchain.hwgen.graph import Conv, Dense, Flatten, Network, ReLU
from gradchain.hwgen.plan.planner import make_plan
from gradchain.hwgen.plan.request import make_request
from gradchain.hwgen.plan.storage import Storage, Store
from gradchain.hwgen.targets.sources import design_files

NETWORK = Network("small", (3, 3, 3), (Conv("conv", 2, 2), ReLU("relu"), Flatten("flatten"), Dense("fc", 3)))
STORAGE = {"conv": Storage(), "fc": Storage(forward=Store("dram", 1), masters="dram")}


def small_plan(board, storage=STORAGE, **options):
    """The planner would keep so small a network on one die, so its updates are moved to another."""
    plan = make_plan(make_request(NETWORK, board=board, batch_size=2, **{"boards": 2} | options), storage)
    last = plan.request.board.dies - 1
    kernels = tuple(replace(k, die=last) if "update" in k.name else k for k in plan.netlist.kernels)
    return replace(plan, netlist=replace(plan.netlist, kernels=kernels))


def small_design(folder, board, **options):
    write_design(design_files(small_plan(board, **options)), folder)
    return Design.open(folder)


def make(folder, *words, env=None):
    command = ["make", "-C", folder, f"GRADCHAIN={sys.executable} -m gradchain", "CXXFLAGS=-O0", *words]
    return subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

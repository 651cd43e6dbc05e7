"""`selftest` under mpiexec. The cards are stand-ins whose probes answer as a sound chain's would."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest
from vitis.projects import small_design

STAND_IN = """
import sys
from contextlib import nullcontext
from types import SimpleNamespace
import numpy as np
from gradchain.cli import main
from gradchain.host.cards import self_test

def open_cards(design, manifest, vendor, cluster, boards, *, together):
    together()
    cards = [SimpleNamespace(card=SimpleNamespace(number=number, design=design)) for number in boards]
    return nullcontext(SimpleNamespace(running=cards))

def call(loaded, name, size, *numbers):
    with open(loaded.card.design / "calls", "a") as log:
        log.write(f"{loaded.card.number} {name} {numbers[1] > 0}\\n")
    answer = (9, 0, 0, 1 - loaded.card.number) if "link" in name else numbers[:1]
    return SimpleNamespace(answer=lambda seconds: np.uint32(answer).tobytes())

self_test.open_cards, self_test.UnitRun = open_cards, call
main()
"""


@pytest.mark.slow
def test_each_rank_probes_its_own_cards_and_the_first_answers(tmp_path):
    small_design(tmp_path, "u280")
    mpiexec = shutil.which(
        "mpiexec", path=os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    )
    command = [mpiexec, "-n", "3", sys.executable, "-c", STAND_IN, "selftest", tmp_path, "--json"]
    probes = json.loads(subprocess.check_output(command, timeout=120))["probes"]
    assert [(probe["board"], probe["part"]) for probe in probes] == [
        (board, part) for board in (0, 1) for part in (f"QSFP {1 - board}", "HBM31", "HBM23", "HBM15", "HBM7")
    ]
    # Every port listens, and only those that face a neighbour speak.
    assert sorted(line for line in (tmp_path / "calls").read_text().splitlines() if "link" in line) == [
        "0 probe_link0 False",
        "0 probe_link1 True",
        "1 probe_link0 True",
        "1 probe_link1 False",
    ]

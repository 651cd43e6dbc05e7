import subprocess
import sys

import pytest
from files.disk import SMALL

import gradchain

VERIFY = """
import sys, gradchain
from gradchain.sim.verify import simulation
simulation.whole_file = lambda path: open("/dev/full", "wb")
gradchain.verify(sys.argv[1], only="loss_round", trace=True)
"""


@pytest.mark.slow
def test_a_trace_that_cannot_be_written_ends_the_simulation(tmp_path):
    gradchain.generate(SMALL, out=tmp_path)
    done = subprocess.run(
        [sys.executable, "-c", VERIFY, tmp_path], capture_output=True, text=True, timeout=600
    )
    assert "RunError" in done.stderr and "No space left on device" in done.stderr
    assert not (tmp_path / "verification/junit.xml").exists()

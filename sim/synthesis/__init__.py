"""Sizes a design with Yosys. See docs/synthesis.md."""

from gradchain.sim.synthesis.boards import Synthesis, synthesis_job, synthesise
from gradchain.sim.synthesis.yosys import Job, Usage, Yosys

__all__ = ["Job", "Synthesis", "Usage", "Yosys", "synthesis_job", "synthesise"]

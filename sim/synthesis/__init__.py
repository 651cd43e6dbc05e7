"""Sizes a design with Yosys. See docs/synthesis.md."""

from gradchain.sim.synthesis.boards import BoardSynthesis, KernelSynthesis, Synthesis, synthesise
from gradchain.sim.synthesis.yosys import Job, Usage, Yosys

__all__ = ["BoardSynthesis", "Job", "KernelSynthesis", "Synthesis", "Usage", "Yosys", "synthesise"]

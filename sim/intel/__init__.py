"""Runs a chain's boards in Intel's own FPGA emulator. See docs/intel.md."""

from gradchain.sim.intel.chain import open_intel_emulator

__all__ = ["open_intel_emulator"]

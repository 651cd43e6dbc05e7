"""Generates the target "intel": OpenCL C with channels, and a project for aoc. See docs/intel.md."""

from gradchain.hwgen.targets.intel.project import with_intel

__all__ = ["with_intel"]

"""The emulator is an OpenCL driver that runs a design's generated C++, with one device for each board."""

from gradchain.sim.emulator.loading import open_emulator

__all__ = ["open_emulator"]

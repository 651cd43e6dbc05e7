"""Runs a whole chain's RTL under Verilator, behind the emulator's OpenCL driver. See docs/verilog.md."""

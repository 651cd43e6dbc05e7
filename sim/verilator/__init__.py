"""The RTL of a whole chain under Verilator, behind the emulator's OpenCL driver. See docs/verilog.md."""

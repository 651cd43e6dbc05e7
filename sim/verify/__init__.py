"""Holds a design's RTL to the reference, with cocotb benches. See docs/verification.md."""

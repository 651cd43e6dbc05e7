"""cocotb benches for a design's RTL, against the reference. See docs/verification.md."""

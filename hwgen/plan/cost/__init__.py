"""Estimates what kernels, RAMs and FIFOs cost in DSPs, block RAM and LUTs."""

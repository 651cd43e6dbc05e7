"""Defines one class for each kind of kernel, and one for each kind of command. See docs/kernels.md."""

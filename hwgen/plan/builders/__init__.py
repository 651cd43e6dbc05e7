"""Builds the kernels of each piece of work, and wires them into one circuit."""

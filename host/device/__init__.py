"""Defines a device and its streams, and reaches those streams through OpenCL."""

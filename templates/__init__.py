"""Kernels, link shims and top levels, as Jinja templates and the headers that they include."""

"""Trains and predicts: it reads the data, chooses the scales and drives a device."""

import os

# pyopencl's own cache saves nothing here, and stops every run once it is damaged or its disk is full.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

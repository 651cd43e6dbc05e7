"""Training: data, the scale policy and the devices that it drives."""

import os

# pyopencl's own cache saves nothing here, and stops every run once it is damaged or its disk is full.
os.environ.setdefault("PYOPENCL_NO_CACHE", "1")

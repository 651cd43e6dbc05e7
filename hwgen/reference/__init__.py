"""docs/arithmetic.md over whole tensors, shaped (count, height, width, channels)."""

from gradchain.hwgen.reference.propagation import Propagation, Trace
from gradchain.hwgen.reference.step import Reference

__all__ = ["Propagation", "Reference", "Trace"]

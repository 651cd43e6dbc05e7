"""Computes docs/arithmetic.md over whole tensors, shaped (count, height, width, channels)."""

from gradchain.hwgen.reference.context import Trace
from gradchain.hwgen.reference.propagation import Propagation
from gradchain.hwgen.reference.step import Reference

__all__ = ["Propagation", "Reference", "Trace"]

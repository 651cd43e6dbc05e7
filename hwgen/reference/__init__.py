"""Computes docs/arithmetic.md over whole tensors, shaped (count, height, width, channels)."""

from gradchain.hwgen.reference.arrays import Array
from gradchain.hwgen.reference.context import Context, Trace
from gradchain.hwgen.reference.propagation import Propagation
from gradchain.hwgen.reference.requantising import Passed, Sums, products
from gradchain.hwgen.reference.step import Reference

__all__ = ["Array", "Context", "Passed", "Propagation", "Reference", "Sums", "Trace", "products"]

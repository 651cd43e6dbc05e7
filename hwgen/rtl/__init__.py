"""Turns a design into SystemVerilog: its kernels, its boards and the whole chain. See docs/verilog.md."""

from gradchain.hwgen.rtl.design import CHAIN, DesignRtl
from gradchain.hwgen.rtl.folder import VERILOG_FOLDER, open_rtl, rewrite_verilog, with_verilog
from gradchain.hwgen.rtl.kernels import DistinctKernel, distinct_kernels

__all__ = [
    "CHAIN",
    "VERILOG_FOLDER",
    "DesignRtl",
    "DistinctKernel",
    "distinct_kernels",
    "open_rtl",
    "rewrite_verilog",
    "with_verilog",
]

"""Every back end reads and rewrites a kernel's source through this C front end. See docs/kernels.md."""

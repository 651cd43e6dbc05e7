"""The C front end, through which every back end reads and rewrites a kernel's source. See docs/kernels.md."""

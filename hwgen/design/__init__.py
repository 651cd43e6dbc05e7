"""Looks after a design's folder: its checksums, its bitstreams, and replacing or migrating it."""

"""The commands that size and time a design."""

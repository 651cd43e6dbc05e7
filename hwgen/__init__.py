"""Turns a network into the files of a design."""

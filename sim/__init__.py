"""Stands in for hardware."""

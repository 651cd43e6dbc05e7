"""Runs a trained network forward on any device."""

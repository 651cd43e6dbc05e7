"""Trains a network on any device, and judges the result."""

"""Prepares a run's first weights, and the scales of its inputs and targets."""

"""Defines the losses. Each module here is found without being listed."""

"""Chooses between int8 and int16."""

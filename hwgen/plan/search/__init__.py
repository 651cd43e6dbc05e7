"""Chooses the places of stores, the period and the cuts between boards."""

"""Finds, loads and tests real cards, and holds what each vendor does differently."""

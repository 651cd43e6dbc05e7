"""Chooses every tensor's exponent. docs/arithmetic.md gives the rules."""

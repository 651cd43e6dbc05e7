"""Follows how a run goes: its metrics, its divergence, and its score in floating point."""

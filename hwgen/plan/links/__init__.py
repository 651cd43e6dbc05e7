"""Carries streams between boards. See docs/links.md."""

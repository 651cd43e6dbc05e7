"""Drives several chains that share each batch."""

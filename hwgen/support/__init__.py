"""Serves all the rest with errors, defaults, safe writing of files and parts of messages."""

"""Defines what the host and the hardware say to each other: headers, commands, beats and frames."""

"""Holds the colours that the charts and the pages' style share."""

INK, FAINT, RULE = "#1d2733", "#5d6b7a", "#dde3ea"
FORWARD, BACKWARD, PREDICTED, SIMULATED, LIMIT = "#2f6fb0", "#d06f14", "#7f9cbd", "#14805e", "#b3372b"

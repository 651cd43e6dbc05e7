"""Defines the control plane's words, which the host sends to kernels, and which they answer."""

from enum import IntEnum

# A command's last lane holds its address. Those before it are the addressed kernel's fields.
COMMAND_LANES = 16
# A report's last lane is 1 if more of the answer follows.
REPORT_LANES = 4
MAX_ENDPOINTS = 2**16
# Exponents from batch t apply from batch t + 3, so this many batches can be under way at once.
BATCHES_IN_FLIGHT = 3

COMMANDS, SAMPLES, LABELS, REPORTS = "commands", "samples", "labels", "reports"
OUTPUTS = "outputs"  # a forward-only design has this port, and no labels
# Only a replica has these ports. Its gradient sums leave by one, and those of all replicas return.
SUMS, TOTALS = "sums", "totals"


class Operation(IntEnum):
    """Says what an update kernel does with its parameters."""

    REST = 0
    UPDATE = 1
    SEND_MASTER = 2
    SEND_OLDER = 3
    SEND_NEWER = 4
    LOAD = 5
    EXPORT = 6


LOADED_FIELDS = ("master_low", "master_high", "velocity_low", "velocity_high", "older", "newer")

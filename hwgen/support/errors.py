"""Defines the two ways in which a command ends badly. Each message names the cause and the remedy."""

import logging

# It takes the warnings of a command that goes on.
log = logging.getLogger("gradchain")


class InputError(Exception):
    """The input was refused, and nothing was changed. The command line exits with status 2."""


class RunError(Exception):
    """A check or a run failed. The command line exits with status 1."""

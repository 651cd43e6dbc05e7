"""The two ways in which a command ends badly. Each message names the cause and the remedy."""


class InputError(Exception):
    """The input was refused, and nothing was changed. The command line exits with status 2."""


class RunError(Exception):
    """A check or a run failed. The command line exits with status 1."""

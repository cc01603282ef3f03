"""Errors that a user can mend. The command line prints them as one line and exits with 2."""


class FlowmothError(ValueError):
    """Bad input or usage. The message names the cause and, where there is one, the fix."""


class InputError(FlowmothError):
    """A data file cannot be read, or lacks what the job needs."""


class ModelError(FlowmothError):
    """A model file or rule base is damaged, mistaken or from a newer release."""


class StateError(FlowmothError):
    """A state folder is damaged, in use, missing or from a newer release."""


class OutputError(FlowmothError):
    """A result cannot be written."""

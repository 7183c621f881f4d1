"""The one error that users see as a message instead of a traceback."""


class InputError(Exception):
    """The input or the machine is at fault (exit 2). The message names the cause and the remedy."""

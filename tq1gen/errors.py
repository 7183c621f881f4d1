"""How a failure reaches the user: as a message, never as a traceback."""


class InputError(Exception):
    """The input or the machine is at fault (exit 2). The message names the cause and the remedy."""


def describe_failure(error: Exception) -> str:
    match error:
        case InputError():
            return str(error)
        case OSError():  # a full disk, a missing permission
            return f"{error.filename}: {error.strerror}" if error.filename else str(error)
        case ImportError():
            return f"A library that tq1gen needs does not load: {error}. Install tq1gen again, in a fresh environment."
    return f"tq1gen failed with {type(error).__name__}: {error}\nSet TQ1GEN_TRACEBACK=1 to see where."

"""The ways in which a timing ends without a figure."""

import re
from pathlib import Path
from typing import ClassVar

_CAUSE = re.compile(r"error|assert|failed|\.(c|cpp|cu|cuh):\d+: ", re.IGNORECASE)
_QUOTED_LINES = 4
_FOLDERS = re.compile(r"[^\s'\"(]*/[^\s'\"]*/")


class NotTimed(Exception):
    """The message is the reason that the report gives."""

    status: ClassVar[str]


class Unsupported(NotTimed):
    """The device would leave the work to the CPU."""

    status = "unsupported"


class Skipped(NotTimed):
    """The work does not fit the machine, or the type."""

    status = "skipped"


class Failed(NotTimed):
    """The build crashed, hung or computed something that is not a number."""

    status = "failed"

    @classmethod
    def of_process(cls, status: int, output: str) -> "Failed":
        ending = f"signal {-status}" if status < 0 else f"exit status {status}"
        # Reasons end up in reports and specs that are shared, and folders would give away the user's name.
        output = _FOLDERS.sub("", output.replace(f"{Path.home()}/", "/~/"))
        # ggml prints the cause before a backtrace, so the end of the output alone would miss it.
        lines = [line.strip() for line in output.splitlines() if line.strip()]
        causes = [line for line in lines if _CAUSE.search(line)]
        return cls("; ".join([ending, *(causes[:_QUOTED_LINES] or lines[-_QUOTED_LINES:])]))

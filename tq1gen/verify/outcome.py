"""What a rung reports."""

from dataclasses import dataclass, field
from typing import Any, Literal


class NotRun(Exception):
    """This machine or this input does not allow the rung. The message says why."""


@dataclass
class Outcome:
    findings: list[str] = field(default_factory=list)  # what was seen, for a reader
    failures: list[str] = field(default_factory=list)
    data: dict[str, Any] = field(default_factory=dict)  # the findings, for a script
    reason_not_run: str | None = None
    seconds: float = 0.0

    @property
    def status(self) -> Literal["passed", "failed", "not run"]:
        return "failed" if self.failures else "not run" if self.reason_not_run else "passed"

"""The outcomes, for a reader or a script."""

import getpass
import json
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from textwrap import indent

from rich.console import Console
from rich.text import Text

from tq1gen.verify.outcome import Outcome

_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}
_FAILURES_SHOWN = 30


def print_outcome(name: str, outcome: Outcome) -> None:
    console = Console(highlight=False, soft_wrap=True)
    note = outcome.reason_not_run if outcome.status == "not run" else f"{outcome.seconds:.0f} s"
    console.print(Text.assemble(f"{name:<15}", (f"{outcome.status:<9}", _STYLES[outcome.status]), note or ""))
    for finding in outcome.findings:
        console.print(Text(indent(finding, "  ")))
    for failure in outcome.failures[:_FAILURES_SHOWN]:
        console.print(Text("  ! " + indent(failure, "      ").lstrip(), "red"))
    if len(outcome.failures) > _FAILURES_SHOWN:
        console.print(f"  ! and {len(outcome.failures) - _FAILURES_SHOWN} more; --json lists them all")


def print_verdict(outcomes: Mapping[str, Outcome], logs: Path | None) -> None:
    by_status = {status: [name for name in outcomes if outcomes[name].status == status] for status in _STYLES}
    print("\n" + "; ".join(f"{status}: {', '.join(names)}" for status, names in by_status.items() if names))
    if logs:
        print(f"logs: {logs}")


def print_json(outcomes: Mapping[str, Outcome], logs: Path | None) -> None:
    rungs = {
        name: {
            "status": outcome.status,
            "reason": outcome.reason_not_run,
            "seconds": round(outcome.seconds, 1),
            "findings": outcome.findings,
            "failures": outcome.failures,
            "data": outcome.data,
        }
        for name, outcome in outcomes.items()
    }
    failed = [name for name, outcome in outcomes.items() if outcome.status == "failed"]
    if logs and logs.is_relative_to(Path.home()) and Path.cwd().is_relative_to(Path.home()):
        logs = Path(os.path.relpath(logs))  # a script can still open it
    report = {"failed": failed, "rungs": rungs, "logs": str(logs) if logs else None}
    print(_anonymous(json.dumps(report, indent=2)))


def _anonymous(report: str) -> str:
    """The JSON is what users send in, and compilers' messages are full of paths."""

    def pattern(text: str) -> str:
        return re.escape(json.dumps(text)[1:-1])

    if Path.home() != Path.home().parent:
        report = re.sub(rf"{pattern(str(Path.home()))}(?![\w.-])", "~", report)
    with suppress(KeyError, OSError):  # a container's user may have no name
        report = re.sub(rf"(?<=/){pattern(getpass.getuser())}(?![\w.-])", "USER", report)
    return report

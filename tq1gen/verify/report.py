"""The outcomes, for a reader or a script."""

import json
from collections.abc import Mapping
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
    console.print(Text.assemble(f"{name:<11}", (f"{outcome.status:<9}", _STYLES[outcome.status]), note or ""))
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
    print(json.dumps({"failed": failed, "rungs": rungs, "logs": str(logs) if logs else None}, indent=2))

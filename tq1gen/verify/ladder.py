"""Which of a backend's rungs a command line asks for, and the climb."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from tq1gen.build.backend import Backend
from tq1gen.build.cmake import BuildFailed
from tq1gen.build.machine import MissingTool
from tq1gen.errors import InputError
from tq1gen.verify import presence
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject

FIRST_RUNG = "series"


@dataclass(frozen=True)
class Rung:
    check: Callable[[Subject], Outcome]
    chosen_by: Literal["default", "--sanitizer", "--baseline", "--rung"] = "default"


def choose_rungs(names: Sequence[str], backend: Backend, options: Collection[str]) -> tuple[list[str], set[str]]:
    """The rungs to climb after the first, and those that the user asked for, by name or by one of the options."""
    rungs = backend.rungs()
    requested = {name for listed in names for name in listed.split(",")}
    if unknown := requested - {FIRST_RUNG, *rungs}:
        known = ", ".join([FIRST_RUNG, *rungs])
        raise InputError(f"{min(unknown)}: no such rung for {backend.label}. There are: {known}")
    for name in requested & rungs.keys():
        if rungs[name].chosen_by == "--baseline" and "--baseline" not in options:
            raise InputError(f"The {name} rung compares with an unpatched build. Name one with --baseline DIR.")
    for option in options:
        added = {name for name, rung in rungs.items() if rung.chosen_by == option}
        if not added:
            raise InputError(f"{option}: there is no such rung for {backend.label}.")
        requested |= added
    by_default = set() if names else {name for name, rung in rungs.items() if rung.chosen_by == "default"}
    return [name for name in rungs if name in requested | by_default], requested


def climb(subject: Subject, names: Sequence[str], requested: Collection[str]) -> Iterator[tuple[str, Outcome]]:
    first = _attempt(presence.check, subject)
    yield FIRST_RUNG, first
    for name in names:
        # An unpatched checkout is not worth half an hour's build, but a finished build may be put to any test.
        if first.status == "passed" or (name in requested and not subject.checkout):
            yield name, _attempt(subject.backend.rungs()[name].check, subject)
        else:
            yield name, Outcome(reason_not_run="the series is missing")


def _attempt(check: Callable[[Subject], Outcome], subject: Subject) -> Outcome:
    start = time.monotonic()
    try:
        outcome = check(subject)
    except (NotRun, MissingTool) as obstacle:
        outcome = Outcome(reason_not_run=str(obstacle))
    except BuildFailed as failure:
        outcome = Outcome(failures=[str(failure)])
    outcome.seconds = time.monotonic() - start
    return outcome

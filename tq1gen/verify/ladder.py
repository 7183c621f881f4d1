"""The rungs in order, and which of them a command line asks for."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tq1gen.build.cmake import BuildFailed
from tq1gen.build.machine import MissingTool
from tq1gen.errors import InputError
from tq1gen.verify import compilation, decoder, model, ops, profile, sanitizer, sass, series
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject

RUNGS: dict[str, Callable[[Subject], Outcome]] = {
    "series": series.check,
    "decoder": decoder.check,
    "compile": compilation.check,
    "ops": ops.check,
    "model": model.check,
    "profile": profile.check,
    "memcheck": partial(sanitizer.check, tool="memcheck"),
    "racecheck": partial(sanitizer.check, tool="racecheck"),
    "sass": sass.check,
    "other-ops": ops.check_other_types,
}
_BY_DEFAULT = {"decoder", "compile", "ops", "model", "profile"}


def choose_rungs(names: Sequence[str], *, sanitizer: bool, has_baseline: bool) -> tuple[list[str], set[str]]:
    """The rungs to climb, and those of them that the user asked for."""
    requested = {name for listed in names for name in listed.split(",")}
    if unknown := requested - RUNGS.keys():
        raise InputError(f"--rung {min(unknown)}: no such rung. There are: {', '.join(RUNGS)}")
    if "sass" in requested and not has_baseline:
        raise InputError("The sass rung compares with an unpatched build. Name one with --baseline DIR.")
    if sanitizer:
        requested |= {"memcheck", "racecheck"}
    if has_baseline:
        requested.add("sass")
    chosen = {"series", *requested, *(() if names else _BY_DEFAULT)}
    return [name for name in RUNGS if name in chosen], requested


def climb(subject: Subject, names: Sequence[str]) -> Iterator[tuple[str, Outcome]]:
    is_patched = True
    for name in names:
        start = time.monotonic()
        outcome = _attempt(name, subject) if is_patched else Outcome(reason_not_run="the series is missing")
        outcome.seconds = time.monotonic() - start
        if name == "series":
            is_patched = outcome.status == "passed"
        yield name, outcome


def _attempt(name: str, subject: Subject) -> Outcome:
    try:
        return RUNGS[name](subject)
    except (NotRun, MissingTool) as obstacle:
        return Outcome(reason_not_run=str(obstacle))
    except BuildFailed as failure:
        return Outcome(failures=[str(failure)])

"""The rungs in order, and which of them a command line asks for."""

import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tq1gen.build.backend import CUDA, SYCL, Backend
from tq1gen.build.cmake import BuildFailed
from tq1gen.build.machine import MissingTool
from tq1gen.errors import InputError
from tq1gen.verify import architectures, compilation, decoder, devices, model, ops, profile, sanitizer, sass, series
from tq1gen.verify.outcome import NotRun, Outcome
from tq1gen.verify.subject import Subject
from tq1gen.verify.sycl import model as sycl_model
from tq1gen.verify.sycl import ops as sycl_ops
from tq1gen.verify.sycl import route as sycl_route
from tq1gen.verify.sycl import series as sycl_series

Rung = Callable[[Subject], Outcome]

RUNGS: dict[str, dict[str, Rung]] = {
    CUDA.name: {
        "series": series.check,
        "decoder": decoder.check,
        "compile": compilation.check,
        "ops": ops.check,
        "model": model.check,
        "architectures": architectures.check,
        "profile": profile.check,
        "devices": devices.check,
        "memcheck": partial(sanitizer.check, tool="memcheck"),
        "racecheck": partial(sanitizer.check, tool="racecheck"),
        "sass": sass.check,
        "other-ops": ops.check_other_types,
    },
    SYCL.name: {
        "series": sycl_series.check,
        "decoder": sycl_series.check_decoder,
        "ops": sycl_ops.check,
        "route": sycl_route.check,
        "model": sycl_model.check,
    },
}
_BY_DEFAULT = {"decoder", "compile", "ops", "route", "model", "architectures", "profile"}


def choose_rungs(
    names: Sequence[str], backend: Backend, *, sanitizer: bool, has_baseline: bool
) -> tuple[list[str], set[str]]:
    """The rungs to climb, and those of them that the user asked for."""
    rungs = RUNGS[backend.name]
    requested = {name for listed in names for name in listed.split(",")}
    if sanitizer:
        requested |= {"memcheck", "racecheck"}
    if has_baseline:
        requested.add("sass")
    if unknown := requested - rungs.keys():
        raise InputError(f"{min(unknown)}: no such rung for {backend.label}. There are: {', '.join(rungs)}")
    if "sass" in requested and not has_baseline:
        raise InputError("The sass rung compares with an unpatched build. Name one with --baseline DIR.")
    chosen = {"series", *requested, *(() if names else _BY_DEFAULT)}
    return [name for name in rungs if name in chosen], requested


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
        return RUNGS[subject.backend.name][name](subject)
    except (NotRun, MissingTool) as obstacle:
        return Outcome(reason_not_run=str(obstacle))
    except BuildFailed as failure:
        return Outcome(failures=[str(failure)])

"""Runs tq1gen-logits, which records a model's logits in each scenario, and measures how far two records are apart."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from tq1gen.build.logits_program import LOGITS_PROGRAM
from tq1gen.verify.logs import LoggedRun
from tq1gen.verify.subject import Subject

LONG_CACHE = "long"
SCENARIOS = ("prompt", "tokens", "unified", "separate", "draft")

_CPU = "none"


@dataclass
class Recording:
    """One model on one device: what to run, and what came of it."""

    model: Path
    prefix: Path  # of the files that hold the logits
    scenarios: Sequence[str]
    facts: dict[str, int] = field(default_factory=dict)  # what the program says of the loaded model
    faults: dict[str, str] = field(default_factory=dict)  # by scenario
    ended: list[str] = field(default_factory=list)

    @property
    def pending(self) -> list[str]:
        return [name for name in self.scenarios if name not in self.ended and name not in self.faults]

    @property
    def recorded(self) -> list[str]:
        """A model may be unable to do what a scenario asks, such as roll its state back. The file is then empty."""
        return [name for name in self.ended if self.file(name).stat().st_size]

    def file(self, scenario: str) -> Path:
        return self.prefix.with_name(f"{self.prefix.name}.{scenario}")

    def logits(self, scenario: str) -> np.ndarray:
        return np.fromfile(self.file(scenario), np.float32).reshape(-1, self.facts["vocabulary"]).astype(np.float64)


def record_on_cpu(subject: Subject, recording: Recording, threads: int) -> None:
    _record(subject, [recording], [_CPU, threads, 0])


def record_on_gpu(subject: Subject, recordings: Sequence[Recording], filler_cells: int) -> None:
    """One process takes them all, since starting on a GPU takes longer than a small model does."""
    _record(subject, recordings, [subject.gpu().name, 1, filler_cells])


def distance(reference: Recording, other: Recording, scenario: str) -> float:
    """The NMSE of a token's logits, on average.

    Where a router picks some experts of many, rounding decides its near ties, and a token that went to another expert
    is far off without any fault. The median token stands for such a model.
    """
    wanted, found = reference.logits(scenario), other.logits(scenario)
    if wanted.shape != found.shape or not np.isfinite(found).all():
        return math.inf
    # An offset that all of a token's logits share says nothing, and would only make the error look small.
    errors = np.square(found - wanted).mean(axis=1) / wanted.var(axis=1)
    return float(np.median(errors) if reference.facts["routed"] else errors.mean())


def is_usable(reference: Recording, scenario: str) -> bool:
    logits = reference.logits(scenario)
    return bool(np.isfinite(logits).all() and logits.var(axis=1).all())


def _record(subject: Subject, recordings: Sequence[Recording], options: Sequence[str | int]) -> None:
    """A crash is charged to the scenario that was running, and a new process takes the rest."""
    env = subject.backend.no_gpu if options[0] == _CPU else {}
    while todo := [recording for recording in recordings if recording.pending]:
        jobs = [part for recording in todo for part in (recording.model, ",".join(recording.pending), recording.prefix)]
        label = f"architectures {todo[0].prefix.name} {todo[0].pending[0]}"
        _read(subject.run(label, LOGITS_PROGRAM, "run", *options, *map(str, jobs), env=env), todo)


def _read(run: LoggedRun, todo: Sequence[Recording]) -> None:
    by_prefix = {str(recording.prefix): recording for recording in todo}
    current, running = None, None
    for event, text in re.findall(r"^(model|loaded|start|end) (.*)$", run.stdout, re.MULTILINE):
        if event == "model":
            current = by_prefix[text]
        elif current and event == "loaded":
            current.facts = {name: int(value) for name, value in re.findall(r"(\w+)=(\d+)", text)}
        elif current and event == "end":
            current.ended.append(text)
        running = text if event == "start" else None

    fault = run.fault().removeprefix(f"{run.label}: ")
    if current and current.pending:
        current.faults |= dict.fromkeys([running] if running else current.pending, fault)
    elif current and run.status != 0:  # it crashed while freeing the model
        current.faults[current.ended.pop()] = fault
    elif run.status != 0 or any(recording.pending for recording in todo):
        for recording in todo:
            recording.faults |= dict.fromkeys(recording.pending, fault)
